"""Arithmetic and activations, element by element."""

import functools
from collections.abc import Sequence
from enum import Enum
from typing import Any, Protocol

import torch
from torch.nn import functional

from ttnn_ccl._dtypes import DType
from ttnn_ccl._enums import code_of
from ttnn_ccl._errors import ArgumentTypeError
from ttnn_ccl._tensor import Tensor
from ttnn_ccl.compute._dispatch import Kernel, aligned, dispatch


class UnaryOpType(Enum):
    """An activation that a binary op applies to its first input."""

    SILU = 0
    GELU = 1
    RELU = 2


_ACTIVATIONS: tuple[Kernel, ...] = (functional.silu, functional.gelu, functional.relu)


class _BinaryOp(Protocol):
    def __call__(
        self,
        input_tensor_a: Tensor,
        input_tensor_b: Tensor | float,
        *,
        input_tensor_a_activations: Sequence[UnaryOpType] = (),
        dtype: DType | None = None,
        memory_config: object = None,
        **tuning: Any,
    ) -> Tensor: ...


def broadcast(function: Kernel, a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """`function` of `a` and `b`, with each device's two shards broadcast against each other."""
    if a.shape != b.shape:
        a, b = aligned(a, b.ndim), aligned(b, a.ndim)
        for m, n in zip(a.shape, b.shape, strict=True):
            if m != n and m != 1 and n != 1:
                raise ValueError(f"sizes {m} and {n} do not broadcast; they must be equal, or 1")
    return function(a, b)


def _activations(op: str, names: Sequence[UnaryOpType]) -> list[Kernel]:
    argument = "input_tensor_a_activations"
    if not isinstance(names, list | tuple):
        raise ArgumentTypeError(f"{op}: {argument} is {names!r}; use a list of UnaryOpType")
    return [_ACTIVATIONS[code_of(op, f"one of {argument}", name, UnaryOpType)] for name in names]


def _binary_op(op: str, function: Kernel) -> _BinaryOp:
    def binary_op(
        input_tensor_a: Tensor,
        input_tensor_b: Tensor | float,
        *,
        input_tensor_a_activations: Sequence[UnaryOpType] = (),
        dtype: DType | None = None,
        memory_config: object = None,
        **tuning: Any,
    ) -> Tensor:
        """The second input is a number, or a tensor whose shards broadcast against the first's."""
        activations = _activations(op, input_tensor_a_activations)

        def kernel(a: torch.Tensor, b: torch.Tensor | None = None) -> torch.Tensor:
            for activation in activations:
                a = activation(a)
            return function(a, input_tensor_b) if b is None else broadcast(function, a, b)

        tensors = [input_tensor_a]
        if not isinstance(input_tensor_b, int | float):
            tensors.append(input_tensor_b)
        return dispatch(op, kernel, tensors, dtype, memory_config, tuning)

    binary_op.__name__ = binary_op.__qualname__ = op
    return binary_op


add = _binary_op("add", torch.add)
subtract = _binary_op("subtract", torch.subtract)
multiply = mul = _binary_op("multiply", torch.multiply)


def silu(
    input_tensor: Tensor, *, dtype: DType | None = None, memory_config: object = None, **tuning: Any
) -> Tensor:
    """`x * sigmoid(x)`."""
    return dispatch("silu", functional.silu, [input_tensor], dtype, memory_config, tuning)


def relu(
    input_tensor: Tensor, *, dtype: DType | None = None, memory_config: object = None, **tuning: Any
) -> Tensor:
    """`max(x, 0)`."""
    return dispatch("relu", functional.relu, [input_tensor], dtype, memory_config, tuning)


def gelu(
    input_tensor: Tensor,
    *,
    fast_and_approximate_mode: bool = False,
    dtype: DType | None = None,
    memory_config: object = None,
    **tuning: Any,
) -> Tensor:
    """The exact GELU, or with `fast_and_approximate_mode` its tanh approximation."""
    approximate = "tanh" if fast_and_approximate_mode else "none"
    kernel = functools.partial(functional.gelu, approximate=approximate)
    return dispatch("gelu", kernel, [input_tensor], dtype, memory_config, tuning)
