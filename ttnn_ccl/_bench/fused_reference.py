"""The fused all-reduce's number formats in plain torch, and its results, stage by stage."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from ttnn_ccl import ReduceType
from ttnn_ccl._bench import reference
from ttnn_ccl._bench.case import FusedCase

EPS = 1e-6
SCALE = 0.7  # Not a power of two, so that applying it rounds.
FP8_FACTOR = float(np.float32(1) / np.float32(SCALE))
FP8_MAX = 448.0
_E2M1_MIDPOINTS = (0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5.0)
# Bounds the float64 temporaries. The swizzled scales of each 128 rows are contiguous.
_ROWS_AT_ONCE = 128


class Inputs(NamedTuple):
    """Stacks: each has a leading device axis."""

    x: torch.Tensor
    residual: torch.Tensor
    weight: torch.Tensor


def tree_sum(shards: Sequence[torch.Tensor]) -> torch.Tensor:
    return reference.tree(shards, ReduceType.Sum).to(shards[0].dtype)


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


def _count_inexact(y: torch.Tensor, z: torch.Tensor, weight: torch.Tensor) -> int:
    """The elements of `y` that are further from the float64 norm of `z` than the op allows."""
    wide = z.to(torch.float64)
    factor = (wide.square().mean(-1, keepdim=True) + EPS).rsqrt()
    exact = wide.mul_(factor).mul_(weight.double()).to(z.dtype)
    return reference.count_beyond_ulps(y, exact, 4 if z.dtype == torch.float32 else 1)


def expected_outputs(
    case: FusedCase, inputs: Inputs, norms: Sequence[torch.Tensor]
) -> tuple[list[torch.Tensor], int]:
    """The bits of each output on each device, and how many elements of `norms` are inexact.

    Only the norm has any freedom. So the op's own is checked, and the rest follows from it.
    """
    inexact = 0
    pieces: list[list[dict[str, torch.Tensor]]] = [[] for _ in range(case.devices)]
    for start in range(0, case.rows, _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        total = tree_sum(inputs.x[:, rows].unbind())
        for device, own in enumerate(pieces):
            z = total + inputs.residual[device, rows] if "residual" in case.outputs else total
            piece = {"sum": total, "residual": z}
            if norms:
                y = norms[device][rows]
                inexact += _count_inexact(y, z, inputs.weight[device])
                piece |= {"norm": y, **quantize(case.outputs, y)}
            own.append(piece)
    expected = [
        torch.cat([piece.pop(name) for piece in own]) for name in case.outputs for own in pieces
    ]
    return expected, inexact
