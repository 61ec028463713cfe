"""Running a group's calls in order, the asynchronous ones on a thread of the group's own.

Run inline, they would deadlock ranks that start calls on two groups in opposite orders.
"""

import atexit
import queue
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any, NoReturn

import torch

from ttnn_ccl._base import _core
from ttnn_ccl._base.errors import ArgumentError, Error
from ttnn_ccl._base.profiling import profiled
from ttnn_ccl.distributed._operands import tensors_in
from ttnn_ccl.distributed._work import Ended, Mark, Work

_EXIT_SECONDS = 5


def _copied(nested: Any) -> Any:
    """The caller may change its lists before a queued call reads them."""
    return [_copied(item) for item in nested] if isinstance(nested, list) else nested


def _name_of(call: Callable[..., object], arguments: tuple[Any, ...]) -> str:
    """A coalesced call has the op as its first argument."""
    return (arguments[0] if arguments and callable(arguments[0]) else call).__name__.lstrip("_")


class CallQueue:
    def __init__(self, transport: _core.ProcessGroup) -> None:
        self._transport = transport
        self._owner = _core.ForkMark()
        self._ended = Ended(transport)
        self._jobs: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None
        self._stream: torch.cuda.Stream | None = None
        # Not a Work, which would keep the call's tensors, and which ends before its callbacks do.
        self._last: Mark | None = None
        self._kept: Work | None = None
        self._is_closed = False
        _queues.add(self)

    def run(self, options: Any, results: Any, call: Callable[..., object], *arguments: Any) -> Work:
        """`call(*arguments)`, which writes `results`. It is queued unless `options` say not to."""
        is_async = options is None or options.asyncOp
        # The transport refuses the calls of a group that is closed or a parent's, and says why.
        if is_async and not self._is_closed and not self._owner.has_forked():
            with profiled(_name_of(call, arguments)):  # The profiler does not see our thread.
                return self._submit(list(tensors_in(results)), call, arguments)
        if self._last is not None:
            self.drain()
        try:
            call(*arguments)
        except Exception:
            self._transport.skip_call()
            raise
        return self._ended

    def refuse(self, message: str) -> NoReturn:
        """Counts a call that is not made, so that ranks which did make it find out."""
        self.drain()
        self._transport.skip_call()
        raise ArgumentError(message)

    def keep_latest(self) -> None:
        self._kept = self._ended

    def take_latest(self) -> Work:
        """The Work of the last call since `keep_latest`."""
        kept, self._kept = self._kept, None
        return kept or self._ended

    def drain(self) -> None:
        last = self._last
        if last is None or self._thread is threading.current_thread() or self._owner.has_forked():
            return
        last.join()
        if self._last is last:
            self._last = None

    def close(self) -> None:
        self.stop()
        self._is_closed = True

    def stop(self, seconds: float | None = None) -> None:
        """Lets the calls end, or after `seconds` fails them."""
        if self._thread is None or self._owner.has_forked():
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
        arguments = tuple(map(_copied, arguments))
        tensors = list(tensors_in(arguments))
        gpu = tensors[0].device if tensors and tensors[0].is_cuda else None
        if gpu is not None and torch.cuda.is_current_stream_capturing():
            self.refuse("a CUDA graph cannot hold an asynchronous call; run it outside the capture")
        work, settled = Work(self._transport, results, gpu), Mark(self._transport, gpu)
        on_stream = (
            nullcontext()
            if gpu is None
            else self._after_caller(tensors, torch.cuda.current_stream(gpu).record_event())
        )

        def job() -> None:
            try:
                with on_stream:
                    work.end(self._attempt(call, arguments))
                    settled.reach()
            except Exception as error:  # Of CUDA. Were the thread to die, waits would never end.
                self._transport.poison(f"a queued call failed: {error}")
                work.abandon(error)
                settled.release()

        if self._kept is not None:
            self._kept = work
        if self._thread is threading.current_thread():
            # From a future's callback, which may wait for it. Had the future ended sooner, the
            # callback would have run on the caller's thread: ahead of later calls, as it does here.
            job()
            return work
        if self._thread is None:
            self._thread = threading.Thread(
                target=_serve, args=[self._jobs], name="ttnn_ccl", daemon=True
            )
            self._thread.start()
        self._last = settled
        self._jobs.put(job)
        return work

    def _attempt(self, call: Callable[..., object], arguments: tuple[Any, ...]) -> Exception | None:
        try:
            # The only mode in which tensors of any mode may be written.
            with torch.inference_mode():
                call(*arguments)
        except Exception as error:
            self._transport.skip_call()
            return error
        return None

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
        if torch.cuda.is_initialized():
            with suppress(Error):  # Other ranks may be waiting for what is still queued on the GPU.
                each._transport.synchronize()
