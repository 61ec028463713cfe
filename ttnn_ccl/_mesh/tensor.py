"""The mesh tensor: a torch tensor on each device."""

from __future__ import annotations

import math
from typing import Any, Protocol

import torch
from numpy.typing import NDArray

# The ops import this module, so the methods look them up in the package when they are called.
import ttnn_ccl
from ttnn_ccl._base.dtypes import DType, from_torch_dtype, torch_to_numpy
from ttnn_ccl._base.enums import TILE_SIZE, Layout
from ttnn_ccl._base.errors import ArgumentError, ArgumentTypeError, full_type_name, refuse_reducer
from ttnn_ccl._base.shapes import MeshShape, Shape
from ttnn_ccl._base.shards import Shards, shapes_of
from ttnn_ccl._mesh.device import MeshDevice
from ttnn_ccl._mesh.replication import REPLICATED, Origin, axes_at_least
from ttnn_ccl._transfer.mappers import MeshToTensor


class Base(Protocol):
    """What a view belongs to."""

    def is_allocated(self) -> bool: ...
    def _live(self, op: str) -> object: ...


class Tensor:
    """A shard on each device of a mesh, or on the host. `from_torch` makes one."""

    # cpp/bindings/shortcuts.cpp reads and fills these too.
    __slots__ = (
        "__weakref__",
        "_base",
        "_data",
        "_dtype",
        "_layout",
        "_memory_config",
        "_mesh",
        "_origin",
        "_shape",
    )

    _data: Shards | None  # None once deallocated.
    _mesh: MeshDevice | None  # None on the host.
    _origin: Origin
    _layout: Layout
    _memory_config: object
    _base: Base | None
    _dtype: DType | None  # These two are filled in on first use.
    _shape: Shape | None

    def __init__(self) -> None:
        raise ArgumentTypeError("Tensor: use from_torch to make a tensor")

    @property
    def shape(self) -> Shape:
        """The shape of the first device's shard."""
        if self._shape is None:
            self._shape = Shape(shapes_of(self._checked_data("shape"), 1)[0])
        return self._shape

    @property
    def padded_shape(self) -> Shape:
        """`shape`, with the last two dims rounded up to whole tiles in TILE_LAYOUT."""
        if self._layout is Layout.ROW_MAJOR:
            return self.shape
        sizes = (1,) * (2 - self.shape.rank) + tuple(self.shape)
        return Shape(*sizes[:-2], *(-(-size // TILE_SIZE) * TILE_SIZE for size in sizes[-2:]))

    @property
    def dtype(self) -> DType:
        if self._dtype is None:
            data = self._checked_data("dtype")
            self._dtype = from_torch_dtype(data[0].dtype if isinstance(data, tuple) else data.dtype)
        return self._dtype

    @property
    def layout(self) -> Layout:
        return self._layout

    def device(self) -> MeshDevice | None:
        """The tensor's mesh, or None on the host."""
        return self._mesh

    def memory_config(self) -> object:
        """compat/_memory.py replaces this, to give ttnn's default in place of None."""
        return self._memory_config

    def volume(self) -> int:
        """The number of elements in `shape`."""
        return math.prod(self.shape)

    def element_size(self) -> int:
        """The bytes in which one element is stored."""
        return self._checked_data("element_size")[0].element_size()

    def to_torch(self, mesh_composer: MeshToTensor | None = None) -> torch.Tensor:
        return ttnn_ccl.to_torch(self, mesh_composer=mesh_composer)

    def to_list(self, mesh_composer: MeshToTensor | None = None) -> Any:
        return self.to_torch(mesh_composer).tolist()

    def to_numpy(self, mesh_composer: MeshToTensor | None = None) -> NDArray[Any]:
        """A copy. Floats that NumPy lacks come as float32, which holds them exactly."""
        values = self.to_torch(mesh_composer)
        if values.is_floating_point() and values.itemsize < 4 and values.dtype != torch.float16:
            values = values.float()
        return torch_to_numpy("to_numpy", values)

    def is_allocated(self) -> bool:
        return (
            self._data is not None
            and (self._mesh is None or self._mesh._is_open)
            and (self._base is None or self._base.is_allocated())
        )

    def deallocate(self, force: bool = True) -> None:
        """Lets go of the memory. Later uses of the tensor, and of its views, raise."""
        if self._data is not None:
            self._shape, self._dtype = self.shape, self.dtype
            self._data = None

    def __getitem__(self, key: object) -> Tensor:
        """A copy of `shard[key]` on each device."""
        from ttnn_ccl._compute.movement import index

        return index(self, key)

    # Else Python would iterate with __getitem__, which reads like a loop over the devices.
    __iter__ = None

    def __add__(self, other: Tensor | float) -> Tensor:
        return ttnn_ccl.add(self, other)

    def __sub__(self, other: Tensor | float) -> Tensor:
        return ttnn_ccl.subtract(self, other)

    def __mul__(self, other: Tensor | float) -> Tensor:
        return ttnn_ccl.multiply(self, other)

    def __truediv__(self, other: Tensor | float) -> Tensor:
        return ttnn_ccl.div(self, other)

    def __matmul__(self, other: Tensor) -> Tensor:
        return ttnn_ccl.matmul(self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __rsub__(self, other: float) -> Tensor:
        return ttnn_ccl.rsub(self, other)

    def __rtruediv__(self, other: float) -> Tensor:
        return ttnn_ccl.rdiv(self, other)

    def __rmatmul__(self, other: Tensor) -> Tensor:
        return ttnn_ccl.matmul(other, self)

    def __neg__(self) -> Tensor:
        return ttnn_ccl.multiply(self, -1)

    def __repr__(self) -> str:
        place = "host" if self._mesh is None else f"{self._mesh.shape} {self._mesh.backend}"
        state = "" if self.is_allocated() else ", deallocated"
        return f"Tensor(shape={list(self.shape)}, {self.dtype}, {self._layout}, {place}{state})"

    def _checked_data(self, op: str) -> Shards:
        data = self._data
        if data is None:
            raise ArgumentError(f"{op}: the tensor of shape {list(self.shape)} was deallocated")
        return data

    def _live(self, op: str) -> Shards:
        """The shards, unless the tensor was deallocated or its mesh closed."""
        mesh, data = self._mesh, self._data
        if mesh is not None and not mesh._is_open:
            mesh._check_open(op)
        if self._base is not None:
            self._base._live(op)
        return self._checked_data(op) if data is None else data

    def _shards(self, op: str) -> tuple[torch.Tensor, ...]:
        """A view of each shard that this process holds, row-major."""
        data = self._live(op)
        return data if isinstance(data, tuple) else data.unbind()

    def _all_shards(self, op: str) -> tuple[torch.Tensor, ...]:
        """`_shards`, with copies of those in other processes, which must all call this too."""
        shards = self._shards(op)
        return shards if self._mesh is None else self._mesh._everyones(op, shards)

    def _all_shapes(self, op: str) -> list[torch.Size]:
        """The shape of each device's shard, in whichever process it is."""
        return shapes_of(self._live(op), self._grid().mesh_size())

    def _grid(self) -> MeshShape:
        """The shape of the tensor's mesh, or on the host of the mesh that it was cut for."""
        return self._origin.shape if self._mesh is None else self._mesh._shape

    def _replication(self, op: str) -> int:
        return self._origin.read(op, self._grid())

    def _replicated_axes(self) -> int:
        """The mesh axes along which the shards are known to be replicas, as a bit mask."""
        if not self._origin.has_values():
            return 0
        return axes_at_least(REPLICATED, self._replication("")) & (1 << len(self._grid())) - 1


def make_tensor(
    data: Shards,
    mesh: MeshDevice | None,
    origin: Origin,
    layout: Layout = Layout.ROW_MAJOR,
    memory_config: object = None,
    block: DType | None = None,
) -> Tensor:
    """A Tensor that takes `data` as its own, without a copy. `block` is a block float it holds."""
    tensor = object.__new__(Tensor)
    tensor._data = data
    tensor._mesh = mesh
    tensor._origin = origin
    tensor._layout = layout if block is None else Layout.TILE
    tensor._memory_config = memory_config
    tensor._dtype = block
    tensor._base = tensor._shape = None
    return tensor


def check_tensor(op: str, tensor: object) -> Tensor:
    if not isinstance(tensor, Tensor):
        refuse_reducer(op, tensor)
        kind = full_type_name(tensor)
        raise ArgumentTypeError(f"{op}: got a {kind}; use a ttnn_ccl.Tensor, from from_torch")
    return tensor


def mesh_of(op: str, tensor: Tensor) -> MeshDevice:
    """The mesh of a tensor, which must not be on the host."""
    if tensor._mesh is None:
        raise ArgumentError(f"{op}: the tensor is on the host; move it with to_device")
    return tensor._mesh
