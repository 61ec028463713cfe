"""Copies of a tensor with the same values, and another layout, memory config or place."""

from typing import Any

import torch

from ttnn_ccl._dtypes import DataType, DType, block_float
from ttnn_ccl._enums import Layout, code_of
from ttnn_ccl._errors import ArgumentError
from ttnn_ccl._tensor import Tensor, check_tensor
from ttnn_ccl.compute._dispatch import dispatch
from ttnn_ccl.compute._map import map_shards
from ttnn_ccl.compute._movement import copy_of


def clone(
    input_tensor: Tensor,
    memory_config: object = None,
    dtype: DType | None = None,
    **tuning: Any,
) -> Tensor:
    """A copy."""
    return copy_of("clone", lambda x: x, input_tensor, dtype, memory_config, tuning)


def to_memory_config(
    tensor: Tensor, memory_config: object, dtype: DType | None = None, **tuning: Any
) -> Tensor:
    """A copy that carries `memory_config`. Callers free the input next, so it is never an alias."""
    return copy_of("to_memory_config", lambda x: x, tensor, dtype, memory_config, tuning)


def to_layout(
    tensor: Tensor,
    layout: Layout,
    dtype: DType | None = None,
    memory_config: object = None,
    **tuning: Any,
) -> Tensor:
    """A copy in `layout`.

    Block floats exist only as tiles, so in rows they become bfloat16, which holds them exactly.
    """
    op = "to_layout"
    code_of(op, "layout", layout, Layout)
    if layout is Layout.ROW_MAJOR:
        if block := block_float(dtype):
            raise ArgumentError(f"{op}: the layout is ROW_MAJOR; {block.value} needs TILE_LAYOUT")
        if dtype is None and block_float(check_tensor(op, tensor).dtype):
            dtype = DataType.BFLOAT16
    result = copy_of(op, lambda x: x, tensor, dtype, memory_config, tuning)
    result._layout = layout
    return result


def copy(input_a: Tensor, input_b: Tensor) -> Tensor:
    """Writes `input_a` into `input_b`, in the dtype of `input_b`, and returns that."""
    op = "copy"

    def kernel(source: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        if source.shape != target.shape:
            raise ValueError("they must have the same shape")
        return source.clone()

    # Every shard is checked and converted before any is written.
    dtype = check_tensor(op, input_b).dtype
    staged = dispatch(op, kernel, [input_a, input_b], dtype, None, {}, rounds=False)
    replicated = input_a._replicated_axes()
    map_shards(_write, input_b, staged, batched=True)
    input_b._mark_written(replicated)
    return input_b


def _write(target: torch.Tensor, source: torch.Tensor) -> None:
    with torch.inference_mode():  # The only mode in which tensors of any mode may be written.
        target.copy_(source)
