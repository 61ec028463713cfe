"""Between torch tensors, host tensors and mesh tensors.

`cq_id`, `sub_device_ids` and `blocking` schedule a Tenstorrent chip's transfers. Ours always wait.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ttnn_ccl._base.dtypes import DType, block_float, layout_for, numpy_to_torch, to_torch_dtype
from ttnn_ccl._base.enums import Layout
from ttnn_ccl._base.errors import ArgumentError, ArgumentTypeError
from ttnn_ccl._base.memory_config import check_memory_config
from ttnn_ccl._base.shapes import MeshShape
from ttnn_ccl._base.shards import Shards, shapes_of, with_shapes
from ttnn_ccl._base.specs import TensorSpec, Tile, check_spec, check_tile
from ttnn_ccl._mesh.device import MeshDevice, check_mesh
from ttnn_ccl._mesh.entry import operation
from ttnn_ccl._mesh.recording import captures, derive, recorded, refuse_in_capture
from ttnn_ccl._mesh.replication import BOTH_AXES, REPLICATED, VARYING, Mapping, Origin, PartOrigin
from ttnn_ccl._mesh.storage import check_dense, own_part, store
from ttnn_ccl._mesh.tensor import Tensor, check_tensor, make_tensor
from ttnn_ccl._transfer.mappers import MeshToTensor, TensorToMesh, check_mapper


def as_torch(op: str, tensor: object) -> torch.Tensor:
    if isinstance(tensor, np.ndarray | np.generic):
        return numpy_to_torch(op, np.asarray(tensor))
    if not isinstance(tensor, torch.Tensor):
        raise ArgumentTypeError(
            f"{op}: got a {type(tensor).__name__}; use a torch tensor or a NumPy array"
        )
    return tensor


def from_shards(
    op: str,
    shards: Sequence[torch.Tensor],
    origin: Origin,
    dtype: DType | None,
    layout: Layout | None,
    mesh: MeshDevice | None,
    memory_config: object,
) -> Tensor:
    refuse_in_capture(op, mesh, "copy from the host")
    check_memory_config(op, memory_config)
    block = block_float(dtype)
    layout = layout_for(op, layout, dtype)
    return make_tensor(store(op, mesh, shards, dtype), mesh, origin, layout, memory_config, block)


def from_replica(
    op: str,
    shard: torch.Tensor,
    dtype: DType | None,
    layout: Layout | None,
    mesh: MeshDevice | None,
    memory_config: object,
) -> Tensor:
    """A copy of `shard` on every device, known to be replicated, or one on the host."""
    grid = MeshShape(1) if mesh is None else check_mesh(op, mesh).shape
    origin = Origin(REPLICATED * BOTH_AXES, grid)
    return from_shards(op, [shard] * grid.mesh_size(), origin, dtype, layout, mesh, memory_config)


def from_torch(
    tensor: torch.Tensor | NDArray[Any],
    dtype: DType | None = None,
    *,
    layout: Layout | None = None,
    device: MeshDevice | None = None,
    memory_config: object = None,
    mesh_mapper: TensorToMesh | None = None,
    tile: Tile | None = None,
    spec: TensorSpec | None = None,
    pad_value: float | None = None,
    cq_id: int | None = None,
    sub_device_ids: Sequence[object] = (),
) -> Tensor:
    """Copies a torch tensor or a NumPy array to a mesh, or without `device` to the host.

    `mesh_mapper` says what each device gets. Without one, each gets all of it. `spec` stands for
    `dtype`, `layout` and `memory_config`. `pad_value` has no effect, since no padding is stored.
    """
    op = "from_torch"
    source = as_torch(op, tensor)
    check_tile(op, tile)
    if spec is not None:
        check_spec(op, spec, source.shape, dtype=dtype, layout=layout, memory_config=memory_config)
        dtype, layout, memory_config = spec.dtype, spec.layout, spec.memory_config
    if mesh_mapper is None:
        return from_replica(op, source, dtype, layout, device, memory_config)

    check_mapper(op, mesh_mapper, device)
    check_dense(op, source)
    shards, origin = mesh_mapper._split(source), mesh_mapper._origin(device)
    mesh = mesh_mapper._target(device)
    return from_shards(op, shards, origin, dtype, layout, mesh, memory_config)


@operation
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
    if not callable(shard_of):
        raise ArgumentTypeError(f"{op}: got {shard_of!r}; give a function of a device's index")
    refuse_in_capture(op, check_mesh(op, device), "copy from the host")
    check_memory_config(op, memory_config)
    layout = layout_for(op, layout, dtype)

    def load() -> list[Shards]:
        return [store(op, device, [as_torch(op, shard_of(i)) for i in device._local], dtype)]

    (data,) = device._jointly(op, load)
    origin = Origin(VARYING, device.shape)
    return make_tensor(data, device, origin, layout, memory_config, block_float(dtype))


@operation
def to_torch(
    tensor: Tensor,
    dtype: DType | None = None,
    *,
    mesh_composer: MeshToTensor | None = None,
    cq_id: int | None = None,
    sub_device_ids: Sequence[object] = (),
) -> torch.Tensor:
    """Copies a tensor to a torch tensor on the CPU. Several shards need a composer to join them."""
    op = "to_torch"
    shards = check_tensor(op, tensor)._shards(op)
    if block := block_float(dtype):
        raise ArgumentError(f"{op}: dtype is {block.value}, which torch lacks; typecast first")
    refuse_in_capture(op, tensor._mesh, "copy to the host")
    tensor._replication(op)
    if tensor._mesh is not None:
        tensor._mesh._check_results()
    target = to_torch_dtype(op, tensor.dtype if dtype is None else dtype)
    if mesh_composer is not None:
        if not isinstance(mesh_composer, MeshToTensor):
            raise ArgumentTypeError(f"{op}: mesh_composer is {mesh_composer!r}; use a composer")
        mesh_composer._refuse_override("compose", "get_device_tensors")
        is_part = _lies_on_part(tensor) or (tensor._mesh and tensor._mesh._is_ad_hoc())
        on_host = [shard.to("cpu", target) for shard in tensor._all_shards(op)]
        return mesh_composer._join(on_host, tensor._grid() if is_part else None)
    if (count := len(shards) if tensor._mesh is None else tensor._mesh.get_num_devices()) > 1:
        raise ArgumentError(
            f"{op}: the tensor has {count} shards; "
            "give a mesh_composer, or pick one with get_device_tensors"
        )
    return shards[0].to("cpu", target, copy=True)


def _lies_on_part(tensor: Tensor) -> bool:
    mesh = tensor._mesh
    return mesh._is_part_of(mesh._parent) if mesh else isinstance(tensor._origin, PartOrigin)


def _placed(op: str, tensor: Tensor, shape: MeshShape) -> int:
    """The replication of `tensor`'s shards on a mesh of `shape`. A lone shard goes to all."""
    if tensor._grid().mesh_size() == shape.mesh_size():
        return tensor._origin.read(op, shape)
    tensor._replication(op)
    return REPLICATED * BOTH_AXES


def _mapping_on(tensor: Tensor, shape: MeshShape) -> Mapping | None:
    return tensor._origin.mapping if tensor._grid().mesh_size() == shape.mesh_size() else None


def _copied(op: str, mesh: MeshDevice, data: Shards) -> Shards:
    return with_shapes(store(op, mesh, tuple(data)), shapes_of(data, mesh.get_num_devices()))


def _moved(op: str, tensor: Tensor, mesh: MeshDevice | None, memory_config: object) -> Tensor:
    data = tensor._live(op)
    had = tensor._grid().mesh_size()
    if mesh is not None and tensor._mesh is mesh:
        data = (recorded(mesh, _copied) if captures else _copied)(op, mesh, data)
        origin = derive(
            op, mesh, mesh.shape, [tensor._origin], None, _mapping_on(tensor, mesh.shape)
        )
    else:
        for end in (tensor._mesh, mesh):
            refuse_in_capture(op, end, "copy between its mesh and the host or another mesh")
        shape = tensor._grid() if mesh is None else mesh.shape
        if had not in (1, shape.mesh_size()):
            raise ArgumentError(
                f"{op}: the tensor has {had} shards; a {shape} mesh takes 1 or {shape.mesh_size()}"
            )
        kind = PartOrigin if mesh is None and _lies_on_part(tensor) else Origin
        origin = kind(_placed(op, tensor, shape), shape, _mapping_on(tensor, shape))
        if tensor._mesh is not None:
            tensor._mesh._check_results()
        data = store(op, mesh, tensor._all_shards(op) * (shape.mesh_size() // had))
    block = block_float(tensor._dtype)
    return make_tensor(data, mesh, origin, tensor._layout, memory_config, block)


@operation
def to_device(
    tensor: Tensor,
    device: MeshDevice,
    memory_config: object = None,
    *,
    cq_id: int | None = None,
    sub_device_ids: Sequence[object] = (),
) -> Tensor:
    """Copies a tensor to a mesh, a shard to each device. A single shard is replicated."""
    op = "to_device"
    check_tensor(op, tensor)._live(op)
    check_memory_config(op, memory_config)
    if memory_config is None:
        memory_config = tensor._memory_config
    if check_mesh(op, device) is not tensor._mesh and _lies_on_part(tensor):
        device = device._part(op, tensor._grid())
    if tensor._mesh is device and memory_config == tensor._memory_config:
        return tensor
    return _moved(op, tensor, device, memory_config)


@operation
def from_device(
    tensor: Tensor,
    blocking: bool = True,
    *,
    cq_id: int | None = None,
    sub_device_ids: Sequence[object] = (),
) -> Tensor:
    """Copies a tensor to the host, where it outlives its mesh."""
    return _moved("from_device", check_tensor("from_device", tensor), None, None)


def copy_host_to_device_tensor(
    host_tensor: Tensor,
    device_tensor: Tensor,
    cq_id: int | None = None,
    sub_device_ids: Sequence[object] = (),
) -> None:
    """Overwrites `device_tensor` in its own memory, which is how a trace gets new inputs.

    `host_tensor` has its dtype, and a shard for each device or one for all.
    """
    op = "copy_host_to_device_tensor"
    sources = check_tensor(op, host_tensor)._shards(op)
    data = check_tensor(op, device_tensor)._live(op)
    mesh = device_tensor._mesh
    if host_tensor._mesh is not None or mesh is None:
        raise ArgumentError(
            f"{op}: got {host_tensor!r} and {device_tensor!r}; "
            "give a tensor on the host, and then one on a mesh"
        )
    refuse_in_capture(op, mesh, "copy from the host")
    if len(sources) not in (1, mesh.get_num_devices()):
        raise ArgumentError(
            f"{op}: the host tensor has {len(sources)} shards; give 1 or {mesh.get_num_devices()}"
        )
    _check_fits(op, host_tensor, device_tensor)
    sources = tuple(own_part(mesh, sources))

    with torch.inference_mode():  # The only mode in which tensors of any mode may be written.
        if len(sources) == 1 and not isinstance(data, tuple):
            # One transfer serves every device. Host tensors are not pinned, so CUDA has read this
            # one on return, though it may not wait for the GPU.
            data.copy_(sources[0].to(data.device, non_blocking=True))
        else:
            for target, source in zip(data, itertools.cycle(sources)):
                target.copy_(source)
    shape = mesh.shape
    device_tensor._origin.write(
        _placed(op, host_tensor, shape), shape, _mapping_on(host_tensor, shape)
    )


def _check_fits(op: str, host_tensor: Tensor, device_tensor: Tensor) -> None:
    if host_tensor.dtype != device_tensor.dtype:
        raise ArgumentError(
            f"{op}: the host tensor has dtype {host_tensor.dtype}; "
            f"it must have the device tensor's, {device_tensor.dtype}"
        )
    given, wanted = host_tensor._all_shapes(op), device_tensor._all_shapes(op)
    for device, (own, shape) in enumerate(zip(wanted, itertools.cycle(given))):
        if shape != own:
            raise ArgumentError(
                f"{op}: the host tensor has shape {list(shape)} for device {device}; "
                f"it must have the device tensor's, {list(own)}"
            )


def deallocate(tensor: Tensor, force: bool = True) -> None:
    """Lets go of the tensor's memory. Later uses of it raise."""
    check_tensor("deallocate", tensor).deallocate(force)
