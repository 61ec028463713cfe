"""The fabric, dispatch cores, sub-devices and semaphores of a Tenstorrent mesh.

Our programs bring their own links and semaphores, so these are checked and have no effect.
"""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import Enum

from ttnn_ccl._base.cores import CoreCoord, CoreRangeSet
from ttnn_ccl._base.enums import code_of
from ttnn_ccl._compat.hooks import method_of
from ttnn_ccl._compat.memory import BufferType
from ttnn_ccl._mesh.device import MeshDevice, check_mesh

_WORMHOLE_GRID = CoreCoord(8, 8)
_manager_ids = itertools.count(1)


class FabricConfig(Enum):
    DISABLED = 0
    FABRIC_1D = 1
    FABRIC_1D_RING = 2
    FABRIC_2D = 3
    FABRIC_2D_TORUS_X = 4
    FABRIC_2D_TORUS_Y = 5
    FABRIC_2D_TORUS_XY = 6


class DispatchCoreType(Enum):
    WORKER = 0
    ETH = 1


class DispatchCoreAxis(Enum):
    ROW = 0
    COL = 1


@dataclass(frozen=True)
class DispatchCoreConfig:
    type: DispatchCoreType | None = None
    axis: DispatchCoreAxis | None = None


@dataclass(frozen=True, init=False)
class SubDevice:
    cores: tuple[CoreRangeSet, ...]

    def __init__(self, cores: Iterable[CoreRangeSet]) -> None:
        vars(self).update(cores=tuple(cores))


@dataclass(frozen=True)
class SubDeviceId:
    id: int


@dataclass(frozen=True)
class SubDeviceManagerId:
    id: int


@dataclass(frozen=True)
class GlobalSemaphore:
    cores: CoreRangeSet
    initial_value: int
    buffer_type: BufferType


def set_fabric_config(config: FabricConfig, *tuning: object, **named_tuning: object) -> None:
    """Has no effect: every topology is always available."""
    code_of("set_fabric_config", "config", config, FabricConfig)


def create_global_semaphore(
    mesh_device: MeshDevice,
    cores: CoreRangeSet,
    initial_value: int,
    buffer_type: BufferType = BufferType.L1,
) -> GlobalSemaphore:
    """A handle that the async collectives accept, and do not need."""
    check_mesh("create_global_semaphore", mesh_device)
    return GlobalSemaphore(cores, initial_value, buffer_type)


@method_of(MeshDevice)
def compute_with_storage_grid_size(self: MeshDevice) -> CoreCoord:
    """The 8x8 cores of a Wormhole chip."""
    return _WORMHOLE_GRID


@method_of(MeshDevice)
def create_sub_device_manager(
    self: MeshDevice, sub_devices: Sequence[SubDevice], local_l1_size: int = 0
) -> SubDeviceManagerId:
    self._check_open("create_sub_device_manager")
    return SubDeviceManagerId(next(_manager_ids))


@method_of(MeshDevice)
def load_sub_device_manager(self: MeshDevice, sub_device_manager_id: SubDeviceManagerId) -> None:
    self._check_open("load_sub_device_manager")


@method_of(MeshDevice)
def clear_loaded_sub_device_manager(self: MeshDevice) -> None:
    self._check_open("clear_loaded_sub_device_manager")


@method_of(MeshDevice)
def remove_sub_device_manager(self: MeshDevice, sub_device_manager_id: SubDeviceManagerId) -> None:
    self._check_open("remove_sub_device_manager")


@method_of(MeshDevice)
def set_sub_device_stall_group(self: MeshDevice, sub_device_ids: Sequence[SubDeviceId]) -> None:
    self._check_open("set_sub_device_stall_group")


@method_of(MeshDevice)
def reset_sub_device_stall_group(self: MeshDevice) -> None:
    self._check_open("reset_sub_device_stall_group")
