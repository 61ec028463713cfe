"""Greedy generation by transformers. Each function yields once for each step that has ended.

A model takes its ids, mask, positions and cache by position, as releases name the last differently.
"""

from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import torch
from torch._inductor import config as inductor
from transformers import AttentionInterface, DynamicCache, StaticCache
from transformers.integrations.sdpa_attention import sdpa_attention_forward

Steps: TypeAlias = Callable[[], Iterator[object]]


def without_masks(model: Any) -> None:
    """Under the compiler, transformers would build a causal mask, which makes attention slower.

    It builds none for an attention that it does not know. No prompt here has padding.
    """
    AttentionInterface.register("unmasked", sdpa_attention_forward)
    model.set_attn_implementation("unmasked")


def eager(model: Any, ids: torch.Tensor, tokens: int) -> Steps:
    """A plain loop, which is quicker than `generate`."""

    @torch.inference_mode()
    def steps() -> Iterator[object]:
        new, cache = ids, DynamicCache(config=model.config)
        for _ in range(tokens):
            new = model(new, None, None, cache, logits_to_keep=1).logits.argmax(-1)
            yield new.tolist()

    return steps


def _compiled(function: Callable[[], object], on_gpu: bool) -> Callable[[], object]:
    """On the CPU the weights are constants, which it may pack. On a GPU that would be slower.

    There the function is replayed from a graph.
    """
    tuning = ["coordinate_descent_tuning"] if on_gpu else ["freezing", "cpp_wrapper"]
    with inductor.patch(dict.fromkeys(tuning, True)):
        compiled = torch.compile(function, fullgraph=True, dynamic=False)
        compiled()
        compiled()
    if not on_gpu:
        return compiled
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        compiled()
    return graph.replay


@torch.no_grad()
def compiled(model: Any, ids: torch.Tensor, tokens: int) -> Steps:
    """With one token, the prompt's pass is compiled, and keeps no cache. Else the step is."""
    batch, length = ids.shape
    new, position = ids.new_zeros(batch, 1), ids.new_zeros(1, 1)
    cache = StaticCache(model.config, max_cache_len=length + tokens) if tokens > 1 else None
    slots = torch.arange(length + tokens, device=ids.device).view(1, 1, 1, -1)

    def prefill() -> None:
        output = model(ids, None, None, cache, use_cache=tokens > 1, logits_to_keep=1)
        new.copy_(output.logits.argmax(-1))
        position.fill_(length)

    def step() -> None:
        mask = torch.where(slots <= position, 0.0, -torch.inf).to(model.dtype)
        output = model(new, mask, position, cache)
        new.copy_(output.logits.argmax(-1))
        position.add_(1)

    prefill()
    fast = _compiled(prefill if cache is None else step, ids.is_cuda)

    @torch.no_grad()
    def steps() -> Iterator[object]:
        if cache is None:
            fast()
        else:
            cache.reset()
            prefill()
        for _ in range(tokens - 1):  # As in our model, a GPU need not wait for the host's read.
            on_host = new.to("cpu", non_blocking=True, copy=True)
            arrival = torch.get_device_module(new.device).Event()
            arrival.record()
            fast()
            arrival.synchronize()
            yield on_host.tolist()
        yield new.tolist()

    return steps
