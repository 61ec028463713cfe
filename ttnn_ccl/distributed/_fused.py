"""The fused all-reduce on one tensor in each process, and its torch operator."""

import numbers
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch.compiler import is_compiling

from ttnn_ccl._base.enums import AllReduceFusionOp, AllReduceStrategy
from ttnn_ccl._base.errors import ArgumentError, ArgumentTypeError
from ttnn_ccl._base.shapes import MeshShape
from ttnn_ccl._collectives import fused, result_shapes
from ttnn_ccl._collectives.compiling import name_of
from ttnn_ccl._collectives.gradients import refuse_gradients
from ttnn_ccl._collectives.operands import SeparateResults
from ttnn_ccl._collectives.torch_ops import LIBRARY, TAGS, member_of
from ttnn_ccl.distributed._backend import NAME, resolve
from ttnn_ccl.distributed._group import Group
from ttnn_ccl.distributed._mesh import ProcessMesh

_OP = "all_reduce_fused"


def all_reduce_fused(
    tensor: torch.Tensor,
    fusion_op: AllReduceFusionOp,
    *,
    residual: torch.Tensor | None = None,
    norm_weight: torch.Tensor | None = None,
    eps: float = 1e-6,
    bias: torch.Tensor | None = None,
    scale: torch.Tensor | float | None = None,
    scale_layout: str = "swizzled",
    strategy: AllReduceStrategy = AllReduceStrategy.AUTO,
    group: dist.ProcessGroup | None = None,
) -> tuple[torch.Tensor, ...]:
    """`ttnn_ccl.all_reduce_fused` over the ranks of `group`, which each give their own tensors."""
    if is_compiling():
        is_number = isinstance(scale, float | numbers.Real)
        return tuple(
            torch.ops.ttnn_ccl.distributed_all_reduce_fused(
                tensor,
                name_of(_OP, "fusion_op", fusion_op, AllReduceFusionOp),
                residual,
                norm_weight,
                eps,
                bias,
                scale if is_number else None,
                None if is_number else scale,
                scale_layout,
                name_of(_OP, "strategy", strategy, AllReduceStrategy),
                "" if group is None else group.group_name,
            )
        )
    options = {"norm_weight": norm_weight, "eps": eps, "bias": bias, "scale": scale}
    return _run(
        group, tensor, fusion_op, residual, scale_layout=scale_layout, strategy=strategy, **options
    )


def _run(
    given: dist.ProcessGroup | str | None,
    tensor: torch.Tensor,
    fusion_op: AllReduceFusionOp,
    residual: torch.Tensor | None,
    **options: Any,
) -> tuple[torch.Tensor, ...]:
    group = resolve(_OP, given)
    if not isinstance(group, Group):
        raise ArgumentError(f"{_OP}: the group's backend is {group.name()}; use one of {NAME!r}")
    if not isinstance(tensor, torch.Tensor):
        group.calls.drain()
        group.transport.skip_call()
        raise ArgumentTypeError(f"{_OP}: tensor is a {type(tensor).__name__}; use a torch tensor")
    if tensor.device not in group.meshes:
        group.meshes[tensor.device] = ProcessMesh(
            MeshShape(group.size()), tensor.device, group, owns_group=False
        )
    group.calls.drain()
    outputs = fused.all_reduce_fused(
        SeparateResults([tensor]),
        fusion_op,
        residual=None if residual is None else [residual],
        mesh_device=group.meshes[tensor.device],
        **options,
    )
    return tuple(own for (own,) in outputs)


def _operator(
    is_fake: bool,
    tensor: torch.Tensor,
    fusion_op: str,
    residual: torch.Tensor | None = None,
    norm_weight: torch.Tensor | None = None,
    eps: float = 1e-6,
    bias: torch.Tensor | None = None,
    scale: float | None = None,
    tensor_scale: torch.Tensor | None = None,
    scale_layout: str = "swizzled",
    strategy: str = "AUTO",
    group_name: str = "",
) -> list[torch.Tensor]:
    operands = {"residual": residual, "norm_weight": norm_weight, "bias": bias}
    refuse_gradients(_OP, tensor=tensor, scale=tensor_scale, **operands)
    pattern = member_of(_OP, "fusion_op", fusion_op, AllReduceFusionOp)
    if is_fake:
        swizzled = fused.is_swizzled(_OP, scale_layout)
        results = result_shapes.fused(_OP, list(tensor.shape), tensor.dtype, pattern, swizzled)
        return [tensor.new_empty(shape, dtype=dtype) for shape, dtype in results]
    return list(
        _run(
            group_name, tensor, pattern, residual, norm_weight=norm_weight, eps=eps, bias=bias,
            scale=scale if tensor_scale is None else tensor_scale, scale_layout=scale_layout,
            strategy=member_of(_OP, "strategy", strategy, AllReduceStrategy),
        )
    )  # fmt: skip


_NAME = "distributed_all_reduce_fused"
LIBRARY.define(
    f"{_NAME}(Tensor tensor, str fusion_op, Tensor? residual=None, Tensor? norm_weight=None, "
    "float eps=1e-06, Tensor? bias=None, float? scale=None, Tensor? tensor_scale=None, "
    "str scale_layout='swizzled', str strategy='AUTO', str group_name='') -> Tensor[]",
    tags=TAGS,
)
LIBRARY.impl(_NAME, partial(_operator, False), "CompositeExplicitAutograd")
LIBRARY.impl(_NAME, torch.library.fallthrough_kernel, "Autograd")
torch.library.register_fake(f"ttnn_ccl::{_NAME}", partial(_operator, True), lib=LIBRARY)
