"""Kernels on one row.

Triton chooses the order of a reduction, by the alignment of its operands among other things. So
these sum integers, which add up the same in any order. A term is at most 1, and keeps 40 bits.
"""

from typing import Any

import torch
import triton
import triton.language as tl

from .launch import block_for, options_for, take_turn

_ONE = tl.constexpr(2.0**40)


@triton.jit
def _row_of(x: tl.tensor, pitch: int, WIDTH: tl.constexpr) -> tl.tensor:
    return x + tl.program_id(1).to(tl.int64) * pitch + tl.program_id(0).to(tl.int64) * WIDTH


@triton.jit
def _nan_as_infinity(x: tl.tensor) -> tl.tensor:
    """A maximum would pass over a NaN."""
    return tl.where(x == x, x, float("inf"))


@triton.jit
def inverse_rms(rows: tl.tensor, epsilon: float, WIDTH: tl.constexpr) -> tl.tensor:
    """A column, with a factor for each of the float32 `rows`. They have zeros after WIDTH."""
    squares = rows * rows
    peak = tl.maximum(tl.max(_nan_as_infinity(squares), 1, keep_dims=True), 1e-25)
    total = tl.sum((squares * (_ONE / peak)).to(tl.int64), 1, keep_dims=True).to(tl.float32)
    mean = total / (_ONE * WIDTH) * peak + (peak - peak)  # NaN if any square is not finite.
    return tl.rsqrt(mean + epsilon)


@triton.jit
def place_of(k: tl.tensor, pitch: int, PART: tl.constexpr, WIDTH: tl.constexpr) -> tl.tensor:
    """Of element `k` of a row that lies in parts, `pitch` apart."""
    return k if PART >= WIDTH else (k // PART).to(tl.int64) * pitch + k % PART


@triton.jit
def _rms_norm(
    x: tl.tensor, x_pitch: int, y: tl.tensor, y_pitch: int, weight: tl.tensor, weight_pitch: int,
    epsilon: float, PART: tl.constexpr, JOINS: tl.constexpr, WIDTH: tl.constexpr,
    BLOCK: tl.constexpr, OVERLAPS: tl.constexpr,
) -> None:  # fmt: skip
    take_turn(OVERLAPS)
    at = tl.arange(0, BLOCK)[None, :]
    x = _row_of(x, 0 if JOINS else x_pitch, PART) + place_of(at, x_pitch, PART, WIDTH)
    values = tl.load(x, at < WIDTH, 0.0).to(tl.float32)
    factors = tl.load(weight + tl.program_id(1) * weight_pitch + at, at < WIDTH).to(tl.float32)
    normed = values * inverse_rms(values, epsilon, WIDTH) * factors
    tl.store(_row_of(y, y_pitch, WIDTH) + at, normed, at < WIDTH)


@triton.jit
def _log_softmax(
    x: tl.tensor, x_pitch: int, y: tl.tensor, y_pitch: int,
    WIDTH: tl.constexpr, BLOCK: tl.constexpr, OVERLAPS: tl.constexpr,
) -> None:  # fmt: skip
    take_turn(OVERLAPS)
    x, y, at = _row_of(x, x_pitch, WIDTH), _row_of(y, y_pitch, WIDTH), tl.arange(0, BLOCK)
    peaks = tl.full((BLOCK,), float("-inf"), tl.float32)
    for start in range(0, WIDTH, BLOCK):
        logits = tl.load(x + start + at, start + at < WIDTH, float("-inf")).to(tl.float32)
        peaks = tl.maximum(peaks, _nan_as_infinity(logits))
    peak = tl.max(peaks)
    sums = tl.zeros((BLOCK,), tl.int64)
    for start in range(0, WIDTH, BLOCK):
        logits = tl.load(x + start + at, start + at < WIDTH, float("-inf")).to(tl.float32)
        sums += (tl.exp(logits - peak) * _ONE).to(tl.int64)
    log_sum = tl.log(tl.sum(sums).to(tl.float32) / _ONE) + (peak - peak)
    for start in range(0, WIDTH, BLOCK):
        logits = tl.load(x + start + at, start + at < WIDTH).to(tl.float32)
        tl.store(y + start + at, logits - peak - log_sum, start + at < WIDTH)


@triton.jit
def _argmax(
    x: tl.tensor, x_pitch: int, y: tl.tensor, y_pitch: int,
    WIDTH: tl.constexpr, BLOCK: tl.constexpr, OVERLAPS: tl.constexpr,
) -> None:  # fmt: skip
    take_turn(OVERLAPS)
    x, at = _row_of(x, x_pitch, WIDTH), tl.arange(0, BLOCK)
    peaks, places = tl.full((BLOCK,), float("-inf"), tl.float32), at
    for start in tl.range(0, WIDTH, BLOCK, loop_unroll_factor=4):
        logits = tl.load(x + start + at, start + at < WIDTH, float("-inf")).to(tl.float32)
        logits = _nan_as_infinity(logits)
        places = tl.where(logits > peaks, start + at, places)
        peaks = tl.maximum(peaks, logits)
    peak = tl.max(peaks)
    first = tl.min(tl.where(peaks == peak, places, WIDTH))
    tl.store(_row_of(y, y_pitch, 1), tl.where(tl.abs(peak) < float("inf"), first, -1))


@triton.jit
def _embedding(
    ids: tl.tensor, ids_pitch: int, y: tl.tensor, y_pitch: int, table: tl.tensor, table_pitch: int,
    spans: tl.tensor, spans_pitch: int, id_count: int, bad_id: tl.tensor,
    WIDTH: tl.constexpr, BLOCK: tl.constexpr, OVERLAPS: tl.constexpr,
) -> None:  # fmt: skip
    take_turn(OVERLAPS)
    device = tl.program_id(1).to(tl.int64)
    first, count = tl.load(spans + device * spans_pitch), tl.load(spans + device * spans_pitch + 1)
    wanted = tl.load(_row_of(ids, ids_pitch, 1))
    tl.store(bad_id, True, (wanted < 0) | (wanted >= id_count))
    table += device * table_pitch + (wanted - first) * WIDTH
    for start in range(0, WIDTH, BLOCK):
        at = start + tl.arange(0, BLOCK)
        row = tl.load(table + at, (at < WIDTH) & (first <= wanted) & (wanted < first + count), 0.0)
        # -0 becomes 0, as in a sum over devices.
        tl.store(_row_of(y, y_pitch, WIDTH) + at, tl.where(row == 0, 0.0, row), at < WIDTH)


def _on_each_row(kernel: Any, x: torch.Tensor, y: torch.Tensor, *rest: Any, warps: int) -> None:
    if y.numel():
        with torch.cuda.device_of(x):
            kernel[x.shape[1:-1].numel(), len(y)](
                x, x.stride(0), y, y.stride(0), *rest, num_warps=warps, **options_for(x.device)
            )


def rms_norm(
    x: torch.Tensor, weight: torch.Tensor, epsilon: float, y: torch.Tensor, joins: bool = False
) -> None:
    """With `joins`, a row is made of those of all devices. `y` may then have fewer devices."""
    block = block_for(y.shape[-1])
    _on_each_row(
        _rms_norm, x, y, weight, weight.stride(0), epsilon, x.shape[-1], joins, y.shape[-1], block,
        warps=min(max(block // 512, 1), 16),
    )  # fmt: skip


def log_softmax(x: torch.Tensor, y: torch.Tensor) -> None:
    _on_each_row(_log_softmax, x, y, x.shape[-1], 8192, warps=16)


def argmax(x: torch.Tensor, y: torch.Tensor) -> None:
    _on_each_row(_argmax, x, y, x.shape[-1], 8192, warps=32)


def embedding(
    ids: torch.Tensor,
    table: torch.Tensor,
    spans: torch.Tensor,
    id_count: int,
    bad_id: torch.Tensor,
    y: torch.Tensor,
) -> None:
    """Sets `bad_id` if an id is out of range. Every device then has zeros for it."""
    _on_each_row(
        _embedding, ids, y, table, table.stride(0), spans, spans.stride(0), id_count, bad_id,
        y.shape[-1], 2048, warps=8,
    )  # fmt: skip
