"""Random inputs, the bits that the numeric contract demands, and their checks, in plain torch."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch

from ttnn_ccl import ReduceType

COMBINE: dict[ReduceType, Callable[..., torch.Tensor]] = {
    ReduceType.Sum: torch.add,
    ReduceType.Mean: torch.add,
    ReduceType.Max: torch.maximum,
    ReduceType.Min: torch.minimum,
    ReduceType.Prod: torch.mul,
}
_BITS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_EXACT = (-2.0, -1.0, -0.5, 0.5, 1.0, 2.0)  # Their sums and products are exact in any order.

# Of the fused all-reduce.
EPS = 1e-6
SCALE = 0.7  # Not a power of two, so that applying it rounds.
FP8_FACTOR = float(np.float32(1) / np.float32(SCALE))
FP8_MAX = 448.0
_E2M1_MIDPOINTS = (0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5.0)


def random_values(
    length: int, dtype: torch.dtype, place: torch.device, seed: int, exact: bool
) -> torch.Tensor:
    """Never zero, nor are their products: integers are odd, and floats are near 1 or -1."""
    generator = torch.Generator(place).manual_seed(seed)
    empty = partial(torch.empty, length, device=place)
    if not dtype.is_floating_point:
        return empty(dtype=dtype).random_(0, 128, generator=generator).bitwise_or_(1)
    if exact:
        picks = empty(dtype=torch.int32).random_(0, len(_EXACT), generator=generator)
        return torch.tensor(_EXACT, dtype=dtype, device=place).index_select(0, picks)
    draws = empty(dtype=torch.promote_types(dtype, torch.float32))
    draws.uniform_(-1, 1, generator=generator)
    return draws.abs().add_(0.5).copysign_(draws).to(dtype)


def tree(shards: Sequence[torch.Tensor], math_op: ReduceType) -> torch.Tensor:
    """Adjacent pairs, level by level, with narrow floats in float32."""
    if len(shards) == 1:
        dtype = shards[0].dtype
        return shards[0].float() if dtype.is_floating_point and dtype.itemsize < 4 else shards[0]
    half = 1 << ((len(shards) - 1).bit_length() - 1)  # The largest power of two below the count.
    return COMBINE[math_op](tree(shards[:half], math_op), tree(shards[half:], math_op))


def tree_sum(shards: Sequence[torch.Tensor]) -> torch.Tensor:
    return tree(shards, ReduceType.Sum).to(shards[0].dtype)


def _e4m3(values: torch.Tensor) -> torch.Tensor:
    return values.clamp(-FP8_MAX, FP8_MAX).to(torch.float8_e4m3fn)  # torch does not saturate.


def _e2m1(values: torch.Tensor) -> torch.Tensor:
    magnitudes = values.abs()
    codes = values.signbit().to(torch.uint8) * 8
    for below, midpoint in enumerate(_E2M1_MIDPOINTS):  # A tie goes to the even code.
        codes = codes + (magnitudes >= midpoint if below % 2 else magnitudes > midpoint)
    return codes


def _swizzle(scales: torch.Tensor) -> torch.Tensor:
    rows, blocks = scales.shape[-2:]
    padded = torch.nn.functional.pad(scales, (0, -blocks % 4, 0, -rows % 128))
    tiles: torch.Tensor = padded.unflatten(-1, (-1, 4)).unflatten(-3, (-1, 4, 32))
    return tiles.transpose(-4, -2).flatten(-5)


def quantize(outputs: Sequence[str], y: torch.Tensor) -> dict[str, torch.Tensor]:
    """Those of `outputs` that are encoded from the norm `y`, which is [..., rows, hidden]."""
    if "fp8" in outputs:
        return {"fp8": _e4m3(y.float() * FP8_FACTOR)}
    if "fp4" not in outputs:
        return {}
    blocks = y.float().unflatten(-1, (-1, 16))
    scales = _e4m3(blocks.abs().amax(-1) * (1 / 6) * SCALE)
    stored = scales.float()
    # Given a Python number, torch would multiply it by the reciprocal.
    factors = torch.where(stored == 0, 0, torch.full_like(stored, SCALE) / stored)
    codes = _e2m1(blocks * factors.unsqueeze(-1)).flatten(-2)
    packed = codes[..., 0::2] + codes[..., 1::2] * 16
    return {"fp4": packed, "scales": _swizzle(scales.view(torch.uint8))}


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


def count_inexact(y: torch.Tensor, z: torch.Tensor, weight: torch.Tensor) -> int:
    """The elements of `y` that are further from the float64 norm of `z` than the op allows."""
    wide = z.to(torch.float64)
    factor = (wide.square().mean(-1, keepdim=True) + EPS).rsqrt()
    exact = wide.mul_(factor).mul_(weight.double()).to(z.dtype)
    # Floats of one sign are as many units in the last place apart as their bits are.
    ulps = y.view(_BITS[z.itemsize]).long().sub_(exact.view(_BITS[z.itemsize])).abs_()
    return int(torch.count_nonzero(ulps > (4 if z.dtype == torch.float32 else 1)))
