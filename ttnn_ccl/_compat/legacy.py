"""ttnn's spellings of 2024."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from ttnn_ccl._base.dtypes import DType
from ttnn_ccl._base.enums import Layout
from ttnn_ccl._base.errors import ArgumentError, ArgumentTypeError
from ttnn_ccl._base.shapes import MeshShape, Shape
from ttnn_ccl._compat.hooks import method_of
from ttnn_ccl._compat.overloads import aliased
from ttnn_ccl._compute.copies import to_layout
from ttnn_ccl._mesh.device import MeshDevice, check_mesh
from ttnn_ccl._mesh.tensor import Tensor
from ttnn_ccl._session.lifecycle import close_mesh_device, open_mesh_device, synchronize_device
from ttnn_ccl._transfer.conversion import from_device, from_torch, to_device
from ttnn_ccl._transfer.mappers import MeshToTensor


@dataclass(frozen=True)
class DeviceGrid:
    """A mesh shape of `y` rows and `x` columns."""

    y: int
    x: int

    @property
    def num_devices(self) -> int:
        return self.y * self.x

    def as_tuple(self) -> tuple[int, int]:
        return self.y, self.x


def open_device_mesh(
    device_grid: DeviceGrid, device_ids: Sequence[int] | None = None, **options: Any
) -> MeshDevice:
    """`open_mesh_device`. The devices take their ids from `device_ids`, row-major."""
    op = "open_device_mesh"
    if not isinstance(device_grid, DeviceGrid):
        raise ArgumentTypeError(f"{op}: device_grid is {device_grid!r}; use a DeviceGrid(y, x)")
    if not isinstance(device_ids, Iterable | None):
        raise ArgumentTypeError(f"{op}: device_ids is {device_ids!r}; use a list of integers")
    count = MeshShape(device_grid.as_tuple()).mesh_size()
    ids = tuple(range(count) if device_ids is None else Shape(device_ids)[:count])
    if len(set(ids)) < count:
        raise ArgumentError(
            f"{op}: device_ids are {list(ids)}; {device_grid} needs {count} unique ids"
        )
    mesh = open_mesh_device(device_grid.as_tuple(), **options)
    mesh._ids = ids
    return mesh


close_device_mesh = close_mesh_device


@aliased(queue_id="cq_id")
def synchronize_devices(
    devices: MeshDevice | Iterable[MeshDevice],
    cq_id: int | None = None,
    sub_device_ids: Sequence[object] = (),
) -> None:
    """`synchronize_device` of a mesh, or of each of a list of devices."""
    for device in devices if isinstance(devices, Iterable) else [devices]:
        synchronize_device(device)


class ListMeshToTensor(MeshToTensor):
    """Makes `to_torch` return a list with each device's shard, row-major."""

    def __init__(self, mesh_device: MeshDevice) -> None:
        devices = check_mesh("ListMeshToTensor", mesh_device).get_num_devices()
        super().__init__(mesh_device, [devices], [None])

    def _concatenate(self, shards: Sequence[torch.Tensor], dim: int | None) -> Any:
        return [shard.clone() for shard in shards]


@method_of(MeshDevice)
def get_device(self: MeshDevice, id_or_row: int, column: int | None = None) -> MeshDevice:
    """One device, by id or by row and column, as a mesh of its own."""
    op = "get_device"
    self._check_open(op)
    if column is not None:
        return self._spanning((self._ids[self._index_of(op, (id_or_row, column))],))
    if id_or_row not in self._ids:
        raise ArgumentError(f"{op}: no device has id {id_or_row!r}; use one of {list(self._ids)}")
    return self._spanning((id_or_row,))


@method_of(MeshDevice)
def get_devices(self: MeshDevice) -> list[MeshDevice]:
    return [get_device(self, device_id) for device_id in self._ids]


@method_of(MeshDevice)
def id(self: MeshDevice) -> int:
    """The id of the first device."""
    return self._ids[0]


@method_of(MeshDevice)
def enable_async(self: MeshDevice, enable: bool) -> None:
    """Has no effect. It gave each Tenstorrent chip a dispatch thread."""
    self._check_open("enable_async")


@method_of(Tensor)
@aliased(dtype="data_type", memory_config="mem_config")
def __init__(
    self: Tensor,
    tensor: torch.Tensor,
    data_type: DType | None = None,
    device: MeshDevice | None = None,
    layout: Layout | None = None,
    mem_config: object = None,
) -> None:
    """`from_torch` without a mapper."""
    made = from_torch(tensor, data_type, layout=layout, device=device, memory_config=mem_config)
    for slot in Tensor.__slots__:
        if slot != "__weakref__":
            setattr(self, slot, getattr(made, slot))


@method_of(Tensor)
@aliased(device="target", layout="target", memory_config="mem_config")
def to(
    self: Tensor,
    target: Layout | MeshDevice,
    mem_config: object = None,
    *,
    cq_id: int | None = None,
    sub_device_ids: Sequence[object] = (),
) -> Tensor:
    """`to_layout` or `to_device`, by the kind of `target`."""
    if isinstance(target, Layout):
        return to_layout(self, target, memory_config=mem_config)
    return to_device(self, target, mem_config)


@method_of(Tensor)
def cpu(
    self: Tensor,
    blocking: bool = True,
    *,
    cq_id: int | None = None,
    sub_device_ids: Sequence[object] = (),
) -> Tensor:
    """`from_device`, which always waits."""
    return from_device(self)


@method_of(Tensor)
def get_dtype(self: Tensor) -> DType:
    return self.dtype


@method_of(Tensor)
def get_layout(self: Tensor) -> Layout:
    return self.layout


@method_of(Tensor)
def get_legacy_shape(self: Tensor) -> Shape:
    return self.padded_shape
