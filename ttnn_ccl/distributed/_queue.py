"""Running a group's calls in order, the asynchronous ones on a thread of the group's own.

Run inline, they would deadlock ranks that start calls on two groups in opposite orders.
"""

import atexit
import queue
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from typing import Any, TypeAlias

import torch
import torch.distributed as dist

from ttnn_ccl import _core
from ttnn_ccl._errors import ArgumentError, CommunicationError
from ttnn_ccl.distributed._engines import Engines

Transport: TypeAlias = _core.Communicator | Engines
_NO_TIMEOUT = timedelta(0)
_EXIT_SECONDS = 5


def tensors_in(nested: Any) -> Iterator[torch.Tensor]:
    if isinstance(nested, torch.Tensor):
        yield nested
    elif isinstance(nested, list | tuple):
        for item in nested:
            yield from tensors_in(item)


class Work(dist.Work):
    """A call that has been queued. On a GPU, waiting for it makes the current stream wait."""

    def __init__(
        self, transport: Transport, results: list[torch.Tensor], gpu: torch.device | None
    ) -> None:
        super().__init__()
        self._transport = transport
        self._results = results
        self._gpu = gpu
        self._future: Any = torch.futures.Future(devices=None if gpu is None else [gpu])
        self._ended = threading.Event()
        self._on_gpu: torch.cuda.Event | None = None
        self._error: Exception | None = None

    def end(self, error: Exception | None = None) -> None:
        self._error = error
        if self._gpu is not None:
            self._on_gpu = torch.cuda.current_stream(self._gpu).record_event()
        self._ended.set()
        if error is None:
            self._future.set_result(self._results)
        else:
            self._future.set_exception(error)

    def join(self, seconds: float | None = None) -> bool:
        try:
            has_ended = self._ended.wait(seconds)
        except KeyboardInterrupt:
            self._transport.poison(f"rank {dist.get_rank()} failed: KeyboardInterrupt")
            raise
        if self._on_gpu is not None:
            torch.cuda.current_stream(self._gpu).wait_event(self._on_gpu)
        return has_ended

    def wait(self, timeout: timedelta = _NO_TIMEOUT) -> bool:
        if not self.join(timeout.total_seconds() if timeout > _NO_TIMEOUT else None):
            raise CommunicationError(f"wait: the call has not ended within {timeout}")
        if self._error is not None:
            raise self._error
        return True

    def is_completed(self) -> bool:
        return self._ended.is_set() and (self._on_gpu is None or self._on_gpu.query())

    def is_success(self) -> bool:
        return self._error is None

    def exception(self) -> Exception | None:
        return self._error

    def result(self) -> list[torch.Tensor]:
        return self._results

    def get_future(self) -> Any:
        # C++ callers, DDP among them, see an error only if a callback has raised it.
        return self._future.then(lambda done: done.wait())


class _Ended(Work):
    """What every synchronous call returns."""

    def __init__(self, transport: Transport) -> None:
        super().__init__(transport, [], None)
        self.end()

    def wait(self, timeout: timedelta = _NO_TIMEOUT) -> bool:
        return True


class CallQueue:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._ended = _Ended(transport)
        self._jobs: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None
        self._stream: torch.cuda.Stream | None = None
        self._last: Work | None = None
        _queues.add(self)

    def run(
        self, is_async: bool, results: Any, call: Callable[..., object], *arguments: Any
    ) -> Work:
        """`call(*arguments)`, which writes the tensors in `results`."""
        if is_async:
            return self._submit(list(tensors_in(results)), call, arguments)
        if self._last is not None:
            self.drain()
        try:
            call(*arguments)
        except ArgumentError:
            self._transport.skip_call()
            raise
        return self._ended

    def latest(self) -> Work:
        return self._last or self._ended

    def drain(self) -> None:
        last, self._last = self._last, None
        if last is not None:
            last.join()

    def stop(self, seconds: float | None = None) -> None:
        """Lets the calls end, or after `seconds` fails them."""
        if self._thread is None:
            return
        self._jobs.put(None)
        if self._thread is not threading.current_thread():
            self._thread.join(seconds)
            if self._thread.is_alive():
                self._transport.poison("a rank has exited with a call unfinished")
                self._thread.join(seconds)
        self._thread = self._last = None

    def _submit(
        self, results: list[torch.Tensor], call: Callable[..., object], arguments: tuple[Any, ...]
    ) -> Work:
        tensors = list(tensors_in(arguments))
        gpu = tensors[0].device if tensors and tensors[0].is_cuda else None
        work = Work(self._transport, results, gpu)
        on_stream = (
            nullcontext()
            if gpu is None
            else self._after_caller(tensors, torch.cuda.current_stream(gpu).record_event())
        )

        def job() -> None:
            with on_stream:
                try:
                    # The only mode in which tensors of any mode may be written.
                    with torch.inference_mode():
                        call(*arguments)
                except Exception as error:
                    if isinstance(error, ArgumentError):
                        self._transport.skip_call()
                    work.end(error)
                else:
                    work.end()

        if self._thread is None:
            self._thread = threading.Thread(
                target=_serve, args=[self._jobs], name="ttnn_ccl", daemon=True
            )
            self._thread.start()
        self._last = work
        self._jobs.put(job)
        return work

    @contextmanager
    def _after_caller(
        self, tensors: list[torch.Tensor], queued: torch.cuda.Event
    ) -> Iterator[None]:
        """Work in this block goes to the group's stream, behind what the caller had `queued`."""
        gpu = tensors[0].device
        if self._stream is None or self._stream.device != gpu:
            self._stream = torch.cuda.Stream(gpu)
        self._stream.wait_event(queued)
        for tensor in tensors:
            if tensor.is_cuda and not tensor.is_sparse:
                tensor.record_stream(self._stream)
        with torch.cuda.device(gpu), torch.cuda.stream(self._stream):
            yield


def _serve(jobs: queue.SimpleQueue[Callable[[], None] | None]) -> None:
    while job := jobs.get():
        job()
        del job  # Or its tensors would live until the next one comes.


_queues: weakref.WeakSet[CallQueue] = weakref.WeakSet()


@atexit.register
def _stop_all() -> None:
    """A thread that is still in a call when the interpreter goes would abort the process."""
    for each in list(_queues):
        each.stop(_EXIT_SECONDS)
