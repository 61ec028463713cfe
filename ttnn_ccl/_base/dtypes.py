"""Element types, and conversion between NumPy's and torch's."""

import math
import numbers
from enum import Enum
from typing import Any, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray

from ttnn_ccl._base.enums import Layout, code_of
from ttnn_ccl._base.errors import ArgumentError, ArgumentTypeError


class DataType(Enum):
    BFLOAT4_B = "bfloat4_b"
    BFLOAT8_B = "bfloat8_b"
    BFLOAT16 = "bfloat16"
    FLOAT16 = "float16"
    FLOAT32 = "float32"
    FLOAT64 = "float64"
    FLOAT8_E4M3FN = "float8_e4m3fn"
    INT8 = "int8"
    INT16 = "int16"
    INT32 = "int32"
    INT64 = "int64"
    UINT8 = "uint8"
    UINT16 = "uint16"
    UINT32 = "uint32"

    def __repr__(self) -> str:
        return str(self)


# A torch dtype that has no DataType stands for itself.
DType: TypeAlias = DataType | torch.dtype

# torch lacks these. A tensor's `_dtype` is all that tells them from the bfloat16 that stores them.
BLOCK_FLOATS = _BFLOAT8_B, _BFLOAT4_B = (DataType.BFLOAT8_B, DataType.BFLOAT4_B)

_FROM_TORCH = {getattr(torch, each.value): each for each in DataType if each not in BLOCK_FLOATS}
_TO_TORCH: dict[DataType, torch.dtype] = {ours: theirs for theirs, ours in _FROM_TORCH.items()}
_TO_TORCH |= dict.fromkeys(BLOCK_FLOATS, torch.float32)
_SAME_SIZE_INTEGERS = {1: "uint8", 2: "int16"}


def to_torch_dtype(op: str, dtype: DType) -> torch.dtype:
    """The torch dtype for `dtype`. Block floats are rounded from float32, and read back as it."""
    if isinstance(dtype, torch.dtype):
        return dtype
    if not isinstance(dtype, DataType):
        raise ArgumentTypeError(f"{op}: dtype is {dtype!r}; use a ttnn_ccl or a torch dtype")
    return _TO_TORCH[dtype]


def block_float(dtype: DType | None) -> DataType | None:
    """`dtype` if it is a block float."""
    return dtype if dtype is _BFLOAT8_B or dtype is _BFLOAT4_B else None


def layout_for(op: str, layout: Layout | None, dtype: DType | None) -> Layout:
    """`layout`, which must suit `dtype`, or by default the one that does."""
    block = block_float(dtype)
    if layout is None:
        return Layout.TILE if block else Layout.ROW_MAJOR
    if block and layout is Layout.ROW_MAJOR:
        raise ArgumentError(f"{op}: the layout is ROW_MAJOR; {block.value} needs TILE_LAYOUT")
    return Layout(code_of(op, "layout", layout, Layout))


def from_torch_dtype(dtype: torch.dtype) -> DType:
    return _FROM_TORCH.get(dtype, dtype)


def numpy_to_torch(op: str, array: NDArray[Any]) -> torch.Tensor:
    """A view of `array` where torch can take one, and else a copy."""
    plain = array.dtype.isnative and array.flags.writeable and array.flags.aligned
    if not plain or any(step < 0 or step % max(array.itemsize, 1) for step in array.strides):
        array = np.array(array, dtype=array.dtype.newbyteorder("="), order="C")
    # Types that NumPy lacks, such as ml_dtypes' bfloat16, have the names that torch gives them.
    dtype = getattr(torch, array.dtype.name, None)
    if not isinstance(dtype, torch.dtype) or dtype.itemsize != array.itemsize:
        raise ArgumentTypeError(f"{op}: an array has dtype {array.dtype}; use one that torch has")
    if not hasattr(np, array.dtype.name):
        return torch.from_numpy(array.view(_SAME_SIZE_INTEGERS[array.itemsize])).view(dtype)
    return torch.from_numpy(array)


def torch_to_numpy(op: str, tensor: torch.Tensor) -> NDArray[Any]:
    """A view of a CPU tensor. Importing ml_dtypes teaches NumPy the types that it lacks."""
    name = str(tensor.dtype).removeprefix("torch.")
    if hasattr(np, name):
        return tensor.numpy()
    try:
        dtype = np.dtype(name)
    except TypeError:
        raise ArgumentTypeError(
            f"{op}: NumPy has no {name}; import ml_dtypes, or use torch"
        ) from None
    return tensor.view(getattr(torch, _SAME_SIZE_INTEGERS[dtype.itemsize])).numpy().view(dtype)


def as_float(number: float | numbers.Real) -> float:
    """An integer too large for a float is infinite."""
    try:
        return float(number)
    except OverflowError:
        return -math.inf if number < 0 else math.inf
