"""What all traces share, and the hooks through which ops join the one being captured.

An op does its work on the devices in one call, whose arguments and results hold every buffer that
it touches, in tuples and lists at any depth:

    if captures:
        work = recorded(mesh, work)
    shards = work(*arguments)
"""

from __future__ import annotations

import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import torch

from ttnn_ccl._errors import ArgumentError

if TYPE_CHECKING:
    from ttnn_ccl._mesh import MeshDevice
    from ttnn_ccl._tensor import Tensor

_Result = TypeVar("_Result")

traces: dict[int, Trace] = {}  # By id, from the start of a capture until its release.
captures: list[Trace] = []  # Those that are being captured.


class Trace(ABC):
    """The ops that one thread gave to a mesh and its submeshes."""

    def __init__(self, trace_id: int, mesh: MeshDevice) -> None:
        self.id = trace_id
        self.mesh = mesh
        self.thread = threading.get_ident()
        self.meshes = {mesh}  # Those that it uses.
        self.is_in_op = False
        self.failure: str | None = None  # Why it cannot be completed.
        self._written: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()

    @abstractmethod
    def add(
        self, work: Callable[..., _Result], arguments: tuple[Any, ...], writes: Sequence[Tensor]
    ) -> _Result:
        """Records a call. Its results have their final shapes and memory, but not their values."""

    @abstractmethod
    def end(self) -> None:
        """Ends the capture, and sets `failure` if there is nothing to replay."""

    @abstractmethod
    def replay(self) -> None: ...

    @abstractmethod
    def release(self) -> None:
        """Lets go of what the trace holds, after `end`."""

    def forget_replicas(self) -> None:
        """What ops know of the tensors that they write is out of step with a trace's writes."""
        for tensor in self._written.values():
            tensor._mark_written(0)


def is_within(mesh: MeshDevice | None, outer: MeshDevice) -> bool:
    while mesh is not None and mesh is not outer:
        mesh = mesh._parent
    return mesh is outer


def own_captures() -> list[Trace]:
    """The traces that this thread is capturing."""
    return [trace for trace in tuple(captures) if trace.thread == threading.get_ident()]


def capture_of(mesh: MeshDevice | None) -> Trace | None:
    """The trace that this thread's ops on `mesh` go to."""
    return next((trace for trace in own_captures() if is_within(mesh, trace.mesh)), None)


def recorded(
    mesh: MeshDevice | None, work: Callable[..., _Result], writes: Sequence[Tensor] = ()
) -> Callable[..., _Result]:
    """`work`, made to join a capture on `mesh`. It changes no older tensors but `writes`."""
    trace = capture_of(mesh)
    if mesh is None or trace is None or trace.is_in_op:  # An op within an op is part of it.
        return work

    def record(*arguments: Any) -> _Result:
        trace.meshes.add(mesh)
        trace._written.update({id(tensor): tensor for tensor in writes})
        trace.is_in_op = True
        try:
            return trace.add(work, arguments, writes)
        except ArgumentError:
            raise  # It was refused before anything was written.
        except BaseException as error:
            trace.failure = f"an op stopped midway, with {summary(error)}"
            raise
        finally:
            trace.is_in_op = False

    return record


def refuse_in_capture(op: str, mesh: MeshDevice | None, action: str) -> None:
    """Raises if `mesh` is being captured. `action` is what a trace cannot do."""
    if captures and (trace := capture_of(mesh)):
        raise ArgumentError(
            f"{op}: trace {trace.id} is being captured, and a trace cannot {action}; "
            "do that before begin_trace_capture or after end_trace_capture"
        )


def end_capture(trace: Trace) -> None:
    captures.remove(trace)
    trace.end()
    trace.forget_replicas()


def release(trace: Trace) -> None:
    if traces.pop(trace.id, None) is not None:
        if trace in captures:
            end_capture(trace)
        trace.release()


def release_traces_of(mesh: MeshDevice) -> None:
    for trace in tuple(traces.values()):
        if is_within(trace.mesh, mesh):
            release(trace)


def leaves(value: object) -> Iterator[object]:
    if isinstance(value, tuple | list):
        for item in value:
            yield from leaves(item)
    else:
        yield value


def buffers_in(value: object) -> list[torch.Tensor]:
    return [leaf for leaf in leaves(value) if isinstance(leaf, torch.Tensor)]


def summary(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".partition("\n")[0]
