"""Decoding a token at a time, by replaying a trace of the step if the model uses traces."""

from typing import NamedTuple

import torch

import ttnn_ccl as ttnn

from ._cache import KVCache
from ._model import Llama

_LEAST_STEPS = 256  # A trace has room for this many steps, so that its capture pays off.


class _Trace(NamedTuple):
    id: int
    tokens: ttnn.Tensor
    logits: ttnn.Tensor


class Decoder:
    """Makes up to `steps` forward passes of one token for each sequence in `cache`.

    A trace fixes the cache's capacity, and attention reads all of that. So the cache grows in
    stages, each with a trace of its own.
    """

    def __init__(self, model: Llama, cache: KVCache, steps: int) -> None:
        self._model = model
        self._cache = cache
        self._final_length = cache.length + steps
        self._stage_end = 0
        self._trace: _Trace | None = None

    def step(self, tokens: torch.Tensor) -> torch.Tensor:
        """Appends `tokens`, [batch, 1], and returns the next one's logits, [batch, vocab]."""
        model, cache = self._model, self._cache
        if not model._is_traced:
            return model._forward(tokens, cache)
        if cache.length >= self._stage_end:
            self.close()
            cache.reserve(min(cache.length + max(cache.length, _LEAST_STEPS), self._final_length))
            self._stage_end = cache.capacity
            # Not traced, so that torch picks and loads its kernels for these shapes beforehand.
            return model._forward(tokens, cache)

        cache.claim(1)
        if self._trace is None:
            self._trace = self._capture(model._send(tokens))
        else:
            ttnn.copy_host_to_device_tensor(ttnn.from_torch(tokens), self._trace.tokens)
        ttnn.execute_trace(model._mesh, self._trace.id, blocking=False)
        return model._read(self._trace.logits)

    def close(self) -> None:
        trace, self._trace = self._trace, None
        if trace is not None:
            ttnn.release_trace(self._model._mesh, trace.id)

    def _capture(self, tokens: ttnn.Tensor) -> _Trace:
        mesh = self._model._mesh
        trace_id = ttnn.begin_trace_capture(mesh)
        try:
            logits = self._model._logits(tokens, self._cache)
        except BaseException:
            ttnn.release_trace(mesh, trace_id)
            raise
        ttnn.end_trace_capture(mesh, trace_id)
        return _Trace(trace_id, tokens, logits)
