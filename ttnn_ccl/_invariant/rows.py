"""Invariant ops along the last dim."""

import math
from collections.abc import Sequence

import torch

from ttnn_ccl._base.dtypes import DataType
from ttnn_ccl._compute.dispatch import dispatch
from ttnn_ccl._invariant.kernels import Call, check_input, check_rows, kernel_from, kernels_of
from ttnn_ccl._mesh.entry import operation
from ttnn_ccl._mesh.tensor import Tensor, check_tensor, mesh_of

_WIDEST_NORM = 1 << 17  # A GPU holds the row in registers.
_WIDEST_LOGITS = 1 << 22  # A GPU adds the row up in fixed point, in 64 bits.


def check_norm(weight: torch.Tensor, width: int, epsilon: float) -> None:
    """For a kernel, as `check_rows` is."""
    if not 0 <= epsilon < math.inf:
        raise ValueError(f"epsilon is {epsilon!r}, and must be finite and not negative")
    check_rows(weight)
    if weight.shape[1:] != (width,):
        raise ValueError(f"a norm's weight must have one dim of {width} elements")
    if width > _WIDEST_NORM:
        raise ValueError(f"a norm may have at most {_WIDEST_NORM} elements")


@operation
def rms_norm(input_tensor: Tensor, weight: Tensor, *, epsilon: float = 1e-12) -> Tensor:
    """`x * rsqrt(mean(x * x) + epsilon) * weight`, computed in float32 and rounded once."""
    op = "invariant.rms_norm"
    run = kernels_of(mesh_of(op, check_input(op, input_tensor))).rms_norm

    def call_for(x: torch.Tensor, factors: torch.Tensor) -> Call:
        check_rows(x)
        check_norm(factors, x.shape[-1], epsilon)
        return Call(run, (x, factors, float(epsilon)), x.shape, x.dtype)

    tensors = [input_tensor, weight]
    return dispatch(op, kernel_from(call_for), tensors, None, None, {}, promotion=None)


def _check_logits(x: torch.Tensor) -> None:
    check_rows(x)
    if x.shape[-1] > _WIDEST_LOGITS:
        raise ValueError(f"the last dim may have at most {_WIDEST_LOGITS} elements")


@operation
def log_softmax(input_tensor: Tensor) -> Tensor:
    """The logarithm of the softmax, in float32."""
    op = "invariant.log_softmax"
    run = kernels_of(mesh_of(op, check_tensor(op, input_tensor))).log_softmax

    def call_for(x: torch.Tensor) -> Call:
        _check_logits(x)
        return Call(run, (x,), x.shape, torch.float32)

    kernel = kernel_from(call_for)
    return dispatch(op, kernel, [input_tensor], DataType.FLOAT32, None, {}, promotion=None)


@operation
def argmax(input_tensor: Tensor) -> Tensor:
    """For each row one int64, the first index of its largest element.

    That is -1 if the largest is not finite, or if the row has a NaN.
    """
    op = "invariant.argmax"
    run = kernels_of(mesh_of(op, check_tensor(op, input_tensor))).argmax

    def call_for(x: torch.Tensor) -> Call:
        _check_logits(x)
        if not x.shape[-1]:
            raise ValueError("the last dim must have some elements")
        return Call(run, (x,), (*x.shape[:-1], 1), torch.int64)

    def dims(index: int, dim: int, shape: Sequence[int], result: Sequence[int]) -> int | None:
        return dim if dim < len(shape) - 1 else None

    kernel = kernel_from(call_for)
    return dispatch(op, kernel, [input_tensor], torch.int64, None, {}, dims=dims, promotion=None)
