"""Inputs, and the bits that the numeric contract demands for them, in plain torch."""

import math
from collections.abc import Callable, Sequence

import torch

from ttnn_ccl import ReduceType, Topology
from ttnn_ccl._bench.case import Case

COMBINE: dict[ReduceType, Callable[..., torch.Tensor]] = {
    ReduceType.Sum: torch.add,
    ReduceType.Mean: torch.add,
    ReduceType.Max: torch.maximum,
    ReduceType.Min: torch.minimum,
    ReduceType.Prod: torch.mul,
}
_BITS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
# A ring or a line reduces in the order of its path. Sums and products of these are exact in any.
_EXACT = (-2.0, -1.0, -0.5, 0.5, 1.0, 2.0)
_SHIFT = 1009  # A prime, so that no tile or vector width lines two devices' inputs up.


def _random_values(case: Case, length: int, place: torch.device) -> torch.Tensor:
    """Never zero, nor are their products: integers are odd, and floats are near 1 or -1."""
    generator = torch.Generator(place).manual_seed(case.count)
    if not case.dtype.is_floating_point:
        values = torch.empty(length, dtype=case.dtype, device=place)
        return values.random_(0, 128, generator=generator).bitwise_or_(1)
    if case.reduces and case.topology is not Topology.Direct:
        picks = torch.empty(length, dtype=torch.int32, device=place)
        picks.random_(0, len(_EXACT), generator=generator)
        return torch.tensor(_EXACT, dtype=case.dtype, device=place).index_select(0, picks)
    draws = torch.empty(length, dtype=torch.promote_types(case.dtype, torch.float32), device=place)
    draws.uniform_(-1, 1, generator=generator)
    return draws.abs().add_(0.5).copysign_(draws).to(case.dtype)


def make_inputs(case: Case, place: torch.device) -> list[torch.Tensor]:
    """Shifted windows on one random sequence, which is quicker to draw than one for each device."""
    count = math.prod(case.input_shape)
    starts = range(0, _SHIFT * case.devices, _SHIFT)
    values = _random_values(case, starts[-1] + count, place)
    return [values[start : start + count].view(case.input_shape) for start in starts]


def tree(shards: Sequence[torch.Tensor], math_op: ReduceType) -> torch.Tensor:
    """Adjacent pairs, level by level, with narrow floats in float32."""
    if len(shards) == 1:
        dtype = shards[0].dtype
        return shards[0].float() if dtype.is_floating_point and dtype.itemsize < 4 else shards[0]
    half = 1 << ((len(shards) - 1).bit_length() - 1)  # The largest power of two below the count.
    return COMBINE[math_op](tree(shards[:half], math_op), tree(shards[half:], math_op))


def expected_outputs(case: Case, inputs: Sequence[torch.Tensor]) -> Sequence[torch.Tensor]:
    if not case.reduces:
        return [torch.cat(list(inputs), -1)] * case.devices
    total = tree(inputs, case.math_op)
    if case.math_op is ReduceType.Mean:
        # Given a Python number, CUDA would multiply by its reciprocal.
        total = total / total.new_full((1,), case.devices)
    total = total.to(case.dtype)
    return [total] * case.devices if case.op == "all_reduce" else total.chunk(case.devices, -1)


def poison(outputs: Sequence[torch.Tensor]) -> None:
    """Spoils right results, so that an element which the next call skips is found."""
    for output in outputs:
        output.view(_BITS[output.itemsize]).bitwise_not_()


def count_wrong(outputs: Sequence[torch.Tensor], expected: Sequence[torch.Tensor]) -> int:
    """The elements, on all devices, whose bits differ."""
    wrong = 0
    for output, right in zip(outputs, expected, strict=True):
        if (output.shape, output.dtype) != (right.shape, right.dtype):
            wrong += right.numel()
        else:
            bits = _BITS[right.itemsize]
            wrong += int(torch.count_nonzero(output.view(bits) != right.view(bits)))
    return wrong


def count_beyond_ulps(output: torch.Tensor, right: torch.Tensor, ulps: int) -> int:
    """Floats of one sign are as many units in the last place apart as their bits are."""
    bits = _BITS[right.itemsize]
    distance = output.view(bits).long().sub_(right.view(bits)).abs_()
    return int(torch.count_nonzero(distance > ulps))
