"""Checks on the tensors of a call, for the routes that do not reach the extension at once."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import torch

from ttnn_ccl._base.errors import ArgumentError

# One tensor of equal parts, or a list with a tensor for each rank.
Parts: TypeAlias = torch.Tensor | Sequence[torch.Tensor]


def tensors_in(nested: Any) -> Iterator[torch.Tensor]:
    if isinstance(nested, torch.Tensor):
        yield nested
    elif isinstance(nested, list | tuple):
        for item in nested:
            yield from tensors_in(item)


def gpu_of(place: torch.device) -> int | None:
    return place.index if place.type == "cuda" else None


def check_operands(op: str, inputs: Parts, outputs: Parts) -> None:
    tensors = [*tensors_in([inputs, outputs])]
    for tensor in tensors:
        if tensor.layout != torch.strided or not (tensor.is_cpu or tensor.is_cuda):
            raise ArgumentError(
                f"{op}: a tensor is {tensor.layout} on {tensor.device}; "
                "use a strided one on the CPU or a GPU"
            )
        if (tensor.dtype, tensor.device) != (tensors[0].dtype, tensors[0].device):
            raise ArgumentError(
                f"{op}: one tensor is {tensors[0].dtype} on {tensors[0].device} and one "
                f"{tensor.dtype} on {tensor.device}; all must have one dtype and device"
            )
    for tensor in tensors_in(outputs):
        dims = zip(tensor.shape, tensor.stride(), strict=True)
        if tensor.numel() and any(length > 1 and stride == 0 for length, stride in dims):
            raise ArgumentError(
                f"{op}: an output overlaps itself; give each element memory of its own"
            )
