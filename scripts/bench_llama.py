"""Greedy tokens a second of the sharded Llama and of transformers' generate, taking turns."""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial

import torch
from transformers import LlamaConfig, LlamaForCausalLM

import ttnn_ccl as ttnn
from ttnn_ccl.models import llama

PROMPT = list(range(100, 112))
TOKENS = 48
ROUNDS = 3


def save_random_checkpoint(folder: str) -> None:
    """SmolLM2-135M's sizes, for a machine without a network."""
    config = LlamaConfig(
        vocab_size=49152, hidden_size=576, intermediate_size=1536, num_hidden_layers=30,
        num_attention_heads=9, num_key_value_heads=3, tie_word_embeddings=True,
    )  # fmt: skip
    LlamaForCausalLM(config).save_pretrained(folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="or: random")
    parser.add_argument("--backend", default="cpu")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--devices", type=int, nargs="+", default=[1, 2, 8])
    args = parser.parse_args()

    scratch = tempfile.TemporaryDirectory()
    if args.model == "random":
        args.model = scratch.name
        save_random_checkpoint(args.model)
    peer = LlamaForCausalLM.from_pretrained(args.model, dtype=args.dtype).to(args.backend)
    ids = torch.tensor([PROMPT], device=args.backend)
    lengths = {"min_new_tokens": TOKENS, "max_new_tokens": TOKENS}
    runs: dict[str, Callable[[], object]] = {
        "transformers": lambda: peer.generate(ids, do_sample=False, **lengths).tolist()
    }
    for devices in args.devices:
        mesh = ttnn.open_mesh_device((1, devices), backend=args.backend)
        for fused in (True, False):
            model = llama.Llama(args.model, mesh, dtype=getattr(ttnn, args.dtype), fused=fused)
            name = f"{mesh.shape}{'' if fused else ', not fused'}"
            runs[name] = partial(llama.generate, model, [PROMPT], TOKENS, stop_ids=())

    seconds: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(1 + ROUNDS):
        for name, run in runs.items():
            start = time.perf_counter()
            run()
            seconds[name].append(time.perf_counter() - start)
    rates = {name: TOKENS / statistics.median(times[1:]) for name, times in seconds.items()}
    for name, rate in rates.items():
        print(f"{name:<16}{rate:7.1f} tokens/s{rate / rates['transformers']:7.2f}x")


if __name__ == "__main__":
    main()
