"""The methods with which ttnn programs a Tenstorrent chip. They are checked, and have no effect."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ttnn_ccl._base.cores import CoreCoord, CoreRangeSet
from ttnn_ccl._mesh.device_set import DeviceSet

_WORMHOLE_GRID = CoreCoord(8, 8)
_manager_ids = itertools.count(1)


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


class ChipControls(DeviceSet):
    """A base of `MeshDevice`."""

    def enable_async(self, enable: bool) -> None:
        """Has no effect. It gave each Tenstorrent chip a dispatch thread."""
        self._check_open("enable_async")

    def compute_with_storage_grid_size(self) -> CoreCoord:
        """The 8x8 cores of a Wormhole chip."""
        return _WORMHOLE_GRID

    def create_sub_device_manager(
        self, sub_devices: Sequence[SubDevice], local_l1_size: int = 0
    ) -> SubDeviceManagerId:
        self._check_open("create_sub_device_manager")
        return SubDeviceManagerId(next(_manager_ids))

    def load_sub_device_manager(self, sub_device_manager_id: SubDeviceManagerId) -> None:
        self._check_open("load_sub_device_manager")

    def clear_loaded_sub_device_manager(self) -> None:
        self._check_open("clear_loaded_sub_device_manager")

    def remove_sub_device_manager(self, sub_device_manager_id: SubDeviceManagerId) -> None:
        self._check_open("remove_sub_device_manager")

    def set_sub_device_stall_group(self, sub_device_ids: Sequence[SubDeviceId]) -> None:
        self._check_open("set_sub_device_stall_group")

    def reset_sub_device_stall_group(self) -> None:
        self._check_open("reset_sub_device_stall_group")
