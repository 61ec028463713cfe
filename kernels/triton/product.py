"""A product in which each output has one accumulator, which runs over the inputs in order.

A tensor core takes 16 inputs at a time whatever the tile, so any tile gives the same bits.
"""

import functools
import math
from typing import NamedTuple

import torch
import triton
import triton.language as tl

from .launch import allow_next_kernel, await_previous_kernel, block_for, options_for, pitch_of
from .rows import inverse_rms, place_of, rms_norm

_WIDEST_FUSED_NORM = 8192  # Each block then holds the row in registers.


class _Tile(NamedTuple):
    rows: int
    outputs: int
    inputs: int
    warps: int
    stages: int


@triton.jit
def _activated(x: tl.tensor, ACTIVATION: tl.constexpr) -> tl.tensor:
    if ACTIVATION == 1:  # silu
        x = x * tl.sigmoid(x)
    elif ACTIVATION == 2:  # relu
        x = tl.where(x < 0, 0.0, x)
    elif ACTIVATION == 3:  # gelu
        x = x * (0.5 + 0.5 * tl.erf(x * 0.7071067812))
    elif ACTIVATION == 4:  # gelu_approx
        x = x * tl.sigmoid(1.5957691216 * (x + 0.044715 * x * x * x))
    return x


@triton.jit
def _weights(weight: tl.tensor, start: int, INPUTS: tl.constexpr, BK: tl.constexpr) -> tl.tensor:
    k = start + tl.arange(0, BK)[:, None]
    return tl.load(weight + k, True if INPUTS % BK == 0 else k < INPUTS, 0.0)


@triton.jit
def _inputs(
    x: tl.tensor, pitch: int, is_row: tl.tensor, start: int,
    PART: tl.constexpr, INPUTS: tl.constexpr, BK: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    k = start + tl.arange(0, BK)[None, :]
    is_there = is_row if INPUTS % BK == 0 else is_row & (k < INPUTS)
    return tl.load(x + place_of(k, pitch, PART, INPUTS), is_there, 0.0)


@triton.jit
def _sums(
    sums: tl.tensor, x: tl.tensor, pitch: int, is_row: tl.tensor, weight: tl.tensor,
    PART: tl.constexpr, INPUTS: tl.constexpr, DTYPE: tl.constexpr, BK: tl.constexpr,
    OVERLAPS: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    await_previous_kernel(OVERLAPS)
    for start in range(0, INPUTS, BK):
        a = _inputs(x, pitch, is_row, start, PART, INPUTS, BK)
        b = _weights(weight, start, INPUTS, BK)
        sums = tl.dot(a.to(DTYPE), b.to(DTYPE), sums, input_precision="ieee")
    return sums


@triton.jit
def _normed_inputs(
    x: tl.tensor, pitch: int, norm_weight: tl.tensor, inverse: tl.tensor, start: int,
    PART: tl.constexpr, INPUTS: tl.constexpr, BK: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    a = _inputs(x, pitch, True, start, PART, INPUTS, BK)
    if norm_weight is not None:
        factors = _inputs(norm_weight, 0, True, start, INPUTS, INPUTS, BK).to(tl.float32)
        a = (a.to(tl.float32) * inverse * factors).to(a.dtype)
    return a


@triton.jit
def _sums_of_one_row(
    sums: tl.tensor, x: tl.tensor, pitch: int, norm_weight: tl.tensor, epsilon: float,
    weight: tl.tensor, PART: tl.constexpr, INPUTS: tl.constexpr, DTYPE: tl.constexpr,
    BK: tl.constexpr, OVERLAPS: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """`_sums`, with the first weights on their way while the previous kernel still runs.

    Triton starts a loop's first loads ahead of the loop, so the wait is inside. It does that only
    for the operands of a dot in the same turn, so the inputs are loaded a turn early.
    """
    a, inverse, zero = tl.zeros((1, BK), x.dtype.element_ty), tl.zeros((1, 1), tl.float32), 0
    steps: tl.constexpr = triton.cdiv(INPUTS, BK)
    for step in range(steps):
        b = _weights(weight, step * BK, INPUTS, BK)
        if step == 0:
            zero = await_previous_kernel(OVERLAPS)
            if norm_weight is not None:
                row = _inputs(x, pitch, True, 0, PART, INPUTS, triton.next_power_of_2(INPUTS))
                inverse = inverse_rms(row.to(tl.float32), epsilon, INPUTS)
            a = _normed_inputs(x, pitch, norm_weight, inverse, 0, PART, INPUTS, BK)
        start = (step + 1 + zero) % steps * BK
        following = _normed_inputs(x, pitch, norm_weight, inverse, start, PART, INPUTS, BK)
        sums = tl.dot(a.to(DTYPE), b.to(DTYPE), sums, input_precision="ieee")
        a = following
    return sums


@triton.jit
def _place_of_tile(rows: int, across: int, BM: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """Tiles go through bands of 8 tiles' rows, so that those which run together share loads."""
    band, within = tl.program_id(0) // (8 * across), tl.program_id(0) % (8 * across)
    height = tl.minimum(tl.cdiv(rows, BM) - 8 * band, 8)
    return 8 * band + within % height, within // height


@triton.jit(do_not_specialize=["rows", "devices"])
def _multiply(
    x: tl.tensor, x_pitch: int, part_pitch: int, norm_weight: tl.tensor, norm_pitch: int,
    epsilon: float, weight: tl.tensor, weight_pitch: int, spans: tl.tensor, spans_pitch: int,
    bias: tl.tensor, bias_pitch: int, residual: tl.tensor, residual_pitch: int,
    y: tl.tensor, rows: int, devices: int,
    PART: tl.constexpr, INPUTS: tl.constexpr, WIDTH: tl.constexpr,
    ACTIVATION: tl.constexpr, PAIR: tl.constexpr, DTYPE: tl.constexpr,
    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, OVERLAPS: tl.constexpr,
) -> None:  # fmt: skip
    allow_next_kernel(OVERLAPS)
    per_device: tl.constexpr = triton.cdiv(WIDTH * PAIR, BN)
    down, across = _place_of_tile(rows, per_device * devices, BM)
    device, first = (across // per_device).to(tl.int64), across % per_device * BN
    m, n = down * BM + tl.arange(0, BM)[:, None], first + tl.arange(0, BN)[None, :]
    is_row, m = m < rows, m.to(tl.int64)
    outputs = tl.load(spans + device * spans_pitch + 1)

    x += device * x_pitch + m * PART
    weight += device * weight_pitch + n.to(tl.int64) * INPUTS
    if norm_weight is not None:
        norm_weight += device * norm_pitch
    # Zeros that the compiler cannot see. Else a lone dot would start from the bias or the residual.
    sums = tl.full((BM, BN), tl.cast(rows < 0, tl.float32), tl.float32)
    if BM == 1:
        sums = _sums_of_one_row(
            sums, x, part_pitch, norm_weight, epsilon, weight, PART, INPUTS, DTYPE, BK, OVERLAPS
        )
    else:
        sums = _sums(sums, x, part_pitch, is_row, weight, PART, INPUTS, DTYPE, BK, OVERLAPS)

    if bias is not None:
        sums += tl.load(bias + device * bias_pitch + n)
    if PAIR == 2:  # A gate and its partner take turns.
        gates, partners = tl.split(tl.reshape(sums, (BM, BN // 2, 2)))
        values = _activated(gates, ACTIVATION) * partners
    else:
        values = _activated(sums, ACTIVATION)
    columns = first // PAIR + tl.arange(0, BN // PAIR)[None, :]
    at, is_there = m * WIDTH + columns, is_row & (columns < WIDTH)
    if residual is not None:
        added = tl.load(residual + device * residual_pitch + at, is_there, 0.0)
        values += tl.where(columns < outputs, added, 0.0).to(tl.float32)
    # Padding has zero weights, so it needs no tl.where. One on the bare sums of a Hopper tile makes
    # Triton 3.6 store only zeros.
    tl.store(y + device * rows * WIDTH + at, values, is_there)


@functools.lru_cache(maxsize=1024)
def _tile_for(
    rows: int, inputs: int, outputs: int, devices: int, is_wide: bool, gpu: torch.device
) -> _Tile:
    """`outputs` are those of one device."""
    if is_wide:  # float32 has no tensor cores that keep its precision.
        return _Tile(16, 32, 64, 4, 2) if rows <= 16 else _Tile(64, 64, 32, 4, 2)
    if torch.cuda.get_device_properties(gpu).major != 9:  # Others may have less shared memory.
        return _Tile(16, 32, 128, 4, 3) if rows <= 32 else _Tile(64, 128, 32, 4, 3)
    # With few rows the memory sets the pace, so every multiprocessor must have loads in flight.
    total = outputs * devices
    if rows == 1 and total < 8192:
        stages = 5 if total <= 2048 and inputs >= 4096 else 3
        return _Tile(1, 16, min(max(block_for(inputs), 64), 1024), 2, stages)
    if rows <= 16:
        height = 1 if rows == 1 else 16
        return _Tile(height, 16, 512, 2, 5) if total < 4096 else _Tile(height, 64, 256, 4, 4)
    if rows <= 32 and total < 4096:
        return _Tile(32, 16, 512, 4, 4) if total <= 2048 else _Tile(32, 16, 256, 2, 5)
    if rows <= 256:
        return _Tile(32 if rows <= 32 else 64, 32 if total < 8192 else 64, 128, 4, 5)
    return _Tile(128, 128, 64, 4, 3) if outputs % 256 else _Tile(128, 256, 64, 8, 3)


def linear(
    x: torch.Tensor,
    gathered_inputs: int | None,
    is_replicated: bool,
    norm_weight: torch.Tensor | None,
    epsilon: float,
    weight: torch.Tensor,
    spans: torch.Tensor,
    bias: torch.Tensor | None,
    residual: torch.Tensor | None,
    activation: int,
    is_gated: bool,
    y: torch.Tensor,
) -> None:
    """With `gathered_inputs`, a row is so many of the columns of all devices, side by side."""
    if not y.numel():
        return
    devices, rows, width, pair = len(y), y.shape[1:-1].numel(), y.shape[-1], 1 + is_gated
    inputs, joins = gathered_inputs or x.shape[-1], gathered_inputs is not None
    is_wide = x.dtype != weight.dtype or x.dtype is torch.float32
    dtype = tl.float32 if is_wide else tl.bfloat16 if x.dtype is torch.bfloat16 else tl.float16
    tile = _tile_for(rows, inputs, width * pair, devices, is_wide, x.device)
    if norm_weight is not None and (tile.rows > 1 or inputs > _WIDEST_FUSED_NORM):
        normed = x.new_empty(1 if is_replicated else devices, rows, inputs)
        rms_norm(x, norm_weight, epsilon, normed, joins)
        x, norm_weight, joins = normed, None, False
    tiles = math.ceil(rows / tile.rows) * math.ceil(width * pair / tile.outputs) * devices
    with torch.cuda.device_of(x):
        _multiply[(tiles,)](
            x, 0 if is_replicated or joins else x.stride(0), x.stride(0),
            norm_weight, pitch_of(norm_weight), epsilon, weight, weight.stride(0),
            spans, spans.stride(0), bias, pitch_of(bias), residual, pitch_of(residual),
            y, rows, devices, x.shape[-1], inputs, width,
            activation, pair, dtype, tile.rows, tile.outputs, tile.inputs,
            num_warps=tile.warps, num_stages=tile.stages, **options_for(x.device),
        )  # fmt: skip
