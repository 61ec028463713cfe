"""Ops that look along a whole dim of a shard."""

from typing import Any

import torch
from torch.nn import functional

from ttnn_ccl._dtypes import DType
from ttnn_ccl._tensor import Tensor
from ttnn_ccl.compute._dispatch import aligned, axis_of, dispatch


def _as_row(name: str, values: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    """`values`, flattened to go with the last dim of `x`."""
    if values.shape[1:].numel() != x.shape[-1]:
        raise ValueError(f"{name} must have {x.shape[-1]} elements, as the input's last dim has")
    return aligned(values.flatten(1), x.ndim)


def rms_norm(
    input_tensor: Tensor,
    *,
    epsilon: float = 1e-12,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    dtype: DType | None = None,
    memory_config: object = None,
    **tuning: Any,
) -> Tensor:
    """`x * rsqrt(mean(x * x) + epsilon) * weight + bias` over the last dim of each shard.

    `weight` and `bias` are flattened first, so ttnn's [1, 1, W / 32, 32] is a valid shape.
    """

    def kernel(x: torch.Tensor, *affine: torch.Tensor) -> torch.Tensor:
        if x.ndim == 1:
            raise ValueError("the input must have at least one dim")
        result = functional.rms_norm(x, x.shape[-1:], eps=epsilon)
        if weight is not None:
            result *= _as_row("weight", affine[0], x)
        if bias is not None:
            result += _as_row("bias", affine[-1], x)
        return result

    tensors = [input_tensor, *[each for each in (weight, bias) if each is not None]]
    return dispatch("rms_norm", kernel, tensors, dtype, memory_config, tuning)


def softmax(
    input_tensor: Tensor,
    dim: int = -1,
    *,
    dtype: DType | None = None,
    memory_config: object = None,
    **tuning: Any,
) -> Tensor:
    """The softmax along `dim` of each shard."""

    def kernel(x: torch.Tensor) -> torch.Tensor:
        return x.softmax(axis_of("softmax", dim, x))

    return dispatch("softmax", kernel, [input_tensor], dtype, memory_config, tuning)


def argmax(
    input_tensor: Tensor,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
    memory_config: object = None,
    **tuning: Any,
) -> Tensor:
    """The first index of the maximum along `dim`, or in the flattened shard; by default uint32."""

    def kernel(x: torch.Tensor) -> torch.Tensor:
        if dim is not None:
            return x.argmax(axis_of("argmax", dim, x), keepdim)
        return aligned(aligned(x, 2).flatten(1).argmax(1), x.ndim if keepdim else 1)

    dtype = torch.uint32 if dtype is None else dtype
    return dispatch("argmax", kernel, [input_tensor], dtype, memory_config, tuning, rounds=False)
