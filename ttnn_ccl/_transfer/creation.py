"""Tensors made from a shape, which is that of each device's shard. By default they are bfloat16."""

import math
import numbers
from collections.abc import Sequence

import torch

from ttnn_ccl._base.block_floats import STORAGE
from ttnn_ccl._base.dtypes import DataType, DType, as_float, block_float, layout_for, to_torch_dtype
from ttnn_ccl._base.enums import Layout
from ttnn_ccl._base.errors import ArgumentError, ArgumentTypeError
from ttnn_ccl._base.memory_config import check_memory_config
from ttnn_ccl._base.shapes import MeshShape, Shape
from ttnn_ccl._mesh.device import MeshDevice, check_mesh
from ttnn_ccl._mesh.replication import BOTH_AXES, REWRITTEN, Origin
from ttnn_ccl._mesh.storage import allocate
from ttnn_ccl._mesh.tensor import Tensor, make_tensor
from ttnn_ccl._transfer.conversion import from_replica

_MAX_ELEMENTS = 2**63 - 1


def checked_sizes(op: str, shape: Sequence[int]) -> Shape:
    sizes = Shape(shape)
    if min(sizes, default=0) < 0 or math.prod(filter(None, sizes)) > _MAX_ELEMENTS:
        raise ArgumentError(
            f"{op}: the shape is {list(sizes)}; sizes must be 0 or more, with a product below 2**63"
        )
    return sizes


def _scalar(op: str, value: float, dtype: torch.dtype) -> torch.Tensor:
    if not isinstance(value, numbers.Real):
        raise ArgumentTypeError(f"{op}: fill_value is {value!r}; use a real number")
    if dtype.is_floating_point or dtype.is_complex or dtype == torch.bool:
        return torch.tensor(as_float(value), dtype=torch.float64, device="cpu").to(dtype)
    limits = torch.iinfo(dtype)
    if not limits.min <= value <= limits.max or value != int(value):
        raise ArgumentError(
            f"{op}: fill_value is {value}; {dtype} holds the integers {limits.min} to {limits.max}"
        )
    return torch.tensor(int(value), dtype=dtype, device="cpu")


def _filled(
    op: str,
    shape: Sequence[int],
    value: float,
    dtype: DType | None,
    layout: Layout | None,
    device: MeshDevice | None,
    memory_config: object,
) -> Tensor:
    dtype = DataType.BFLOAT16 if dtype is None else dtype
    shard = _scalar(op, value, to_torch_dtype(op, dtype)).expand(checked_sizes(op, shape))
    return from_replica(op, shard, dtype, layout, device, memory_config)


def full(
    shape: Sequence[int],
    fill_value: float,
    dtype: DType | None = None,
    layout: Layout | None = None,
    device: MeshDevice | None = None,
    memory_config: object = None,
) -> Tensor:
    """`fill_value` in every element on every device, or without `device` on the host."""
    return _filled("full", shape, fill_value, dtype, layout, device, memory_config)


def zeros(
    shape: Sequence[int],
    dtype: DType | None = None,
    layout: Layout | None = None,
    device: MeshDevice | None = None,
    memory_config: object = None,
) -> Tensor:
    """`full` of 0."""
    return _filled("zeros", shape, 0, dtype, layout, device, memory_config)


def ones(
    shape: Sequence[int],
    dtype: DType | None = None,
    layout: Layout | None = None,
    device: MeshDevice | None = None,
    memory_config: object = None,
) -> Tensor:
    """`full` of 1."""
    return _filled("ones", shape, 1, dtype, layout, device, memory_config)


def empty(
    shape: Sequence[int],
    dtype: DType | None = None,
    layout: Layout | None = None,
    device: MeshDevice | None = None,
    memory_config: object = None,
) -> Tensor:
    """Memory that is not initialised, for an op's output. A trace's capture may ask for it."""
    op = "empty"
    check_memory_config(op, memory_config)
    block = block_float(dtype)
    layout = layout_for(op, layout, dtype)
    stored = STORAGE if block else to_torch_dtype(op, DataType.BFLOAT16 if dtype is None else dtype)
    grid = MeshShape(1) if device is None else check_mesh(op, device).shape
    data = allocate(device, [checked_sizes(op, shape)] * grid.mesh_size(), stored)
    # Not VARYING: map_shards may yet fill it from replicas alone.
    origin = Origin(REWRITTEN * BOTH_AXES, grid)
    return make_tensor(data, device, origin, layout, memory_config, block)
