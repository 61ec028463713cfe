"""Collectives on block floats, by way of the kernels for plain ones."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import torch

from ttnn_ccl._base import _core
from ttnn_ccl._base.block_floats import BLOCK, empty_like, quantize
from ttnn_ccl._base.dtypes import DataType
from ttnn_ccl._base.shards import Shards, mapped, shapes_of

Kernel: TypeAlias = Callable[..., Shards]

_REDUCTIONS = ("all_reduce", "reduce_scatter")
_GATHERS = ("all_gather", "line_all_gather")
_OF_WHOLE_SHARDS = ("all_broadcast", "broadcast", "point_to_point")


def for_block_floats(op: str, kernel: Kernel, dtype: DataType) -> Kernel:
    """`kernel`, made to take and to give values of `dtype`."""
    if op in _OF_WHOLE_SHARDS:
        return kernel
    if op in _REDUCTIONS:
        return partial(_reduce, kernel, dtype)
    return partial(_move, op, kernel, dtype)


def _reduce(
    kernel: Kernel,
    dtype: DataType,
    mesh: _core.Mesh,
    shards: Shards,
    results: int,
    output: Shards | None,
    *options: Any,
) -> Shards:
    """Reduces in float32, since a result in bfloat16 would be rounded twice."""
    wide = mapped(torch.Tensor.float, shards)
    # A float32 buffer like `output`, so that the kernel checks its shapes.
    totals = None if output is None else empty_like(output, torch.float32)
    return quantize(kernel(mesh, wide, results, totals, *options), dtype, output)


def _move(
    op: str, kernel: Kernel, dtype: DataType, mesh: _core.Mesh, shards: Shards, *options: Any
) -> Shards:
    moved = kernel(mesh, shards, *options)
    before = _widths(shards)
    if len(shards) == 1:  # Other processes may have other widths.
        keeps_blocks = False
    elif op in _GATHERS:
        keeps_blocks = before == _widths(moved) or all(width % BLOCK == 0 for width in before)
    else:  # Rows may be cut into a part for each device of a group, whose size divides the mesh's.
        keeps_blocks = all(width % (BLOCK * len(shards)) == 0 for width in before)
    if not keeps_blocks:
        quantize(moved, dtype, moved)
    return moved


def _widths(shards: Shards) -> list[int]:
    """The length of each device's rows."""
    return [shape[-1] if shape else 1 for shape in shapes_of(shards, len(shards))]
