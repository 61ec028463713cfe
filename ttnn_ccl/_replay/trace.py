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
        self._made: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()
        # The tensors that a replay writes, each with the mesh shape and axes of its replicas.
        self._outputs: list[tuple[weakref.ref[Tensor], tuple[int, ...] | None, int]] = []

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

    def note_write(self, tensor: Tensor) -> None:
        self._written[id(tensor)] = tensor
        if tensor._base is not None:  # It may outlive its view.
            self.note_write(tensor._base)

    def put_replicas_aside(self) -> None:
        """What the captured ops know of their outputs holds only after a replay."""
        results = [tensor for tensor in self._made.values() if tensor._base is None]
        outputs = [*results, *self._written.values()]
        self._outputs = [(weakref.ref(t), t._mesh_shape, t._replicated) for t in outputs]
        for tensor in outputs:
            tensor._mark_written(0)

    def mark_outputs(self, *, is_complete: bool) -> None:
        """Records a replay's writes. If it stopped midway, no replica can be trusted."""
        for reference, shape, replicated in self._outputs:
            if (tensor := reference()) is not None and tensor._mesh is not None:
                holds = is_complete and tensor._mesh.shape == shape
                tensor._mark_written(replicated if holds else 0)


def is_within(mesh: MeshDevice | None, outer: MeshDevice) -> bool:
    while mesh is not None and mesh is not outer:
        mesh = mesh._parent
    return mesh is outer


def share_devices(one: MeshDevice, other: MeshDevice) -> bool:
    return one._root() is other._root() and not set(one._ids).isdisjoint(other._ids)


def own_captures() -> list[Trace]:
    """The traces that this thread is capturing."""
    return [trace for trace in tuple(captures) if trace.thread == threading.get_ident()]


def _enclosing(mesh: MeshDevice | None) -> Trace | None:
    return next((trace for trace in own_captures() if is_within(mesh, trace.mesh)), None)


def capture_of(mesh: MeshDevice | None) -> Trace | None:
    """The trace that this thread's ops on `mesh` go to. Raises if one would miss them."""
    if mesh is None:
        return None
    if enclosing := _enclosing(mesh):
        return enclosing
    for trace in own_captures():
        if share_devices(mesh, trace.mesh):
            raise _straddling(trace, mesh._ids)
    return None


def check_one_capture(meshes: Sequence[MeshDevice | None]) -> None:
    """Raises if one op on all of `meshes` would be partly in a trace."""
    found = {capture_of(mesh) for mesh in meshes}
    if len(found) > 1:
        first = min((trace for trace in found if trace), key=lambda trace: trace.id)
        raise _straddling(first, [each for mesh in meshes if mesh for each in mesh._ids])


def _straddling(trace: Trace, ids: Sequence[int]) -> ArgumentError:
    return ArgumentError(
        f"trace {trace.id} is being captured on devices {list(trace.mesh._ids)}, and cannot hold "
        f"a call that uses devices {list(ids)} through another mesh; "
        "call begin_trace_capture once, on a mesh that holds them all"
    )


def note_result(tensor: Tensor) -> None:
    """Tells a capture of a new tensor, which its replays will write."""
    if trace := _enclosing(tensor._mesh):
        trace._made[id(tensor)] = tensor


def is_trace_input(tensor: Tensor) -> bool:
    """Whether a capture sees `tensor`, which may hold anything by the time of a replay."""
    trace = _enclosing(tensor._mesh)
    return trace is not None and id(tensor) not in trace._made and id(tensor) not in trace._written


def is_recording() -> bool:
    """Whether this thread is in an op that is being captured, whose inputs are placeholders."""
    return any(trace.is_in_op for trace in own_captures())


def recorded(
    mesh: MeshDevice | None, work: Callable[..., _Result], writes: Sequence[Tensor] = ()
) -> Callable[..., _Result]:
    """`work`, made to join a capture on `mesh`. It changes no older tensors but `writes`."""
    trace = capture_of(mesh)
    if mesh is None or trace is None or trace.is_in_op:  # An op within an op is part of it.
        return work

    def record(*arguments: Any) -> _Result:
        trace.meshes.add(mesh)
        trace.is_in_op = True
        try:
            result = trace.add(work, arguments, writes)
        except ArgumentError:
            raise  # It was refused before anything was written.
        except BaseException as error:
            trace.failure = f"an op stopped midway, with {summary(error)}"
            raise
        finally:
            trace.is_in_op = False
        for tensor in writes:
            trace.note_write(tensor)
        return result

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
    trace.put_replicas_aside()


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
