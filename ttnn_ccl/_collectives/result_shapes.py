"""The shapes of the collectives' results, for tracing, where the extension cannot be asked.

Sizes may be symbolic. Only what a shape depends on is checked here; the real call checks the rest.
"""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import torch

from ttnn_ccl._base.enums import AllReduceFusionOp
from ttnn_ccl._base.errors import ArgumentError
from ttnn_ccl._base.shapes import check_dim, chunk_size
from ttnn_ccl._collectives.quantization import NVFP4_BLOCK, scale_grid

Sizes: TypeAlias = list[Any]  # Of int or torch.SymInt.


def plain(op: str, shapes: list[Sizes], groups: list[range], dim: int | None) -> list[Sizes]:
    """Each device's result of a gather or a reduce_scatter on `dim`, or else of an all-reduce."""
    if dim is None:
        _check_agree(op, shapes, groups)
        return shapes
    axis, scatters = _axis_of(op, dim, shapes), op == "reduce_scatter"
    _check_agree(op, shapes, groups, None if scatters else axis)
    results = [list(shape) for shape in shapes]
    for device, (result, group) in enumerate(zip(results, groups, strict=True)):
        if scatters:
            result[axis] = chunk_size(result[axis], len(group), group.index(device))
        else:
            result[axis] = sum(shapes[member][axis] for member in group)
    return results


def fused(
    op: str, shape: Sizes, dtype: torch.dtype, fusion_op: AllReduceFusionOp, swizzled: bool
) -> list[tuple[Sizes, torch.dtype]]:
    """One device's outputs, in order."""
    if not shape:
        raise ArgumentError(f"{op}: the input is a scalar; give it the shape [..., H]")
    words = fusion_op.name.split("_")
    outputs = [(shape, dtype)] if "QUANT" not in words or "OUT" in words else []
    if "FP8" in words:
        outputs.append((shape, torch.float8_e4m3fn))
    if "NVFP4" in words:
        *leading, width = shape
        torch._check_with(
            ArgumentError,
            width % NVFP4_BLOCK == 0,
            lambda: f"{op}: H is {width} in shape {shape}; NVFP4 needs a multiple of {NVFP4_BLOCK}",
        )
        rows, blocks = scale_grid(math.prod(leading), width // NVFP4_BLOCK, swizzled)
        outputs += [([*leading, width // 2], torch.uint8), ([rows * blocks], torch.uint8)]
    if "RESIDUAL" in words:
        outputs.append((shape, dtype))
    return outputs


def _axis_of(op: str, dim: int, shapes: Sequence[Sizes]) -> int:
    for shape in shapes:
        if len(shape) != len(shapes[0]):
            raise ArgumentError(
                f"{op}: shards have shapes {shapes[0]} and {shape}; "
                "all must have the same number of dims"
            )
    return check_dim(op, dim, shapes[0])


def _check_agree(
    op: str, shapes: Sequence[Sizes], groups: list[range], except_axis: int | None = None
) -> None:
    """With symbolic sizes, this also teaches the compiler which of them are equal."""
    rule = "must be equal" if except_axis is None else f"may differ only on dim {except_axis}"
    for device, (shape, group) in enumerate(zip(shapes, groups, strict=True)):
        first = shapes[group[0]]
        message = (
            f"{op}: device {device} has shape {shape} but device {group[0]} has {first}; "
            f"a group's shapes {rule}"
        )
        if len(shape) != len(first):
            raise ArgumentError(message)
        for axis, (size, expected) in enumerate(zip(shape, first, strict=True)):
            if axis != except_axis:
                torch._check_with(ArgumentError, size == expected, message.__str__)
