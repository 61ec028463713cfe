"""Runs each workload on each mesh and each peer, in turns."""

import statistics
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from transformers import LlamaConfig, LlamaForCausalLM

import ttnn_ccl as ttnn
from ttnn_ccl import _core
from ttnn_ccl._bench import machine, memory
from ttnn_ccl._bench.llama import peers
from ttnn_ccl._bench.llama.row_parallel import seconds_of_layer
from ttnn_ccl._bench.tensors import place_of
from ttnn_ccl._bench.text import format_table

if TYPE_CHECKING:
    from models import llama  # Its place in the source tree.
else:
    from ttnn_ccl.models import llama

_ROUNDS = 5
_STEPS = 32
_SHORT_PROMPT = 12
# The sizes of SmolLM2-135M and of Llama 3.2 1B, for a machine without a network.
_RANDOM_MODELS: dict[str, dict[str, Any]] = {
    "random-135m": {
        "vocab_size": 49152, "hidden_size": 576, "intermediate_size": 1536,
        "num_hidden_layers": 30, "num_attention_heads": 9, "num_key_value_heads": 3,
    },
    "random-1b": {
        "vocab_size": 128256, "hidden_size": 2048, "intermediate_size": 8192,
        "num_hidden_layers": 16, "num_attention_heads": 32, "num_key_value_heads": 8,
    },
}  # fmt: skip


class Workload(NamedTuple):
    batch: int
    prompt: int
    tokens: int  # With 1, the prompt is timed, and else a decoding step.

    def __str__(self) -> str:
        return f"a prompt of {self.prompt}" if self.tokens == 1 else f"decode, batch {self.batch}"

    def seconds(self, steps: peers.Steps) -> float:
        """A step's is the median, which leaves out one-off costs such as a capture."""
        times = [time.perf_counter(), *(time.perf_counter() for _ in steps())]
        return statistics.median(b - a for a, b in pairwise(times[self.tokens > 1 :]))


@contextmanager
def _checkpoint(name: str, place: torch.device, dtype: torch.dtype) -> Iterator[tuple[str, Any]]:
    """Its name or folder, and transformers' model of it."""
    if name not in _RANDOM_MODELS:
        model: Any = LlamaForCausalLM.from_pretrained(name, dtype=dtype)
        yield name, model.to(place)
        return
    sizes = _RANDOM_MODELS[name]
    config = LlamaConfig(**sizes, tie_word_embeddings=True, max_position_embeddings=8192)
    with tempfile.TemporaryDirectory() as folder:
        with place:
            model = LlamaForCausalLM._from_config(config, dtype=dtype).eval()
        model.save_pretrained(folder)
        yield folder, model


def run(
    name: str,
    backend: str | None,
    dtype: ttnn.DataType,
    shapes: Sequence[ttnn.MeshShape],
    batches: Sequence[int],
    prompt: int | None,
    forms: Sequence[str],
) -> dict[str, Any]:
    """`forms` are those of transformers. The result is JSON, with times in seconds."""
    with ExitStack() as stack:
        open_mesh = partial(ttnn.create_mesh_device, backend=backend, distributed=False)
        meshes = [stack.enter_context(open_mesh(shape)) for shape in shapes]
        place = place_of(meshes[0])
        if name not in _RANDOM_MODELS:
            llama.Llama(name, meshes[0])  # Its errors name the cause, and transformers' do not.
        folder, peer = stack.enter_context(_checkpoint(name, place, getattr(torch, dtype.value)))
        peers.without_masks(peer)
        ours = {str(mesh.shape): llama.Llama(folder, mesh, dtype=dtype) for mesh in meshes}
        workloads = [Workload(batch, _SHORT_PROMPT, _STEPS) for batch in batches]
        workloads.append(Workload(1, prompt or (512 if place.type == "cpu" else 4096), 1))

        seconds = {}
        for work in workloads:
            ids = (
                torch.arange(work.batch * work.prompt).view(work.batch, -1) % peer.config.vocab_size
            )
            runs: dict[str, peers.Steps] = {
                mesh: partial(llama.stream, model, ids.tolist(), work.tokens, stop_ids=())
                for mesh, model in ours.items()
            }
            runs |= {form: getattr(peers, form)(peer, ids.to(place), work.tokens) for form in forms}
            rounds = [[*map(work.seconds, runs.values())] for _ in range(1 + _ROUNDS)]
            medians = map(statistics.median, zip(*rounds[1:], strict=True))  # The first warms up.
            seconds[str(work)] = dict(zip(runs, medians, strict=True))

        sizes = peer.config.intermediate_size, peer.config.hidden_size
        return {
            "model": name,
            "dtype": dtype.value,
            "label": machine.label("model", [place]).partition(" ")[2],
            "kernels": _core.invariant_isa() if place.type == "cpu" else "triton",
            "weight_bytes": sum(each.nbytes for each in peer.parameters()),
            "copy_gbps": memory.measure_floors(meshes[0]).copy_gbps,
            "meshes": list(ours),
            "peers": list(forms),
            "seconds": seconds,
            "row_parallel": {
                str(each.shape): seconds_of_layer(each, *sizes, dtype) for each in meshes
            },
        }


def to_text(report: dict[str, Any]) -> str:
    forms, meshes = report["peers"], report["meshes"]
    one_pass = report["weight_bytes"] / report["copy_gbps"] / 1e9
    rows: list[list[str]] = [["work", "mesh", "time (ms)", "memory", *forms, "speedup"]]
    for work, seconds in report["seconds"].items():
        best = min((seconds[form] for form in forms), default=None)
        rows += [
            [
                work,
                mesh,
                f"{seconds[mesh] * 1e3:.3f}",
                f"{one_pass / seconds[mesh]:.0%}" if work.startswith("decode") else "-",
                *(f"{seconds[form] * 1e3:.3f}" for form in forms),
                f"{best / seconds[mesh]:.2f}x" if best else "-",
            ]
            for mesh in meshes
        ]
    layers = [["mesh", "fused (us)", "separate (us)"]] + [
        [mesh, *(f"{each * 1e6:.1f}" for each in seconds.values())]
        for mesh, seconds in report["row_parallel"].items()
    ]
    return "\n".join(
        [
            "# {model}, a {dtype} {label}, with the {kernels} kernels".format(**report),
            "# Memory is the rate of reading weights, as a share of a copy's "
            f"{report['copy_gbps']:.1f} GB/s. A speedup is over transformers' best form.",
            format_table(rows),
            "\n# The down projection as a row-parallel layer, with its sum, residual add and norm",
            format_table(layers),
        ]
    )
