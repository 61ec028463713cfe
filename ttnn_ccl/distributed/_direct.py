"""torch.distributed's three main calls without its wrapper and its dispatcher.

The adapter says whether it has made the call. It leaves to torch whatever needs torch: see
cpp/adapter/direct.hpp.
"""

from typing import Any

import torch
import torch.distributed as dist
from torch.compiler import is_dynamo_compiling
from torch.distributed.distributed_c10d import _world

from ttnn_ccl.distributed import _adapter

# torch 2.13 renamed these two, and warns of the old names.
torch_all_gather = getattr(dist, "all_gather_single", None) or dist.all_gather_into_tensor
torch_reduce_scatter = getattr(dist, "reduce_scatter_single", None) or dist.reduce_scatter_tensor


def all_reduce(
    tensor: torch.Tensor,
    op: Any = dist.ReduceOp.SUM,
    group: dist.ProcessGroup | None = None,
    async_op: bool = False,
) -> Any:
    """`torch.distributed.all_reduce`, for callers who count microseconds."""
    ours = None if async_op or is_dynamo_compiling() else _adapter.loaded
    if ours and ours.all_reduce(group or _world._default_pg, tensor, op):
        return None
    return dist.all_reduce(tensor, op, group, async_op)


def all_gather_into_tensor(
    output_tensor: torch.Tensor,
    input_tensor: torch.Tensor,
    group: dist.ProcessGroup | None = None,
    async_op: bool = False,
) -> Any:
    """`torch.distributed.all_gather_into_tensor`, for callers who count microseconds."""
    ours = None if async_op or is_dynamo_compiling() else _adapter.loaded
    if ours and ours.all_gather(group or _world._default_pg, output_tensor, input_tensor):
        return None
    return torch_all_gather(output_tensor, input_tensor, group, async_op)


def reduce_scatter_tensor(
    output: torch.Tensor,
    input: torch.Tensor,
    op: Any = dist.ReduceOp.SUM,
    group: dist.ProcessGroup | None = None,
    async_op: bool = False,
) -> Any:
    """`torch.distributed.reduce_scatter_tensor`, for callers who count microseconds."""
    ours = None if async_op or is_dynamo_compiling() else _adapter.loaded
    if ours and ours.reduce_scatter(group or _world._default_pg, output, input, op):
        return None
    return torch_reduce_scatter(output, input, op, group, async_op)
