"""A trace as a CUDA graph.

The capturing stream is the current one only for the length of each op. So the caller's own torch
code runs as it does beside a CPU mesh, and no exception leaves a thread on that stream.
"""

import contextlib
import threading
import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch

from ttnn_ccl._base import _core
from ttnn_ccl._mesh.device import MeshDevice
from ttnn_ccl._mesh.recording import Trace, buffers_in, leaves, summary

_Result = TypeVar("_Result")

# The stricter modes forbid what the caller and other threads go on doing on other streams, and
# the setup that libraries do on their first call.
_MODE = "relaxed"

_lock = threading.RLock()  # The garbage collector may release a trace while it is held.
_capturing: set["GraphTrace"] = set()
_released: list["GraphTrace"] = []  # Destroyed once nothing is being captured.
_broken: list[torch.cuda.CUDAGraph] = []  # torch's allocators may still point at these.
# cuBLAS keeps a workspace for each stream, so live graphs have their own and later ones reuse them.
_idle_streams: defaultdict[torch.device, list[torch.cuda.Stream]] = defaultdict(list)


class GraphTrace(Trace):
    def __init__(self, trace_id: int, mesh: MeshDevice) -> None:
        super().__init__(trace_id, mesh)
        self._gpu = mesh._place_of(0)
        # A graph holds addresses. Its own results are safe in its pool, even if they are freed;
        # everything else that it was given has to be kept alive.
        self._own_addresses: set[int] = set()
        self._borrowed: list[object] = []
        with _lock, torch.cuda.device(self._gpu):
            torch.cuda.current_blas_handle()
            if not _capturing:
                torch.cuda.empty_cache()  # During a capture, the allocator cannot reclaim it.
            idle = _idle_streams[self._gpu]
            self._stream = idle.pop() if idle else torch.cuda.Stream()
            self._pool = torch.cuda.graph_pool_handle()
            self._graph = torch.cuda.CUDAGraph()
            self._begin(self._graph, self._pool)
            _capturing.add(self)

    def add(
        self,
        work: Callable[..., _Result],
        arguments: tuple[Any, ...],
        writes: Sequence[_core.Tensor],
    ) -> _Result:
        self._borrowed += [leaf for leaf in leaves((work, arguments)) if not self._owns(leaf)]
        with torch.cuda.stream(self._stream):
            result = work(*arguments)
        self._own_addresses.update(map(_address, buffers_in(result)))
        return result

    def end(self) -> None:
        with _lock:
            try:
                self._finish(self._graph)
            except RuntimeError as error:
                self.failure = self.failure or (
                    f"something waited for the GPU during it ({summary(error)})"
                )
                self._recover()
            finally:
                _capturing.discard(self)
            _destroy_released()

    def replay(self) -> None:
        self._graph.replay()

    def release(self) -> None:
        with _lock:
            _released.append(self)
            _destroy_released()

    def _owns(self, leaf: object) -> bool:
        return isinstance(leaf, torch.Tensor) and _address(leaf) in self._own_addresses

    def _begin(self, graph: torch.cuda.CUDAGraph, pool: Any = None) -> None:
        # torch keeps the random state that all graphs share in tensors, which it writes here.
        with torch.cuda.stream(self._stream), torch.inference_mode(False):
            graph.capture_begin(pool=pool, capture_error_mode=_MODE)

    def _finish(self, graph: torch.cuda.CUDAGraph) -> None:
        with torch.cuda.stream(self._stream), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The CUDA Graph is empty")
            graph.capture_end()

    def _recover(self) -> None:
        """Does the tidying that torch skips when CUDA has rejected a capture."""
        _broken.append(self._graph)
        with contextlib.suppress(RuntimeError):  # Where this version of torch has done it.
            torch._C._cuda_endAllocateToPool(self._gpu.index, self._pool)
            torch._C._cuda_releasePool(self._gpu.index, self._pool)
        # Only a capture that succeeds takes the random generator out of its capturing state.
        with contextlib.suppress(RuntimeError):
            empty = torch.cuda.CUDAGraph()
            self._begin(empty)
            self._finish(empty)


def _address(buffer: torch.Tensor) -> int:
    return buffer.untyped_storage().data_ptr()


def _destroy_released() -> None:
    while _released and not _capturing:
        trace = _released.pop()
        del trace._graph, trace._borrowed
        _idle_streams[trace._gpu].append(trace._stream)
