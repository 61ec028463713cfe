"""Invariant attention, with its KV cache."""

from __future__ import annotations  # Else each call would evaluate those of its inner functions.

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Real

import numpy as np
import torch

from ttnn_ccl._base.dtypes import DataType
from ttnn_ccl._base.errors import ArgumentError, ArgumentTypeError
from ttnn_ccl._base.shards import Shards
from ttnn_ccl._compute.dispatch import dispatch
from ttnn_ccl._invariant.kernels import Call, check_input, kernel_from, kernels_of, plain_dtype
from ttnn_ccl._mesh.device import MeshDevice, check_mesh
from ttnn_ccl._mesh.entry import operation
from ttnn_ccl._mesh.recording import capture_of, captures, refuse_in_capture
from ttnn_ccl._mesh.replication import VARYING, Origin
from ttnn_ccl._mesh.storage import allocate, store
from ttnn_ccl._mesh.tensor import Tensor, make_tensor
from ttnn_ccl._transfer.conversion import copy_host_to_device_tensor, from_torch

_BLOCK = 64  # Positions. A capacity is a multiple of this.
_MOST_ELEMENTS = 1 << 30  # Of one head's keys, which a GPU counts in 32 bits.


def _check_counts(op: str, least: int, **counts: object) -> None:
    for name, count in counts.items():
        if type(count) is not int or count < least:
            raise ArgumentError(f"{op}: {name} is {count!r}; use an integer, {least} or more")


def _check_scale(op: str, scale: object) -> float:
    if not isinstance(scale, Real) or not math.isfinite(scale):
        raise ArgumentError(f"{op}: scale is {scale!r}; use a finite number")
    return float(scale)


@dataclass(frozen=True)
class Heads:
    """How heads lie on `devices`. Each has some query heads, and the KV heads that those read."""

    heads: int
    kv_heads: int
    head_dim: int
    devices: int

    def __post_init__(self) -> None:
        _check_counts("invariant.Heads", 1, **vars(self))
        if self.heads % self.kv_heads:
            raise ArgumentError(
                f"invariant.Heads: {self.heads} heads are not a multiple of {self.kv_heads}"
            )

    def queries(self, device: int) -> range:
        """They are cut as `torch.chunk` cuts them."""
        most = -(-self.heads // self.devices)
        return range(min(device * most, self.heads), min((device + 1) * most, self.heads))

    def keys(self, device: int) -> range:
        """The KV heads. Neighbouring devices may have the same one."""
        own, group = self.queries(device), self.heads // self.kv_heads
        return range(own[0] // group, own[-1] // group + 1) if own else range(0)


class Rope:
    """Rotary embedding. Element i of each half of a head makes a pair, which turns.

    Args:
        frequencies: The radians by which each pair turns for a position.
        scale: Multiplies the cosines and sines.
    """

    def __init__(self, mesh: MeshDevice, frequencies: torch.Tensor, scale: float = 1.0) -> None:
        self._mesh = check_mesh("invariant.Rope", mesh)
        if not isinstance(frequencies, torch.Tensor) or frequencies.ndim != 1:
            raise ArgumentTypeError("invariant.Rope: frequencies must be a torch tensor of one dim")
        self._frequencies = frequencies.detach().float().cpu().numpy().copy()
        self._scale = _check_scale("invariant.Rope", scale)
        self._table: Tensor | None = None

    def _table_for(self, positions: int) -> Tensor:
        table = self._table  # Read once, as another thread may replace it with a shorter one.
        if table is None or table.shape[0] < positions:
            # NumPy gives an element the same bits in any array, which torch does not promise.
            steps = np.arange(1 << (positions - 1).bit_length(), dtype=np.float32)
            angles = np.outer(steps, self._frequencies).astype(np.float64)
            turns = np.hstack([np.cos(angles), np.sin(angles)]) * self._scale
            table = self._table = from_torch(turns.astype(np.float32), device=self._mesh)
        return table


class KVCache:
    """The keys and values of some sequences, for each of a model's layers.

    Before each forward pass, `claim` says which sequences its tokens belong to. The host keeps the
    lengths, so no kernel can be given a position that is out of range.
    """

    def __init__(
        self,
        mesh: MeshDevice,
        heads: Heads,
        *,
        sequences: int,
        capacity: int,
        layers: int = 1,
        dtype: DataType = DataType.FLOAT32,
        rope: Rope | None = None,
    ) -> None:
        op = "invariant.KVCache"
        devices = range(check_mesh(op, mesh).get_num_devices())
        _check_counts(op, 1, sequences=sequences, capacity=capacity, layers=layers)
        if not isinstance(heads, Heads) or heads.devices != len(devices):
            raise ArgumentError(f"{op}: heads is {heads!r}; use Heads for {len(devices)} devices")
        stored = plain_dtype(op, dtype)
        if rope is not None and not (
            isinstance(rope, Rope)
            and rope._mesh is mesh
            and 2 * len(rope._frequencies) == heads.head_dim
        ):
            raise ArgumentError(f"{op}: rope must be a Rope of this mesh, for half of head_dim")
        own = [(heads.queries(device), heads.keys(device)) for device in devices]
        table = torch.tensor([(q.start, len(q), kv.start, len(kv)) for q, kv in own])

        self._mesh, self._heads, self._stored, self._rope = mesh, heads, stored, rope
        self._own_heads = self._tensor_of(store(op, mesh, table.unbind(), torch.int32))
        self._kv_slots = max(len(kv) for _, kv in own)
        self._qkv_width = max(len(q) + 2 * len(kv) for q, kv in own) * heads.head_dim
        self._width = len(own[0][0]) * heads.head_dim
        self._lengths, self._capacity = [0] * sequences, 0
        self._runs: dict[tuple[int, int], Tensor] = {}  # By the numbers of tokens and of runs.
        self._claimed: tuple[int, int] | None = None
        self._unwritten: set[int] = set()  # The layers that still lack the claimed tokens.
        nothing = sequences, self._kv_slots, 2, 0, heads.head_dim
        self._layers = [self._tensor_of(allocate(mesh, [nothing] * len(devices), stored))] * layers
        self.reserve(capacity)

    @property
    def capacity(self) -> int:
        """The tokens that each sequence has room for."""
        return self._capacity

    @property
    def lengths(self) -> list[int]:
        """Of each sequence, with the tokens that were last claimed."""
        return list(self._lengths)

    def reserve(self, capacity: int) -> None:
        """Grows to at least `capacity`. Traces that were captured before refuse to replay."""
        op, mesh, head_dim = "invariant.KVCache.reserve", self._mesh, self._heads.head_dim
        _check_counts(op, 1, capacity=capacity)
        if capacity <= self._capacity:
            return
        if capacity * head_dim > _MOST_ELEMENTS:
            raise ArgumentError(
                f"{op}: capacity is {capacity}; use at most {_MOST_ELEMENTS // head_dim}"
            )
        refuse_in_capture(op, mesh, "grow a cache")
        capacity += -capacity % _BLOCK
        shape = len(self._lengths), self._kv_slots, 2, capacity, head_dim
        self._angles = None if self._rope is None else self._rope._table_for(capacity)
        for index, old in enumerate(self._layers):  # One at a time, which needs little more memory.
            data = allocate(mesh, [shape] * mesh.get_num_devices(), self._stored)
            if any(self._lengths):
                with torch.inference_mode():  # The only mode in which any tensor may be written.
                    for target, source in zip(data, old._live(op), strict=True):
                        target[..., : self._capacity, :] = source[..., : self._capacity, :]
            self._layers[index] = self._tensor_of(data)
        self._capacity = capacity

    def claim(self, counts: Sequence[int]) -> None:
        """Gives each sequence so many more tokens, which the next pass has in that order."""
        op = "invariant.KVCache.claim"
        refuse_in_capture(op, self._mesh, "claim tokens")
        if not isinstance(counts, Sequence) or len(counts) != len(self._lengths):
            raise ArgumentError(f"{op}: counts is {counts!r}; give {len(self._lengths)} of them")
        if self._unwritten:
            raise ArgumentError(
                f"{op}: layer {min(self._unwritten)} lacks the tokens of the last claim; "
                "give them to attention first"
            )
        longest = kernels_of(self._mesh).longest_run(self._stored, self._heads.head_dim)
        runs, token = [], 0
        for sequence, (length, count) in enumerate(zip(self._lengths, counts, strict=True)):
            _check_counts(op, 0, count=count)
            if length + count > self._capacity:
                raise ArgumentError(
                    f"{op}: sequence {sequence} would have {length + count} tokens, and the "
                    f"capacity is {self._capacity}; call reserve first"
                )
            runs += [
                (token + at, min(longest, count - at), sequence, length + at)
                for at in range(0, count, longest)
            ]
            token += count
        if not token:
            raise ArgumentError(f"{op}: counts are all 0; claim at least one token")
        table, key = torch.tensor(runs, dtype=torch.int32), (token, len(runs))
        if key in self._runs:
            copy_host_to_device_tensor(from_torch(table), self._runs[key])
        else:
            self._runs[key] = from_torch(table, device=self._mesh)
        self._claimed = key
        self._unwritten.update(range(len(self._layers)))
        self._lengths = [sum(each) for each in zip(self._lengths, counts, strict=True)]

    def _count_as_written(self, layer: int) -> None:
        """Now, or within a capture at each replay."""
        if captures and (trace := capture_of(self._mesh)):
            trace.before_replay.append(partial(self._check_replay, self._capacity, self._claimed))
            trace.after_replay.append(partial(self._unwritten.discard, layer))
        else:
            self._unwritten.discard(layer)

    def _check_replay(self, capacity: int, claimed: tuple[int, int] | None) -> None:
        """A trace holds the memory of the layers, and the table of runs for one form of claim."""
        if capacity != self._capacity:
            raise ArgumentError("execute_trace: the KVCache has grown; capture the trace again")
        if claimed != self._claimed:
            raise ArgumentError(
                "execute_trace: the KVCache's claim does not fit the trace; claim as many tokens "
                "as for the capture, and in both at most one for each sequence"
            )

    def _tensor_of(self, data: Shards) -> Tensor:
        return make_tensor(data, self._mesh, Origin(VARYING, self._mesh.shape))


@operation
def attention(qkv: Tensor, cache: KVCache, layer: int = 0, *, scale: float | None = None) -> Tensor:
    """Adds the claimed tokens to a layer of `cache`, and lets each attend to its sequence so far.

    Returns [tokens, heads * head_dim] with the device's heads, and zeros after those up to the
    heads of the first device.

    Args:
        qkv: [tokens, width]. A row has the device's query heads, then its keys, then its values,
            and then anything up to the width of the device that has most. `linear` gives that.
        scale: By default `head_dim ** -0.5`.
    """
    op = "invariant.attention"
    if not isinstance(cache, KVCache):
        raise ArgumentTypeError(f"{op}: cache is {cache!r}; use an invariant.KVCache")
    if type(layer) is not int or not 0 <= layer < len(cache._layers):
        raise ArgumentError(f"{op}: layer is {layer!r}; use 0 to {len(cache._layers) - 1}")
    if cache._claimed is None:
        raise ArgumentError(f"{op}: no tokens are claimed; call the cache's claim first")
    heads, expected = cache._heads, (cache._claimed[0], cache._qkv_width)
    factor = heads.head_dim**-0.5 if scale is None else _check_scale(op, scale)
    run, group = kernels_of(cache._mesh).attention, heads.heads // heads.kv_heads
    if check_input(op, qkv)._mesh is not cache._mesh:
        raise ArgumentError(f"{op}: qkv is not on the cache's mesh; move it there")

    def call_for(
        x: torch.Tensor, kept: torch.Tensor, runs: torch.Tensor, own: torch.Tensor,
        angles: torch.Tensor | None = None,
    ) -> Call:  # fmt: skip
        if x.shape[1:] != expected or x.dtype != kept.dtype:
            raise ValueError(f"qkv must have the cache's dtype, and the shape {list(expected)}")
        arguments = x, kept, runs, own, angles, group, factor
        return Call(run, arguments, (*x.shape[:-1], cache._width), x.dtype)

    kept = cache._layers[layer]
    tensors = [qkv, kept, cache._runs[cache._claimed], cache._own_heads]
    tensors += [] if cache._angles is None else [cache._angles]
    # Positions that hold nothing yet are written before any read, so a capture needs no backup.
    writes = [] if layer in cache._unwritten else [kept]
    kernel = kernel_from(call_for)
    result = dispatch(op, kernel, tensors, None, None, {}, promotion=None, writes=writes)
    cache._count_as_written(layer)
    return result
