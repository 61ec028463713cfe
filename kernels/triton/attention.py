"""Attention that takes the keys in blocks at fixed positions, the same for a prompt and to decode.

A block that a query may not see leaves its sums as they are, so it does not matter which queries
share a tile. The softmax's denominator is a product too, since Triton's sums have no fixed order.
A cache is [sequences][KV heads][keys, values][capacity][head_dim].
"""

import math

import torch
import triton
import triton.language as tl

from .launch import block_for, options_for, pitch_of, take_turn

_KEYS = 64  # Of a block. The bits depend on it.


@triton.jit
def _four(table: tl.tensor) -> tuple[tl.tensor, ...]:
    return tl.load(table), tl.load(table + 1), tl.load(table + 2), tl.load(table + 3)


@triton.jit
def _turned(
    heads: tl.tensor, turn: tl.tuple, mask: tl.tensor,
    DIM: tl.constexpr, BD: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Loads a head for each row. With rope, element i of each half makes a pair, which turns."""
    d = tl.arange(0, BD)[None, :]
    x = tl.load(heads + d, mask, 0.0)
    if turn is not None:
        other = tl.load(heads + (d + DIM // 2) % DIM, mask, 0.0).to(tl.float32)
        x = (x.to(tl.float32) * turn[0] + other * turn[1]).to(x.dtype)
    return x


@triton.jit
def _attended(
    q: tl.tensor, positions: tl.tensor, keys: tl.tensor, values: tl.tensor, start: int, end: int,
    scale: float, DIM: tl.constexpr, BN: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """For the queries from `start` to `end`. The blocks before the first of them need no mask."""
    d, middle = tl.arange(0, q.shape[1])[None, :], start // BN * BN if q.shape[0] > 16 else 0
    peak = tl.full((q.shape[0],), float("-inf"), tl.float32)
    sums, totals = tl.zeros(q.shape, tl.float32), tl.zeros((q.shape[0], 16), tl.float32)
    ones = tl.full((BN, 16), 1, tl.float32).to(q.dtype)
    for is_masked in tl.static_range(0 if q.shape[0] > 16 else 1, 2):
        for block in range(middle if is_masked else 0, end if is_masked else middle, BN):
            n = block + tl.arange(0, BN)
            at, is_there = n[:, None] * DIM + d, d < DIM
            if is_masked:
                is_there = is_there & (n[:, None] < end)
            scores = tl.dot(q, tl.load(keys + at, is_there, 0.0).T, input_precision="ieee") * scale
            if is_masked:
                scores = tl.where(n[None, :] <= positions, scores, float("-inf"))
            higher = tl.maximum(peak, tl.max(scores, 1))
            weights = tl.exp2(scores - higher[:, None]).to(q.dtype)
            kept = tl.exp2(peak - higher)[:, None]
            v = tl.load(values + at, is_there, 0.0)
            sums = tl.dot(weights, v, sums * kept, input_precision="ieee")
            totals = tl.dot(weights, ones, totals * kept, input_precision="ieee")
            peak = higher
    return (sums / tl.max(totals, 1)[:, None]).to(q.dtype)


@triton.jit(do_not_specialize=["tokens", "devices"])
def _step(
    qkv: tl.tensor, qkv_pitch: int, cache: tl.tensor, cache_pitch: int,
    runs: tl.tensor, runs_pitch: int, heads: tl.tensor, heads_pitch: int,
    angles: tl.tensor, angles_pitch: int, y: tl.tensor,
    tokens: int, devices: int, capacity: int, scale: float,
    QKV_WIDTH: tl.constexpr, Y_WIDTH: tl.constexpr, HEADS: tl.constexpr,
    KV_SLOTS: tl.constexpr, GROUP: tl.constexpr, DIM: tl.constexpr, BD: tl.constexpr,
    BM: tl.constexpr, BN: tl.constexpr, WRITES: tl.constexpr, ATTENDS: tl.constexpr,
    OVERLAPS: tl.constexpr,
) -> None:  # fmt: skip
    """For one run and one head, writes the keys and values, or attends, or does both."""
    take_turn(OVERLAPS)
    index = tl.num_programs(0) - 1 - tl.program_id(0)  # The last runs take longest.
    head, device = index % HEADS, (index // HEADS % devices).to(tl.int64)
    run = index // (HEADS * devices)
    token, count, sequence, start = _four(runs + device * runs_pitch + 4 * run)
    first, own, first_kv, own_kv = _four(heads + device * heads_pitch)
    m, d = tl.arange(0, BM)[:, None], tl.arange(0, BD)[None, :]
    positions, rows, is_element = start + m, (token + m).to(tl.int64), (m < count) & (d < DIM)
    is_head = head < (own if ATTENDS else own_kv)
    is_own = is_element & is_head
    qkv += device * qkv_pitch + rows * QKV_WIDTH
    slot = (first + head) // GROUP - first_kv if ATTENDS else head
    cache += device * cache_pitch + (sequence * KV_SLOTS + slot).to(tl.int64) * 2 * capacity * DIM
    keys, values, turn = cache, cache + capacity * DIM, None
    if angles is not None:
        angles += device * angles_pitch + positions * DIM + d % (DIM // 2)
        sin = tl.load(angles + DIM // 2, is_own, 0.0)
        turn = tl.load(angles, is_own, 0.0), tl.where(d < DIM // 2, -sin, sin)

    if ATTENDS:
        q = _turned(qkv + head * DIM, turn, is_own, DIM, BD)
    if WRITES:
        key = _turned(qkv + (own + slot) * DIM, turn, is_own, DIM, BD)
        value = tl.load(qkv + (own + own_kv + slot) * DIM + d, is_own)
        tl.store(keys + positions * DIM + d, key, is_own)
        tl.store(values + positions * DIM + d, value, is_own)
        tl.debug_barrier()
    if ATTENDS:
        start, end = tl.where(is_head, start, 0), tl.where(is_head, start + count, 0)
        result = _attended(q, positions, keys, values, start, end, scale, DIM, BN)
        y += (device * tokens + rows) * Y_WIDTH + head * DIM + d
        tl.store(y, tl.where(is_head, result, 0.0), is_element)


def longest_run(dtype: torch.dtype, head_dim: int) -> int:
    """The most tokens that a tile has room for."""
    return 64 if dtype.itemsize == 2 and head_dim <= 128 else 16


def attention(
    qkv: torch.Tensor,
    cache: torch.Tensor,
    runs: torch.Tensor,
    heads: torch.Tensor,
    angles: torch.Tensor | None,
    group: int,
    scale: float,
    y: torch.Tensor,
) -> None:
    devices, tokens, qkv_width = qkv.shape
    kv_slots, _, capacity, dim = cache.shape[2:]
    # With a token for each sequence, no run reads another's. So one kernel will do, in which each
    # head writes what it is about to read.
    decodes = runs.shape[1] == tokens
    rows = 1 if decodes and qkv.itemsize == 2 else 16 if decodes else longest_run(qkv.dtype, dim)
    stages = 3 if dim * qkv.itemsize <= 128 else 2 if dim * qkv.itemsize <= 256 else 1
    with torch.cuda.device_of(qkv):
        for writes, attends in [(True, True)] if decodes else [(True, False), (False, True)]:
            count = y.shape[-1] // dim if attends else kv_slots
            _step[(runs.shape[1] * devices * count,)](
                qkv, qkv.stride(0), cache, cache.stride(0), runs, runs.stride(0),
                heads, heads.stride(0), angles, pitch_of(angles), y,
                tokens, devices, capacity, scale * math.log2(math.e),
                qkv_width, y.shape[-1], count, kv_slots, group, dim,
                max(block_for(dim), 16), rows, _KEYS, writes, attends,
                num_warps=4, num_stages=stages, **options_for(qkv.device),
            )  # fmt: skip
