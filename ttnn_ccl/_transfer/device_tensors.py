"""Between a mesh tensor and a list of single-device tensors."""

from collections.abc import Sequence

import torch

from ttnn_ccl._base.dtypes import block_float
from ttnn_ccl._base.errors import ArgumentError
from ttnn_ccl._base.shapes import MeshShape
from ttnn_ccl._mesh.device import MeshDevice
from ttnn_ccl._mesh.entry import operation
from ttnn_ccl._mesh.recording import capture_of, captures, check_one_capture, derive, recorded
from ttnn_ccl._mesh.replication import JoinedOrigin, ShardOrigin, long_axes
from ttnn_ccl._mesh.storage import store
from ttnn_ccl._mesh.tensor import Base, Tensor, check_tensor, make_tensor


class _Mirror:
    """The shards of a tensor on a mesh of processes: this process's own, and copies of the rest.

    After a write to the tensor, the next use of a view brings the copies up to date.
    """

    def __init__(self, op: str, tensor: Tensor, mesh: MeshDevice) -> None:
        self._tensor, self._mesh = tensor, mesh
        (self._own,) = tensor._shards(op)
        self.shards = tuple(
            self._own if device in mesh._local else self._own.new_empty(shape)
            for device, shape in enumerate(tensor._all_shapes(op))
        )
        self._filled_at: object = None
        self._live(op)

    def is_allocated(self) -> bool:
        return self._tensor.is_allocated()

    def _live(self, op: str) -> None:
        tensor, mesh, origin = self._tensor, self._mesh, self._tensor._origin
        tensor._live(op)
        trace = capture_of(mesh) if captures else None
        now = origin.writes, trace
        if now == self._filled_at and not origin.is_exposed:
            return
        if trace is not None:  # A replay's tensor may not be replicated.
            recorded(mesh, self._fill)(op, self._own, self.shards, False)
        elif origin.has_values():
            is_replicated = not long_axes(mesh.shape) & ~tensor._replicated_axes()
            self._fill(op, self._own, self.shards, is_replicated)
        self._filled_at = now

    @torch.inference_mode()  # The only mode in which tensors of any mode may be written.
    def _fill(
        self, op: str, own: torch.Tensor, shards: tuple[torch.Tensor, ...], is_replicated: bool
    ) -> None:
        sources = [own] * len(shards) if is_replicated else self._mesh._everyones(op, (own,))
        for shard, source in zip(shards, sources, strict=True):
            if shard is not own:
                shard.copy_(source)


@operation
def get_device_tensors(tensor: Tensor) -> list[Tensor]:
    """A single-device view of each shard, row-major.

    Shards in other processes are fetched, by all together, unless the tensor is replicated.
    """
    op = "get_device_tensors"
    mesh = check_tensor(op, tensor)._mesh
    base: Base
    if mesh is not None and mesh.is_distributed:
        base = mirror = _Mirror(op, tensor, mesh)
        shards = mirror.shards
    else:
        base, shards = tensor, tensor._shards(op)
    traits = tensor._layout, tensor._memory_config, block_float(tensor._dtype)
    views = []
    for index, shard in enumerate(shards):
        device = None if mesh is None else mesh._spanning(mesh._ids[index : index + 1])
        views.append(make_tensor(shard[None], device, ShardOrigin(tensor._origin, index), *traits))
        views[-1]._base = base
    return views


def single_shards(op: str, tensors: Sequence[Tensor]) -> tuple[torch.Tensor, ...]:
    """The one shard of each of `tensors`."""
    if not isinstance(tensors, list | tuple) or not tensors:
        raise ArgumentError(f"{op}: got {tensors!r}; give a list with a tensor for each device")
    shards = [check_tensor(op, tensor)._shards(op) for tensor in tensors]
    for index, own in enumerate(shards):
        if len(own) != 1:
            raise ArgumentError(
                f"{op}: item {index} has {len(own)} shards; list items must be single-device "
                "tensors, as from get_device_tensors"
            )
        if block_float(tensors[index]._dtype) is not block_float(tensors[0]._dtype):
            raise ArgumentError(
                f"{op}: item {index} has dtype {tensors[index].dtype} but item 0 has "
                f"{tensors[0].dtype}; all must have one dtype"
            )
    if captures:
        check_one_capture([tensor._mesh for tensor in tensors])
    return tuple(own[0] for own in shards)


def spanned_mesh(tensors: Sequence[Tensor]) -> MeshDevice | None:
    """The mesh of the devices that single-device `tensors` are on, if they have one parent."""
    first = tensors[0]._mesh
    if first is None or len(tensors) == 1:
        return first
    parent = first._parent
    if parent is None or any(t._mesh is None or t._mesh._parent is not parent for t in tensors):
        return None
    ids = tuple(tensor._mesh._ids[0] for tensor in tensors if tensor._mesh is not None)
    return parent._spanning(ids)


@operation
def aggregate_as_tensor(tensors: Sequence[Tensor]) -> Tensor:
    """Copies single-device tensors, or host tensors, into one tensor with a shard from each."""
    return aggregated("aggregate_as_tensor", tensors, None)


def aggregated(op: str, tensors: Sequence[Tensor], host_shape: MeshShape | None) -> Tensor:
    """`host_shape` is that of the mesh which a result on the host is meant for."""
    shards = single_shards(op, tensors)
    mesh = spanned_mesh(tensors)
    if mesh is None and any(tensor._mesh is not None for tensor in tensors):
        raise ArgumentError(f"{op}: the tensors must all be on the host, or on devices of one mesh")
    if mesh is not None and (parent := mesh._parent) is not None and parent.is_distributed:
        mesh = parent if mesh._ids == parent._ids else mesh
    first = tensors[0]
    shape = mesh.shape if mesh is not None else host_shape or MeshShape(len(tensors))
    data = (recorded(mesh, store) if captures else store)(op, mesh, shards)
    items = JoinedOrigin([tensor._origin for tensor in tensors], range(len(tensors)), shape)
    origin = derive(op, mesh, shape, [items])
    block = block_float(first._dtype)
    return make_tensor(data, mesh, origin, first._layout, first._memory_config, block)


combine_device_tensors = aggregate_as_tensor
