"""Times greedy generation by the sharded Llama and by transformers, which take turns."""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import pairwise

import torch
from transformers import LlamaConfig, LlamaForCausalLM, StaticCache

import ttnn_ccl as ttnn
from ttnn_ccl.models import llama

TOKENS = 48
ROUNDS = 3
# The sizes of SmolLM2-135M and of Llama 3.2 1B, for a machine without a network.
RANDOM_MODELS = {
    "random": LlamaConfig(
        vocab_size=49152, hidden_size=576, intermediate_size=1536, num_hidden_layers=30,
        num_attention_heads=9, num_key_value_heads=3, tie_word_embeddings=True,
    ),
    "random-1b": LlamaConfig(
        vocab_size=128256, hidden_size=2048, intermediate_size=8192, num_hidden_layers=16,
        num_attention_heads=32, num_key_value_heads=8, tie_word_embeddings=True,
        max_position_embeddings=8192,
    ),
}  # fmt: skip


class Clock:
    """Records when each token reaches the host. It has the methods of a transformers streamer."""

    def __init__(self) -> None:
        self.start = time.perf_counter()
        self.times: list[float] = []

    def put(self, token: object) -> None:
        self.times.append(time.perf_counter() - self.start)

    def end(self) -> None:
        del self.times[0]  # transformers streams the prompt first.


def run_ours(model: llama.Llama, prompt: list[int], clock: Clock) -> None:
    for step in llama.stream(model, [prompt], TOKENS, stop_ids=()):
        clock.put(step[0])


def run_eager(peer: LlamaForCausalLM, ids: torch.Tensor, clock: Clock) -> None:
    lengths = {"min_new_tokens": TOKENS, "max_new_tokens": TOKENS}
    peer.generate(ids, do_sample=False, streamer=clock, **lengths)


def compile_peer(peer: LlamaForCausalLM, ids: torch.Tensor) -> Callable[[Clock], None]:
    """Decodes with a static cache and a compiled step, which a GPU replays from a CUDA graph."""
    cache = StaticCache(peer.config, max_cache_len=ids.shape[1] + TOKENS)
    slots = torch.arange(ids.shape[1] + TOKENS, device=ids.device).view(1, 1, 1, -1)
    token, position = ids.new_zeros(1, 1), ids.new_zeros(1, 1)

    def prefill() -> None:
        cache.reset()
        token.copy_(peer(ids, past_key_values=cache, logits_to_keep=1).logits.argmax(-1))
        position.fill_(ids.shape[1])

    @torch.compile(fullgraph=True, options={"coordinate_descent_tuning": True})
    def step() -> None:
        mask = torch.where(slots <= position, 0.0, -torch.inf).to(peer.dtype)
        output = peer(token, past_key_values=cache, position_ids=position, attention_mask=mask)
        token.copy_(output.logits.argmax(-1))
        position.add_(1)

    prefill()
    step()
    step()
    if ids.is_cuda:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            step()

    def run(clock: Clock) -> None:
        prefill()
        clock.put(token.item())
        for _ in range(TOKENS - 1):
            graph.replay() if ids.is_cuda else step()
            clock.put(token.item())

    return run


def report(rounds: dict[str, list[list[float]]]) -> None:
    """Prints medians. The decode rate leaves out one-off costs, such as a capture."""
    print(f"{'':<24}{'first token, ms':>16}{'decode, tokens/s':>18}{'overall, tokens/s':>19}")
    for name, runs in rounds.items():
        first = statistics.median(times[0] for times in runs)
        gap = statistics.median(b - a for times in runs for a, b in pairwise(times))
        total = statistics.median(times[-1] for times in runs)
        print(f"{name:<24}{first * 1e3:16.1f}{1 / gap:18.1f}{TOKENS / total:19.1f}")


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="or random, or random-1b")
    add("--backend", default="cpu")
    add("--dtype", default="float32")
    add("--devices", type=int, nargs="+", default=[1, 2, 8])
    add("--prompt-tokens", type=int, default=12)
    add("--compiled", action="store_true", help="also time transformers under torch.compile")
    args = parser.parse_args()

    scratch = tempfile.TemporaryDirectory()
    if args.model in RANDOM_MODELS:
        LlamaForCausalLM(RANDOM_MODELS[args.model]).save_pretrained(scratch.name)
        args.model = scratch.name
    peer = LlamaForCausalLM.from_pretrained(args.model, dtype=args.dtype).to(args.backend)
    prompt = list(range(100, 100 + args.prompt_tokens))
    ids = torch.tensor([prompt], device=args.backend)
    runs: dict[str, Callable[[Clock], None]] = {
        "transformers, eager": partial(run_eager, peer, ids)
    }
    if args.compiled:
        runs["transformers, compiled"] = compile_peer(peer, ids)
    for devices in args.devices:
        mesh = ttnn.open_mesh_device((1, devices), backend=args.backend)
        for fused in (True, False):
            model = llama.Llama(args.model, mesh, dtype=getattr(ttnn, args.dtype), fused=fused)
            runs[f"{mesh.shape}{'' if fused else ', not fused'}"] = partial(run_ours, model, prompt)

    rounds: dict[str, list[list[float]]] = {name: [] for name in runs}
    for _ in range(1 + ROUNDS):
        for name, run in runs.items():
            run(clock := Clock())
            rounds[name].append(clock.times)
    report({name: times[1:] for name, times in rounds.items()})  # The first round warms up.


if __name__ == "__main__":
    main()
