"""Between torch tensors, host tensors and mesh tensors."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ttnn_ccl._dtypes import DType, numpy_to_torch, to_torch_dtype
from ttnn_ccl._enums import Layout, code_of
from ttnn_ccl._errors import ArgumentError, ArgumentTypeError
from ttnn_ccl._mappers import MeshToTensor, TensorToMesh
from ttnn_ccl._mesh import MeshDevice, check_mesh
from ttnn_ccl._storage import store
from ttnn_ccl._tensor import Tensor, check_tensor, make_tensor


def _as_torch(op: str, tensor: object) -> torch.Tensor:
    if isinstance(tensor, np.ndarray | np.generic):
        return numpy_to_torch(op, np.asarray(tensor))
    if not isinstance(tensor, torch.Tensor):
        raise ArgumentTypeError(
            f"{op}: got a {type(tensor).__name__}; use a torch tensor or a NumPy array"
        )
    return tensor


def _from_shards(
    op: str,
    shards: Sequence[torch.Tensor],
    dtype: DType | None,
    layout: Layout | None,
    mesh: MeshDevice | None,
    memory_config: object,
) -> Tensor:
    layout = Layout(0 if layout is None else code_of(op, "layout", layout, Layout))
    data = store(op, mesh, shards, None if dtype is None else to_torch_dtype(op, dtype))
    return make_tensor(data, mesh, 0, layout, memory_config)


def from_torch(
    tensor: torch.Tensor | NDArray[Any],
    dtype: DType | None = None,
    *,
    layout: Layout | None = None,
    device: MeshDevice | None = None,
    memory_config: object = None,
    mesh_mapper: TensorToMesh | None = None,
) -> Tensor:
    """Copies a torch tensor or a NumPy array to a mesh, or without `device` to the host.

    `mesh_mapper` says what each device gets. Without one, each gets all of it.
    """
    op = "from_torch"
    source = _as_torch(op, tensor)
    devices = 1 if device is None else check_mesh(op, device).get_num_devices()
    if mesh_mapper is None:
        result = _from_shards(op, [source] * devices, dtype, layout, device, memory_config)
        result._replicated = 0 if device is None else device._all_axes
        return result

    if not isinstance(mesh_mapper, TensorToMesh):
        raise ArgumentTypeError(f"{op}: mesh_mapper is {mesh_mapper!r}; use a mapper")
    shards = mesh_mapper._split(source)
    if device is not None and len(shards) != devices:
        raise ArgumentError(
            f"{op}: the mapper is for a {mesh_mapper._mesh.shape} mesh, not for {device.shape}"
        )
    result = _from_shards(op, shards, dtype, layout, device, memory_config)
    result._replicated = mesh_mapper._replicated_axes()
    result._mesh_shape = mesh_mapper._mesh.shape
    return result


def from_callback(
    shard_of: Callable[[int], torch.Tensor | NDArray[Any]],
    dtype: DType | None = None,
    *,
    device: MeshDevice,
    layout: Layout | None = None,
    memory_config: object = None,
) -> Tensor:
    """A mesh tensor whose i-th device, row-major, holds a copy of `shard_of(i)`.

    The whole tensor never has to exist, so this suits loading a model a shard at a time.
    """
    op = "from_callback"
    indices = range(check_mesh(op, device).get_num_devices())
    shards = [_as_torch(op, shard_of(index)) for index in indices]
    return _from_shards(op, shards, dtype, layout, device, memory_config)


def to_torch(
    tensor: Tensor, dtype: DType | None = None, *, mesh_composer: MeshToTensor | None = None
) -> torch.Tensor:
    """Copies a tensor to a torch tensor on the CPU. Several shards need a composer to join them."""
    op = "to_torch"
    shards = check_tensor(op, tensor)._shards(op)
    if tensor._mesh is not None:
        tensor._mesh._check_results()
    target = shards[0].dtype if dtype is None else to_torch_dtype(op, dtype)
    if mesh_composer is not None:
        if not isinstance(mesh_composer, MeshToTensor):
            raise ArgumentTypeError(f"{op}: mesh_composer is {mesh_composer!r}; use a composer")
        return mesh_composer._join([shard.cpu() for shard in shards]).to(target)
    if len(shards) > 1:
        raise ArgumentError(
            f"{op}: the tensor has {len(shards)} shards; "
            "give a mesh_composer, or pick one with get_device_tensors"
        )
    return shards[0].to("cpu", target, copy=True)


def _moved(op: str, tensor: Tensor, mesh: MeshDevice | None, memory_config: object) -> Tensor:
    shards = tensor._shards(op)
    if tensor._mesh is not None:
        tensor._mesh._check_results()
    replicated = tensor._replicated_axes()
    mesh_shape = tensor._mesh_shape if tensor._mesh is None else tensor._mesh.shape
    if mesh is not None and len(shards) == 1:
        shards, replicated, mesh_shape = shards * mesh.get_num_devices(), mesh._all_axes, mesh.shape
    if mesh is not None and len(shards) != mesh.get_num_devices():
        raise ArgumentError(
            f"{op}: the tensor has {len(shards)} shards; "
            f"a {mesh.shape} mesh takes 1 or {mesh.get_num_devices()}"
        )
    moved = make_tensor(store(op, mesh, shards), mesh, replicated, tensor._layout, memory_config)
    moved._mesh_shape = mesh_shape or moved._mesh_shape
    return moved


def to_device(tensor: Tensor, device: MeshDevice, memory_config: object = None) -> Tensor:
    """Copies a tensor to a mesh, a shard to each device. A single shard is replicated."""
    op = "to_device"
    check_tensor(op, tensor)._live(op)
    if memory_config is None:
        memory_config = tensor._memory_config
    if tensor._mesh is check_mesh(op, device) and memory_config == tensor._memory_config:
        return tensor
    return _moved(op, tensor, device, memory_config)


def from_device(tensor: Tensor) -> Tensor:
    """Copies a tensor to the host, where it outlives its mesh."""
    return _moved("from_device", check_tensor("from_device", tensor), None, None)


def deallocate(tensor: Tensor, force: bool = True) -> None:
    """Lets go of the tensor's memory. Later uses of it raise."""
    check_tensor("deallocate", tensor).deallocate(force)


def get_device_tensors(tensor: Tensor) -> list[Tensor]:
    """A single-device view of each shard, row-major."""
    op = "get_device_tensors"
    mesh = check_tensor(op, tensor)._mesh
    views = []
    for index, shard in enumerate(tensor._shards(op)):
        device = None if mesh is None else mesh._spanning(mesh._ids[index : index + 1])
        views.append(make_tensor(shard[None], device, 0, tensor._layout, tensor._memory_config))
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
    return make_tensor(store(op, mesh, shards), mesh, 0, first._layout, first._memory_config)


combine_device_tensors = aggregate_as_tensor
