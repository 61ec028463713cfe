"""The mesh of devices."""

from __future__ import annotations

import itertools
import os
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from ttnn_ccl import _core
from ttnn_ccl._backends import Backend, resolve_backend
from ttnn_ccl._errors import ArgumentError, ArgumentTypeError
from ttnn_ccl._replay.trace import refuse_in_capture, release_traces_of
from ttnn_ccl._shapes import MeshCoordinate, MeshShape

DEFAULT_TIMEOUT = 60.0
_DEFAULT_SHAPE = MeshShape(1, 8)
_MAX_TIMEOUT = 1e9
# These size the memory and queues of a Tenstorrent chip.
_CHIP_KEYWORDS = frozenset(
    {"l1_small_size", "trace_region_size", "num_command_queues", "dispatch_core_config"}
)


def _checked_shape(op: str, shape: Sequence[int]) -> MeshShape:
    shape = MeshShape(shape)
    if len(shape) not in (1, 2):
        raise ArgumentError(f"{op}: mesh shape {list(shape)} has {len(shape)} axes; use 1 or 2")
    if min(shape) < 1 or shape.mesh_size() > _core.MAX_DEVICES:
        raise ArgumentError(
            f"{op}: mesh shape {list(shape)} is out of range; use 1 to {_core.MAX_DEVICES} devices"
        )
    return shape


class MeshDevice:
    """A grid of devices, each with its own memory. `open_mesh_device` makes one."""

    def __init__(
        self,
        shape: MeshShape,
        places: tuple[torch.device, ...],
        concurrent: bool | None = None,
        timeout: float = DEFAULT_TIMEOUT,
        ids: Sequence[int] | None = None,
    ) -> None:
        self._places = places
        self._concurrent = concurrent
        self._timeout = timeout
        self._ids = tuple(range(shape.mesh_size()) if ids is None else ids)
        self._local = range(len(self._ids))  # The devices whose shards this process holds.
        self._parent: MeshDevice | None = None
        self._submeshes: weakref.WeakSet[MeshDevice] = weakref.WeakSet()
        self._rows: dict[tuple[int, ...], MeshDevice] = {}
        self._is_open = True
        self._has_indexed_updates = False
        self._set_shape(shape)

    def _set_shape(self, shape: MeshShape) -> None:
        gpus = [place.index for place in self._places if place.type == "cuda"]
        self._core = _core.Mesh(shape, gpus, self._concurrent, max(round(self._timeout * 1000), 1))
        self._storage = self._core  # What allocates this process's shards.
        self._direct_core: _core.Mesh | None = self._core  # None if ops must be `_relayed`.
        self._shape = shape
        self._all_axes = (1 << len(shape)) - 1

    @property
    def shape(self) -> MeshShape:
        return self._shape

    @property
    def backend(self) -> str:
        """Either "cpu" or "cuda"."""
        return self._places[0].type

    @property
    def execution(self) -> str:
        """Either "tiled" or "concurrent"."""
        return "concurrent" if self._core.is_concurrent() else "tiled"

    @property
    def is_distributed(self) -> bool:
        """Whether each device is a process."""
        return False

    def get_num_devices(self) -> int:
        return len(self._ids)

    def get_device_ids(self) -> list[int]:
        return list(self._ids)

    def get_device_id(self, coord: Sequence[int]) -> int:
        return self._ids[self._index_of("get_device_id", coord)]

    def create_submesh(
        self, shape: Sequence[int], offset: Sequence[int] | None = None
    ) -> MeshDevice:
        """The block of devices of this `shape` from `offset`. It closes with this mesh."""
        self._check_open("create_submesh")
        shape = _checked_shape("create_submesh", shape)
        start = MeshCoordinate([0] * len(shape) if offset is None else offset)
        if not len(shape) == len(start) == len(self._shape) or any(
            not 0 <= first <= limit - size
            for first, size, limit in zip(start, shape, self._shape, strict=True)
        ):
            raise ArgumentError(
                f"create_submesh: shape {list(shape)} at {list(start)} does not fit "
                f"in a {self._shape} mesh"
            )
        spans = [range(first, first + size) for first, size in zip(start, shape, strict=True)]
        indices = [self._index_of("create_submesh", at) for at in itertools.product(*spans)]
        return self._submesh(shape, indices)

    def create_submeshes(self, shape: Sequence[int]) -> list[MeshDevice]:
        """Tiles this mesh with submeshes of `shape`, row-major."""
        shape = _checked_shape("create_submeshes", shape)
        if len(shape) != len(self._shape) or any(
            limit % size for limit, size in zip(self._shape, shape, strict=True)
        ):
            raise ArgumentError(
                f"create_submeshes: shape {list(shape)} does not tile a {self._shape} mesh"
            )
        starts = [range(0, limit, size) for limit, size in zip(self._shape, shape, strict=True)]
        return [self.create_submesh(shape, offset) for offset in itertools.product(*starts)]

    def reshape(self, shape: Sequence[int]) -> None:
        """Arranges the same devices, in the same row-major order, as `shape`."""
        self._check_open("reshape")
        refuse_in_capture("reshape", self, "reshape its mesh")
        shape = _checked_shape("reshape", shape)
        if shape.mesh_size() != len(self._ids):
            raise ArgumentError(
                f"reshape: shape {list(shape)} has {shape.mesh_size()} devices; "
                f"the mesh has {len(self._ids)}"
            )
        self._core.synchronize()
        self._check_results()
        self._set_shape(shape)

    def enable_program_cache(self) -> None:
        """The cache is on from the start; this undoes `disable_and_clear_program_cache`."""
        self._core.enable_program_cache(True)

    def clear_program_cache(self) -> None:
        self._core.clear_program_cache()

    def disable_and_clear_program_cache(self) -> None:
        self._core.enable_program_cache(False)
        self._core.clear_program_cache()

    def num_program_cache_entries(self) -> int:
        return self._core.program_cache_size()

    def __repr__(self) -> str:
        state = "" if self._is_open else ", closed"
        return f"MeshDevice({self._shape}, {self.backend}, {self.execution}{state})"

    def _place_of(self, index: int) -> torch.device:
        return self._places[index if len(self._places) > 1 else 0]

    def _index_of(self, op: str, coord: Sequence[int]) -> int:
        """The row-major index of the device at `coord`."""
        coord = MeshCoordinate(coord)
        if len(coord) != len(self._shape) or any(
            not 0 <= at < size for at, size in zip(coord, self._shape, strict=True)
        ):
            raise ArgumentError(f"{op}: coordinate {list(coord)} is outside a {self._shape} mesh")
        return coord[0] if len(coord) == 1 else coord[0] * self._shape[1] + coord[1]

    def _submesh(self, shape: MeshShape, indices: Sequence[int]) -> MeshDevice:
        places = self._places if len(self._places) == 1 else tuple(map(self._place_of, indices))
        ids = [self._ids[index] for index in indices]
        concurrent = self._concurrent if len(ids) > 1 else None  # One device needs no workspace.
        submesh = MeshDevice(shape, places, concurrent, self._timeout, ids)
        submesh._parent = self
        self._submeshes.add(submesh)
        return submesh

    def _spanning(self, ids: tuple[int, ...]) -> MeshDevice:
        """This mesh, or a row of just the devices `ids`; the same object each time."""
        return self if ids == self._ids else self._row_of(ids)

    def _row_of(self, ids: tuple[int, ...]) -> MeshDevice:
        if ids not in self._rows:
            row = self._submesh(MeshShape(1, len(ids)), [self._ids.index(each) for each in ids])
            self._rows.setdefault(ids, row)
        return self._rows[ids]

    def _everyones(self, op: str, shards: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor, ...]:
        """A shard for each device, given this process's. All processes must call it together."""
        return shards

    def _relayed(self, op: str, kernel: Callable[..., Any]) -> Callable[..., Any]:
        """What stands in for a kernel of the extension where that cannot reach the devices."""
        return kernel

    def _is_ad_hoc(self) -> bool:
        """Whether `_spanning` made this mesh."""
        return self._parent is not None and self._parent._rows.get(self._ids) is self

    def _check_open(self, op: str) -> None:
        if not self._is_open:
            raise ArgumentError(f"{op}: the {self._shape} mesh is closed; open a new one")

    def _check_results(self) -> None:
        """Raises at a timeout or a bad index, which a GPU reports after the call returns."""
        if self.backend != "cuda":
            return
        for mesh in self._root()._family():
            if mesh._is_open and mesh._core.is_concurrent():
                mesh._core.synchronize()
            if mesh._is_open and mesh._has_indexed_updates:
                mesh._storage.synchronize()

    def _root(self) -> MeshDevice:
        return self if self._parent is None else self._parent._root()

    def _family(self) -> Iterator[MeshDevice]:
        yield self
        for submesh in list(self._submeshes):
            yield from submesh._family()

    def _close(self) -> None:
        self._is_open = False
        for submesh in list(self._submeshes):
            submesh._close()
        self._core.close()


def check_mesh(op: str, mesh: object) -> MeshDevice:
    """`mesh`, which must be an open MeshDevice."""
    if not isinstance(mesh, MeshDevice):
        raise ArgumentTypeError(f"{op}: the device is {mesh!r}; use one from open_mesh_device")
    mesh._check_open(op)
    return mesh


def _processes_to_span(op: str, distributed: bool | None, shape: Sequence[int] | None) -> int:
    """0 for a mesh within this process."""
    is_launched = {"RANK", "WORLD_SIZE", "MASTER_ADDR"} <= os.environ.keys()
    if distributed is None:
        distributed = is_launched and (
            shape is None
            or (_checked_shape(op, shape).mesh_size() > 1 and os.environ["WORLD_SIZE"] != "1")
        )
    if not distributed:
        return 0
    if torch.distributed.is_initialized():
        return torch.distributed.get_world_size()
    if not is_launched:
        raise ArgumentError(f"{op}: distributed=True needs torchrun, or init_process_group first")
    return int(os.environ["WORLD_SIZE"])


def open_mesh_device(
    mesh_shape: Sequence[int] | None = None,
    *,
    backend: Backend | None = None,
    execution: str | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    distributed: bool | None = None,
    **chip_options: Any,
) -> MeshDevice:
    """Opens a mesh of 1 to 256 devices, by default 1x8.

    Args:
        mesh_shape: One or two sizes.
        backend: "cpu", "cuda", "cuda:N", or a torch device for each mesh device. By default
            TTNN_CCL_BACKEND, else CUDA if it is usable, else the CPU.
        execution: "tiled" or "concurrent", which give the same bits. By default tiled, unless
            `backend` lists a GPU for each device.
        timeout: The seconds that a device waits for a peer before the call fails.
        distributed: Whether each process of the job is one device. By default it is under
            torchrun, where the shape is then 1 x processes, unless the shape has one device.
    """
    op = "open_mesh_device"
    if unknown := chip_options.keys() - _CHIP_KEYWORDS:
        raise ArgumentTypeError(f"{op}() got an unexpected keyword argument {min(unknown)!r}")
    if execution not in (None, "tiled", "concurrent"):
        raise ArgumentError(
            f"{op}: execution {execution!r} is unknown; use 'tiled' or 'concurrent'"
        )
    if not isinstance(timeout, int | float) or not 0 < timeout <= _MAX_TIMEOUT:
        raise ArgumentError(f"{op}: timeout is {timeout!r}; use a positive, finite time in seconds")
    if processes := _processes_to_span(op, distributed, mesh_shape):
        from ttnn_ccl.distributed._mesh import open_across  # Not every torch has torch.distributed.

        shape = _checked_shape(op, (1, processes) if mesh_shape is None else mesh_shape)
        if shape.mesh_size() != processes or execution == "tiled":
            raise ArgumentError(
                f"{op}: {processes} processes make a concurrent mesh of {processes} devices, not a "
                f"{shape} {execution or 'one'}; for a mesh in each process, give distributed=False"
            )
        return open_across(shape, backend, timeout)
    if mesh_shape is None:
        mesh_shape = (1, len(backend)) if isinstance(backend, list | tuple) else _DEFAULT_SHAPE
    shape = _checked_shape(op, mesh_shape)
    concurrent = None if execution is None else execution == "concurrent"
    places = resolve_backend(backend, shape.mesh_size(), execution == "tiled")
    return MeshDevice(shape, places, concurrent, timeout)


def close_mesh_device(mesh: MeshDevice) -> None:
    """Closes the mesh and its submeshes, whose tensors then raise. Closing twice does no harm."""
    if isinstance(mesh, MeshDevice) and not mesh._is_open:
        return
    release_traces_of(check_mesh("close_mesh_device", mesh))
    try:
        mesh._check_results()
    finally:
        mesh._close()
        _core.release_cached_memory()


@contextmanager
def create_mesh_device(*args: Any, **kwargs: Any) -> Iterator[MeshDevice]:
    """`open_mesh_device` for a `with` block, which closes the mesh at its end."""
    mesh = open_mesh_device(*args, **kwargs)
    try:
        yield mesh
    finally:
        close_mesh_device(mesh)


def synchronize_device(
    mesh: MeshDevice, cq_id: int | None = None, sub_device_ids: Sequence[object] = ()
) -> None:
    """Waits until the mesh has finished all its work, whatever queue or sub-devices are named."""
    check_mesh("synchronize_device", mesh)
    refuse_in_capture("synchronize_device", mesh, "wait for the devices")
    mesh._core.synchronize()
    mesh._check_results()
