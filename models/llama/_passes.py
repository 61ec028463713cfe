"""Forward passes over a batch: of its prompts, and then of a token at a time."""

import bisect
import itertools
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import torch

import ttnn_ccl as ttnn
from ttnn_ccl import invariant

from ._model import Llama

# The most tokens of one pass, by backend. A GPU needs many to be busy, and a CPU its caches.
_PASS_TOKENS = {"cpu": 512, "cuda": 4096}
_QUEUES_WORK = {"cuda"}  # The backends on which a step goes on after its call has returned.
_LEAST_STEPS = 256  # The cache grows by at least so many, so that a trace's capture pays off.


def prefill(
    model: Llama, prompts: Sequence[Sequence[int]], cache: invariant.KVCache, wanted: Sequence[int]
) -> Iterator[tuple[range, ttnn.Tensor]]:
    """Takes the prompts end to end. `wanted` has rising indices of those tokens, up to the last.

    Yields the result of each pass from its first wanted token on, with the span of those tokens.
    """
    tokens = [*itertools.chain(*prompts)]
    bounds = [0, *itertools.accumulate(map(len, prompts))]
    most = _PASS_TOKENS[model._mesh.backend]
    for first in range(0, len(tokens), most):
        end = min(first + most, len(tokens))
        cache.claim([len(range(max(a, first), min(b, end))) for a, b in itertools.pairwise(bounds)])
        span = range(min(wanted[bisect.bisect_left(wanted, first)], end - 1), end)
        yield span, model._forward(model._send(tokens[first:end]), cache, span.start - first)


class _Prediction(NamedTuple):
    """What a pass tells of each sequence's next token, on every device."""

    logits: ttnn.Tensor
    likeliest: ttnn.Tensor  # A row with the token, or with -1 if the logits are not finite.

    @staticmethod
    def of(model: Llama, x: ttnn.Tensor) -> "_Prediction":
        logits = model._logits(x)
        return _Prediction(logits, invariant.argmax(logits))


def replica(tensor: ttnn.Tensor) -> ttnn.Tensor:
    return ttnn.get_device_tensors(tensor)[0]


class _Trace(NamedTuple):
    id: int
    tokens: ttnn.Tensor


def _should_trace(model: Llama, sequences: int, steps: int) -> bool:
    if model._wants_trace is not None:
        return model._wants_trace
    # On the CPU a replay saves only Python's time. A capture costs a step, and keeps its results.
    pays_on_cpu = model._config.hidden <= 1024 and sequences <= 8 and steps >= 24
    return not model._mesh.is_distributed and (model._mesh.backend == "cuda" or pays_on_cpu)


class Decoder:
    """Runs the prompts, and then up to `steps` passes of one token for each.

    A trace holds the cache's memory. So the cache grows in stages, each with a trace of its own.

    `is_greedy` promises that each step gets the likeliest tokens, and that nobody reads the logits.
    A trace then feeds itself, and a step begins before the host has read the last one's tokens.
    """

    def __init__(
        self, model: Llama, prompts: Sequence[Sequence[int]], steps: int, is_greedy: bool = False
    ) -> None:
        self._model, self._prompts = model, prompts
        self._length = max(map(len, prompts))
        self._final_length = self._length + steps
        self._cache = model._new_cache(len(prompts), self._next_capacity())
        self._is_traced = _should_trace(model, len(prompts), steps)
        # A concurrent mesh may time out, which only a read that waits for the GPU finds out.
        mesh = model._mesh
        self._runs_ahead = is_greedy and mesh.backend in _QUEUES_WORK and mesh.execution == "tiled"
        self._trace: _Trace | None = None
        self._is_warm = self._is_ahead = False
        self._prediction = self._run_prompts()

    @property
    def logits(self) -> ttnn.Tensor:
        """Of each sequence's next token, on every device. They are valid until the next step."""
        return self._prediction.logits

    def likeliest(self) -> list[int]:
        """Each sequence's next token, or -1 if its logits are not finite."""
        likeliest, trace = self._prediction.likeliest, self._trace
        has_room = self._length < min(self._cache.capacity, self._final_length)
        if not (self._runs_ahead and trace and has_room):
            return [token for (token,) in replica(likeliest).to_list()]
        # The library's own read would wait for the next step too.
        shard = likeliest._shards("llama")[0]
        on_host = shard.to("cpu", non_blocking=True, copy=True)
        backend = torch.get_device_module(shard.device)
        arrival = backend.Event()
        arrival.record(backend.current_stream(shard.device))
        self._claim()
        ttnn.execute_trace(self._model._mesh, trace.id, blocking=False)
        self._is_ahead = True
        arrival.synchronize()
        return on_host[:, 0].tolist()

    def step(self, tokens: Sequence[int]) -> None:
        """Appends a token to each sequence."""
        model, cache = self._model, self._cache
        if self._is_ahead:
            self._is_ahead = False
            return
        if self._length == cache.capacity:
            self.close()
            cache.reserve(self._next_capacity())
        self._claim()
        if not (self._is_traced and self._is_warm):
            self._is_warm = True  # Libraries set themselves up before a capture.
            self._prediction = _Prediction.of(model, model._forward(model._send(tokens), cache))
            return

        if self._trace is None:
            self._trace = self._capture(model._send(tokens))
        else:
            ttnn.copy_host_to_device_tensor(
                ttnn.from_torch(torch.tensor(tokens)), self._trace.tokens
            )
        ttnn.execute_trace(model._mesh, self._trace.id, blocking=False)

    def close(self) -> None:
        trace, self._trace, self._is_warm = self._trace, None, False
        if trace is not None:
            ttnn.release_trace(self._model._mesh, trace.id)

    def _run_prompts(self) -> _Prediction:
        model = self._model
        lasts = [end - 1 for end in itertools.accumulate(map(len, self._prompts))]
        found = []
        for span, x in prefill(model, self._prompts, self._cache, lasts):
            if rows := [last - span.start for last in lasts if last in span]:
                found.append(x if len(rows) == len(span) else ttnn.embedding(model._send(rows), x))
        return _Prediction.of(model, ttnn.concat(found))

    def _claim(self) -> None:
        self._length += 1
        self._cache.claim([1] * len(self._prompts))

    def _next_capacity(self) -> int:
        return min(self._length + max(self._length, _LEAST_STEPS), self._final_length)

    def _capture(self, tokens: ttnn.Tensor) -> _Trace:
        model = self._model
        trace_id = ttnn.begin_trace_capture(model._mesh)
        try:
            self._prediction = _Prediction.of(model, model._forward(tokens, self._cache))
            if self._runs_ahead:  # -1 is no token, and a finished sequence must not fail the rest.
                ttnn.copy(ttnn.relu(self._prediction.likeliest)[:, 0], tokens)
            ttnn.end_trace_capture(model._mesh, trace_id)
            return _Trace(trace_id, tokens)
        except BaseException:
            with suppress(ttnn.ArgumentError):  # An end that fails has released it already.
                ttnn.release_trace(model._mesh, trace_id)
            raise
