"""Between a mesh tensor and a list of single-device tensors."""

from collections.abc import Sequence

import torch

from ttnn_ccl._dtypes import block_float
from ttnn_ccl._errors import ArgumentError
from ttnn_ccl._mesh import MeshDevice
from ttnn_ccl._replay.trace import captures, check_one_capture, recorded
from ttnn_ccl._storage import store
from ttnn_ccl._tensor import Tensor, check_tensor, make_tensor


def get_device_tensors(tensor: Tensor) -> list[Tensor]:
    """A single-device view of each shard, row-major.

    Shards in other processes are fetched, by all together, unless the tensor is replicated.
    """
    op = "get_device_tensors"
    mesh = check_tensor(op, tensor)._mesh
    traits = tensor._layout, tensor._memory_config, block_float(tensor._dtype)
    if mesh is not None and mesh.is_distributed and tensor._replicated_axes() == mesh._all_axes:
        shards = tensor._shards(op) * mesh.get_num_devices()
    else:
        shards = tensor._all_shards(op)
    views = []
    for index, shard in enumerate(shards):
        device = None if mesh is None else mesh._spanning(mesh._ids[index : index + 1])
        views.append(make_tensor(shard[None], device, 0, *traits))
        views[-1]._base = tensor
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


def aggregate_as_tensor(tensors: Sequence[Tensor]) -> Tensor:
    """Copies single-device tensors, or host tensors, into one tensor with a shard from each."""
    op = "aggregate_as_tensor"
    shards = single_shards(op, tensors)
    mesh = spanned_mesh(tensors)
    if mesh is None and any(tensor._mesh is not None for tensor in tensors):
        raise ArgumentError(f"{op}: the tensors must all be on the host, or on devices of one mesh")
    first = tensors[0]
    data = (recorded(mesh, store) if captures else store)(op, mesh, shards)
    return make_tensor(
        data, mesh, 0, first._layout, first._memory_config, block_float(first._dtype)
    )


combine_device_tensors = aggregate_as_tensor
