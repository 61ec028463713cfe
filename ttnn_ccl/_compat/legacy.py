"""ttnn's spellings of 2024."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from ttnn_ccl._base.errors import ArgumentError, ArgumentTypeError
from ttnn_ccl._base.shapes import MeshShape, Shape
from ttnn_ccl._base.spellings import aliased
from ttnn_ccl._mesh.device import MeshDevice, check_mesh
from ttnn_ccl._session.lifecycle import close_mesh_device, open_mesh_device, synchronize_device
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
