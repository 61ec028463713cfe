"""Waiting for a call that has been queued."""

import threading
from contextlib import suppress
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from ttnn_ccl._base import _core
from ttnn_ccl._base.errors import CommunicationError

_NO_TIMEOUT = timedelta(0)


class Mark:
    """A point in the queue. On a GPU, waiting for it makes the current stream wait."""

    def __init__(self, transport: _core.ProcessGroup, gpu: torch.device | None) -> None:
        self._transport = transport
        self._gpu = gpu
        self._reached = threading.Event()
        self._on_gpu: torch.cuda.Event | None = None

    def reach(self) -> None:
        if self._gpu is not None:
            self._on_gpu = torch.cuda.current_stream(self._gpu).record_event()
        self._reached.set()

    def release(self) -> None:
        """Ends the waits without asking the GPU, which may have failed."""
        self._reached.set()

    def is_reached(self) -> bool:
        return self._reached.is_set() and (self._on_gpu is None or self._on_gpu.query())

    def join(self, seconds: float | None = None) -> bool:
        try:
            is_reached = self._reached.wait(seconds)
        except KeyboardInterrupt:
            who = f"rank {dist.get_rank()}" if dist.is_initialized() else "a rank"
            self._transport.poison(f"{who} failed: KeyboardInterrupt")
            raise
        # A capture cannot wait for what is outside it, and starts on an idle GPU.
        if self._on_gpu is not None and not torch.cuda.is_current_stream_capturing():
            torch.cuda.current_stream(self._gpu).wait_event(self._on_gpu)
        return is_reached


class Work(dist.Work):
    """A call that has been queued."""

    def __init__(
        self, transport: _core.ProcessGroup, results: list[torch.Tensor], gpu: torch.device | None
    ) -> None:
        super().__init__()
        self._results = results
        self._future: Any = torch.futures.Future(devices=None if gpu is None else [gpu])
        self._end = Mark(transport, gpu)
        self._error: Exception | None = None

    def end(self, error: Exception | None = None) -> None:
        """Runs the future's callbacks too."""
        self._error = error
        self._end.reach()
        if error is None:
            self._future.set_result(self._results)
        else:
            self._future.set_exception(error)

    def abandon(self, error: Exception) -> None:
        self._error = self._error or error
        self._end.release()
        with suppress(RuntimeError):  # It may have ended already.
            self._future.set_exception(self._error)

    def join(self, seconds: float | None = None) -> bool:
        return self._end.join(seconds)

    def wait(self, timeout: timedelta = _NO_TIMEOUT) -> bool:
        if not self.join(timeout.total_seconds() if timeout > _NO_TIMEOUT else None):
            raise CommunicationError(f"wait: the call has not ended within {timeout}")
        if self._error is not None:
            raise self._error
        return True

    def is_completed(self) -> bool:
        return self._end.is_reached()

    def is_success(self) -> bool:
        return self._error is None

    def exception(self) -> Exception | None:
        return self._error

    def result(self) -> list[torch.Tensor]:
        return self._results

    def get_future(self) -> Any:
        # C++ callers, DDP among them, see an error only if a callback has raised it.
        return self._future.then(lambda done: done.wait())


class Ended(Work):
    """What every synchronous call returns."""

    def __init__(self, transport: _core.ProcessGroup) -> None:
        super().__init__(transport, [], None)
        self.end()

    def wait(self, timeout: timedelta = _NO_TIMEOUT) -> bool:
        return True


class Arrival(dist.Work):
    """A call of gloo or NCCL that writes stand-ins for `targets`. A wait makes the `copies`."""

    def __init__(
        self,
        receive: Any,
        targets: list[torch.Tensor],
        copies: list[tuple[torch.Tensor, torch.Tensor]],
    ) -> None:
        super().__init__()
        self._receive = receive
        self._targets = targets
        self._copies = copies
        self._lock = threading.Lock()  # A future's callback runs on the backend's thread.

    def wait(self, timeout: timedelta = _NO_TIMEOUT) -> bool:
        if self._copies:
            self._receive.wait(timeout)
            self._deliver()
        return True

    def is_completed(self) -> bool:
        if self._copies and self._receive.is_completed():
            self.wait()
        return not self._copies

    def get_future(self) -> Any:
        def deliver(received: Any) -> list[torch.Tensor]:
            received.wait()
            self._deliver()
            return self._targets

        return self._receive.get_future().then(deliver)

    def _source_rank(self) -> int:
        return int(self._receive._source_rank())

    def _deliver(self) -> None:
        with self._lock, torch.inference_mode():
            for target, stand_in in self._copies:
                target.copy_(stand_in)
            self._copies = []
