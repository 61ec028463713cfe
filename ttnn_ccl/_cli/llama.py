"""Generates text with a Llama checkpoint sharded over a mesh. It is greedy by default."""

import argparse
import dataclasses
import importlib
import json
import secrets
import sys
import time
from types import ModuleType
from typing import Any

import torch
import xxhash

import ttnn_ccl as ttnn
from ttnn_ccl._bench.text import format_table
from ttnn_ccl._cli import arguments
from ttnn_ccl._cli.arguments import list_of, mesh_shape, one_of, positive_int

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_PROMPT = "Once upon a time, in a small village by the sea,"
DTYPES = {name: arguments.DTYPES[name] for name in ("float32", "bfloat16", "float16")}
_WEIGHT_DTYPES = DTYPES | {"bfloat8_b": ttnn.bfloat8_b, "bfloat4_b": ttnn.bfloat4_b}
_MODEL_OPTIONS = ("dtype", "weight_dtype", "topology", "fused", "trace")
_WARM_UP_PROMPT = 16  # Tokens.
_WARM_UP_STEPS = 4  # A prefill, a plain step, a capture and a replay.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--model", default=MODEL, help="a hub name or a folder (default: %(default)s)")
    add_meshes = parser.add_mutually_exclusive_group().add_argument
    add_meshes(
        "--mesh", type=mesh_shape, help="such as 8 or 2x4 (default: 1x8, or torchrun's ranks)"
    )
    add_meshes(
        "--compare",
        type=list_of(mesh_shape),
        metavar="MESHES",
        help="such as 1x1,1x3,2x4: show the speed and a hash of the logits on each",
    )
    add(
        "--dtype",
        type=one_of(DTYPES),
        default="float32",
        help=f"{', '.join(DTYPES)} (default: %(default)s)",
    )
    add(
        "--weight-dtype",
        type=one_of(_WEIGHT_DTYPES),
        help="those, bfloat8_b or bfloat4_b (default: as --dtype)",
    )
    add("--prompt", action="append", metavar="TEXT", help="repeat it for a batch (default: a tale)")
    add("--max-new-tokens", type=positive_int, default=64, metavar="N", help="(default: 64)")
    add("--chat", action="store_true", help="answer the prompt, in place of completing it")
    add(
        "--fused",
        action=argparse.BooleanOptionalAction,
        help="add the residual within a block's last product (default: on)",
    )
    add(
        "--trace",
        action=argparse.BooleanOptionalAction,
        help="decode by replaying a trace (default: where that is faster)",
    )
    arguments.add_backend(parser)
    arguments.add_topology(parser)
    arguments.add_json(parser)

    add = parser.add_argument_group("sampling", "The first three each turn it on.").add_argument
    add("--temperature", type=float, metavar="T", help="divides the logits (default: 1)")
    add("--top-k", type=positive_int, metavar="K", help="draw from the K likeliest tokens")
    add("--top-p", type=float, metavar="P", help="draw from the likeliest that add up to P")
    add("--seed", type=int, help="makes the draws repeat")


def _llama() -> ModuleType:
    """Imported late: transformers is optional, and takes seconds to load."""
    return importlib.import_module("ttnn_ccl.models.llama")


def _load(args: argparse.Namespace, mesh: ttnn.MeshDevice) -> tuple[Any, Any, list[list[int]]]:
    """The model, which has been warmed up, its tokenizer, and the prompts."""
    llama = _llama()
    options = {name: getattr(args, name) for name in _MODEL_OPTIONS}
    model, tokenizer = llama.Llama(args.model, mesh, **options), llama.Tokenizer(args.model)
    prompts = [tokenizer.encode(text, chat=args.chat) for text in args.prompt or [_PROMPT]]
    warm_up = [prompt[:_WARM_UP_PROMPT] for prompt in prompts]
    llama.generate(model, warm_up, min(args.max_new_tokens, _WARM_UP_STEPS), stop_ids=())
    return model, tokenizer, prompts


def _compare(args: argparse.Namespace, sampling: Any) -> int:
    if sampling.seed is None:  # The meshes must draw alike.
        sampling = dataclasses.replace(sampling, seed=secrets.randbits(64))
    rows = []
    for shape in args.compare:
        with ttnn.create_mesh_device(shape, backend=args.backend, distributed=False) as mesh:
            model, _, prompts = _load(args, mesh)
            digest, count, start = xxhash.xxh3_64(), 0, time.perf_counter()
            for step in _llama()._generate.steps_of(
                model, prompts, args.max_new_tokens, sampling, None
            ):
                logits = ttnn.get_device_tensors(step.logits)[0].to_numpy()
                digest.update(logits[step.unfinished].data)
                count += len(step.unfinished)
            rate = count / (time.perf_counter() - start)
        rows.append(
            {
                "mesh": str(shape),
                "tokens": count,
                "tokens_per_second": rate,
                "logits_hash": digest.hexdigest(),
            }
        )

    if args.json:
        print(json.dumps({"meshes": rows}))
    else:
        cells = [
            [f"{each:.1f}" if isinstance(each, float) else each for each in row.values()]
            for row in rows
        ]
        print(format_table([["mesh", "tokens", "tokens/s", "hash of all logits"], *cells]))
    if len({row["logits_hash"] for row in rows}) > 1:
        raise ttnn.Error("llama: the logits differ between these meshes, which they must not")
    return 0


def run(args: argparse.Namespace) -> int:
    llama = _llama()
    given = {name: getattr(args, name) for name in ("temperature", "top_k", "top_p")}
    given = {name: value for name, value in given.items() if value is not None}
    sampling = llama.Sampling(**(given or {"temperature": 0}), seed=args.seed)
    if args.compare:
        return _compare(args, sampling)
    texts = args.prompt or [_PROMPT]
    openings = ["" if args.chat else text for text in texts]

    with ttnn.create_mesh_device(args.mesh, backend=args.backend) as mesh:
        is_main_rank = not mesh.is_distributed or torch.distributed.get_rank() == 0
        is_live = is_main_rank and len(texts) == 1 and not args.json
        model, tokenizer, prompts = _load(args, mesh)
        steps = llama.stream(model, prompts, args.max_new_tokens, sampling=sampling)

        streams = [llama.TextStream(tokenizer, prompt) for prompt in prompts]
        token_ids: list[list[int]] = [[] for _ in prompts]
        replies = [""] * len(prompts)
        if is_live:
            print(openings[0], end="", flush=True)
        start = time.perf_counter()
        for step in steps:
            for index, token in step.items():
                token_ids[index].append(token)
                replies[index] += (piece := streams[index].push(token))
                if is_live:
                    print(piece, end="", flush=True)
        count = sum(map(len, token_ids))
        rate = count / (time.perf_counter() - start)

    if not is_main_rank:
        return 0
    tails = [each.flush() for each in streams]
    replies = [reply + tail for reply, tail in zip(replies, tails, strict=True)]
    if args.json:
        ids, text = (token_ids, replies) if len(texts) > 1 else (token_ids[0], replies[0])
        print(json.dumps({"token_ids": ids, "text": text, "tokens_per_second": rate}))
        return 0
    whole = ["".join(pair) for pair in zip(openings, replies, strict=True)]
    print(tails[0] if is_live else "\n\n".join(whole), flush=True)
    setting = f"{mesh.shape} {mesh.backend} mesh, {args.dtype.value}"
    if args.weight_dtype is not None:
        setting += f", {args.weight_dtype.value} weights"
    print(f"\n{count} tokens at {rate:.1f} tokens/s ({setting})", file=sys.stderr)
    return 0
