"""What the collectives must compute, from docs/numerics.md, in plain torch on the CPU."""

import functools
import math

import torch

from ttnn_ccl import ReduceType, Topology

FLOATS = [torch.float32, torch.bfloat16, torch.float16, torch.float64, torch.float8_e4m3fn]
INTEGERS = [
    *(torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.uint8, torch.uint16, torch.uint32, torch.uint64, torch.bool),
]
OPAQUE = [torch.float8_e5m2, torch.complex64, torch.complex128]
SIGNED_OF_SIZE = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def random_bits(shape, dtype, generator):
    """Any bit patterns at all: NaN payloads, infinities and subnormals among them."""
    top = 2 if dtype == torch.bool else 256
    count = math.prod(shape) * dtype.itemsize
    raw = torch.randint(0, top, (count + 16,), dtype=torch.uint8, generator=generator)
    return raw[:count].view(dtype).view(shape)


def random_values(shape, dtype, generator):
    """Numbers whose sums depend on their order, with a few special ones between."""
    if not dtype.is_floating_point:
        return random_bits(shape, dtype, generator)
    values = torch.randn(shape, dtype=torch.float64, generator=generator)
    tiny = torch.finfo(dtype).smallest_normal / 4
    specials = [0.0, -0.0, -0.0, tiny, -tiny, torch.finfo(dtype).max, math.inf, -math.inf, math.nan]
    pick = torch.randint(0, 40 * len(specials), shape, generator=generator)
    special = torch.tensor(specials, dtype=torch.float64)[pick % len(specials)]
    return torch.where(pick < len(specials), special, values).to(dtype)


def assert_same_bits(actual, expected, *, any_nan=False):
    """Lists of tensors agree bit for bit. With `any_nan`, a NaN matches every NaN."""
    assert len(actual) == len(expected)
    for device, (got, want) in enumerate(zip(actual, expected, strict=True)):
        assert (got.dtype, got.shape) == (want.dtype, want.shape), f"device {device}"
        got, want = got.cpu().reshape(-1), want.cpu().reshape(-1)
        if want.numel() == 0:
            continue
        bits = SIGNED_OF_SIZE[min(want.itemsize, 8)]
        wrong = got.contiguous().view(bits) != want.contiguous().view(bits)
        if any_nan and want.is_floating_point() and wrong.any():
            wrong &= ~(got.double().isnan() & want.double().isnan())
        assert not wrong.any(), f"device {device}: wrong from {wrong.nonzero()[0].item()}"


def groups_of(mesh_shape, cluster_axis):
    ids = torch.arange(math.prod(mesh_shape)).view(tuple(mesh_shape))
    if cluster_axis is None:
        return [ids.flatten().tolist()]
    return ids.movedim(cluster_axis, -1).reshape(-1, mesh_shape[cluster_axis]).tolist()


def per_group(collective, shards, mesh_shape, cluster_axis, *args):
    results = [None] * len(shards)
    for group in groups_of(mesh_shape, cluster_axis):
        outputs = collective([shards[device] for device in group], *args)
        for device, output in zip(group, outputs, strict=True):
            results[device] = output
    return results


def _extreme(a, b, largest):
    picked = torch.maximum(a, b) if largest else torch.minimum(a, b)
    if not a.is_floating_point():
        return picked
    return torch.where(a == b, torch.where(a.signbit() == largest, b, a), picked)


_COMBINE = {
    ReduceType.Sum: torch.add,
    ReduceType.Mean: torch.add,
    ReduceType.Prod: torch.mul,
    ReduceType.Max: functools.partial(_extreme, largest=True),
    ReduceType.Min: functools.partial(_extreme, largest=False),
}


def _in_order(values, combine, topology, owner):
    count = len(values)
    if topology is Topology.Direct:
        while len(values) > 1:
            pairs = [combine(a, b) for a, b in zip(values[::2], values[1::2], strict=False)]
            values = pairs + values[2 * len(pairs) :]
        return values[0]
    before = count // 2 if topology is Topology.Ring else owner
    toward = [values[(owner - distance) % count] for distance in range(before, -1, -1)]
    back = [values[(owner + distance) % count] for distance in range(count - 1 - before, 0, -1)]
    result = functools.reduce(combine, toward)
    return combine(result, functools.reduce(combine, back)) if back else result


def reduce(shards, op=ReduceType.Sum, topology=Topology.Direct, owner=0):
    dtype = shards[0].dtype
    if len(shards) == 1:
        return shards[0]
    if dtype in (torch.uint16, torch.uint32, torch.uint64):
        # torch has no arithmetic for these. Flipping the top bit turns their order into signed.
        signed = SIGNED_OF_SIZE[dtype.itemsize]
        flip = torch.iinfo(signed).min if op in (ReduceType.Max, ReduceType.Min) else 0
        return (reduce([shard.view(signed) ^ flip for shard in shards], op) ^ flip).view(dtype)
    wide = torch.float32 if dtype.is_floating_point and dtype.itemsize < 4 else dtype
    result = _in_order([shard.to(wide) for shard in shards], _COMBINE[op], topology, owner)
    if op is ReduceType.Mean:
        result = result / torch.full_like(result, len(shards))
    return (result.clamp(-448, 448) if dtype == torch.float8_e4m3fn else result).to(dtype)


def chunks(tensor, length, count, dim):
    return [
        tensor[(slice(None),) * dim + (slice(i * length, (i + 1) * length),)] for i in range(count)
    ]


def all_gather(shards, dim):
    return [torch.cat(shards, dim)] * len(shards)


def _slices(tensor, count, dim):
    return chunks(tensor, math.ceil(tensor.shape[dim] / count), count, dim % tensor.ndim)


def all_to_all(shards, split_dim, concat_dim):
    sent = [_slices(shard, len(shards), split_dim) for shard in shards]
    return [torch.cat(received, concat_dim) for received in zip(*sent, strict=True)]


def mesh_partition(shards, dim):
    return [_slices(shard, len(shards), dim)[rank] for rank, shard in enumerate(shards)]


def _reduce_chunks(shards, length, dim, op, topology):
    pieces = [chunks(shard, length, len(shards), dim) for shard in shards]
    return [
        reduce(list(own), op, topology, rank) for rank, own in enumerate(zip(*pieces, strict=True))
    ]


def reduce_scatter(shards, dim, op=ReduceType.Sum, topology=Topology.Direct):
    length = math.ceil(shards[0].shape[dim] / len(shards))
    return _reduce_chunks(shards, length, dim % shards[0].ndim, op, topology)


def all_reduce(shards, op=ReduceType.Sum, topology=Topology.Direct):
    length = math.ceil(shards[0].numel() / len(shards) / 64) * 64
    reduced = _reduce_chunks([shard.reshape(-1) for shard in shards], length, 0, op, topology)
    return [torch.cat(reduced).view(shards[0].shape)] * len(shards)
