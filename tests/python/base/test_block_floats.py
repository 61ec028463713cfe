"""bfloat8_b and bfloat4_b against ttnn's own packer, and against its rule in plain integers."""

import csv
import json
import math
from pathlib import Path

import numpy as np
import pytest
import reference
import torch
from reference import assert_same_bits
from targets import TARGETS, TOPOLOGIES, distribute, shards_of

import ttnn_ccl as ttnn
from ttnn_ccl import ReduceType, Topology
from ttnn_ccl._base import block_floats as _block_floats

CASES = Path(__file__).parents[1] / "cases"
BITS = {ttnn.bfloat8_b: 7, ttnn.bfloat4_b: 3}

each_dtype = pytest.mark.parametrize("dtype", BITS, ids=lambda each: each.value)


def rounded(tensor, dtype=ttnn.bfloat8_b):
    """What `tensor` reads back as, by the steps in docs/block-floats.md. It must be finite."""
    rows = np.atleast_1d(tensor.float().numpy())
    width, dropped = rows.shape[-1], 24 - BITS[dtype]
    rows = np.pad(rows, [(0, 0)] * (rows.ndim - 1) + [(0, -width % 16)])
    raw = np.ascontiguousarray(rows).view(np.int32).reshape(-1, 16)
    exponent = raw >> 23 & 0xFF
    shared = exponent.max(-1, keepdims=True)
    significand = np.where(exponent, raw & 0x7FFFFF | 0x800000, 0)
    significand >>= np.minimum(shared - exponent, 24)
    kept, rest, half = significand >> dropped, significand % 2**dropped, 2 ** (dropped - 1)
    kept += (rest > half) | ((rest == half) & (kept % 2 == 1))
    kept = np.minimum(kept, 2 ** BITS[dtype] - 1)
    values = np.where(raw < 0, -kept, kept) * 2.0 ** (shared - 127 - (BITS[dtype] - 1))
    values = values.astype(np.float32).reshape(rows.shape)[..., :width]
    return torch.from_numpy(values).reshape(tensor.shape)


def random_shards(count, *shape, seed=0):
    """Magnitudes differ within a row, so that it matters where its blocks begin."""
    generator = torch.Generator().manual_seed(seed)
    values = torch.randn(count, *shape, generator=generator)
    return list(values * 2.0 ** torch.randint(-3, 4, values.shape, generator=generator))


def placed(shards, mesh, dtype=ttnn.bfloat8_b):
    """A mesh tensor of `shards`, and the values that it must hold."""
    tensor = ttnn.from_callback(shards.__getitem__, dtype, device=mesh)
    return tensor, [rounded(shard, dtype) for shard in shards]


def assert_holds(tensor, exact, dtype=ttnn.bfloat8_b):
    assert (tensor.dtype, tensor.layout) == (dtype, ttnn.TILE_LAYOUT)
    assert_same_bits(shards_of(tensor), [rounded(shard, dtype) for shard in exact])


@each_dtype
def test_the_values_are_those_of_ttnns_packer(mesh, dtype):
    case = json.loads((CASES / "block_float.json").read_text())
    given, expected = (
        torch.from_numpy(np.uint32(case[key]).view(np.float32)).view(case["shape"])
        for key in ("input", dtype.value)
    )
    assert_same_bits([rounded(given, dtype)], [expected])
    assert_same_bits([ttnn.to_torch(ttnn.from_torch(given, dtype))], [expected])
    assert_same_bits(shards_of(ttnn.from_torch(given, dtype, device=mesh)), [expected] * 8)
    cast = ttnn.typecast(ttnn.from_torch(given, device=mesh), dtype)
    assert_same_bits(shards_of(cast), [expected] * 8)


@each_dtype
def test_every_exponent_and_near_ties(mesh, dtype):
    generator = torch.Generator().manual_seed(0)
    shape = (255, 64, 16)
    below = torch.randint(0, 12, shape, generator=generator)
    exponents = (torch.arange(255).view(-1, 1, 1) - below).clamp(min=0)
    # Sparse fractions give ties, and values that are ties only once the shift has lost bits.
    high = torch.randint(0, 256, shape, generator=generator)
    low = torch.randint(0, 3, shape, generator=generator)
    signs = torch.randint(0, 2, shape, generator=generator)
    given = (signs << 31 | exponents << 23 | high << 15 | low).int().view(torch.float32)
    assert_holds(ttnn.from_torch(given, dtype, device=mesh), [given] * 8, dtype)


@each_dtype
def test_inf_and_nan_stay_and_drown_their_own_block(mesh, dtype):
    given, expected = torch.ones(3, 32), torch.ones(3, 32)
    expected[:, :16] = 0
    given[:, 5] = expected[:, 5] = torch.tensor([math.inf, -math.inf, math.nan])
    actual = shards_of(ttnn.from_torch(given, dtype, device=mesh))
    assert_same_bits(actual, [expected] * 8, any_nan=True)


@pytest.mark.parametrize("shape", [(), (0, 5), (5, 0), (1, 333), (70, 3), (2, 3, 100)], ids=str)
def test_any_shape_in_small_pieces(mesh, monkeypatch, shape):
    for limit in ("_CPU_PIECE", "_GPU_PIECE"):
        monkeypatch.setattr(_block_floats, limit, 64)
    shards = random_shards(8, *shape)
    assert_holds(placed(shards, mesh)[0], shards)
    assert_holds(ttnn.typecast(distribute(shards, mesh), ttnn.bfloat8_b), shards)


@pytest.mark.parametrize("source", [torch.float32, torch.float64, torch.float16, torch.int32])
def test_blocks_are_formed_after_sharding(mesh, source):
    whole = (random_shards(1, 155, 4)[0] * 9).to(source).T
    mapper = ttnn.ShardTensorToMesh(mesh, -1)
    host = ttnn.from_torch(whole, ttnn.bfloat4_b, mesh_mapper=mapper)
    tensor = ttnn.to_device(host, mesh)
    again = ttnn.aggregate_as_tensor(ttnn.get_device_tensors(tensor))
    for each in (host, tensor, again, ttnn.from_device(tensor)):
        assert_holds(each, whole.chunk(8, -1), ttnn.bfloat4_b)


@each_dtype
@pytest.mark.parametrize(("width", "dim"), [(32, -1), (20, -1), (5, -1), (20, 0)])
def test_all_gather(mesh, dtype, width, dim):
    tensor, held = placed(random_shards(8, 3, width), mesh, dtype)
    expected = reference.per_group(reference.all_gather, held, (2, 4), 1, dim)
    assert_holds(ttnn.all_gather(tensor, dim, cluster_axis=1), expected, dtype)


@pytest.mark.parametrize("width", [20, 32, 128])
def test_the_other_moves_give_the_plain_result_rounded(mesh, width):
    tensor, held = placed(random_shards(8, 8, width), mesh)
    for move in (
        lambda x: ttnn.all_to_all(x, 1, 1),
        lambda x: ttnn.all_to_all(x, 0, 1, cluster_axis=1),
        lambda x: ttnn.mesh_partition(x, 1),
        lambda x: ttnn.broadcast(x, (0, 2), cluster_axis=1),
        lambda x: ttnn.all_broadcast(x, cluster_axis=0)[1],
        lambda x: ttnn.point_to_point(x, (0, 1), (1, 3)),
    ):
        assert_holds(move(tensor), shards_of(move(distribute(held, mesh))))


@pytest.mark.parametrize("op", [ReduceType.Sum, ReduceType.Mean, ReduceType.Max])
@pytest.mark.parametrize("topology", TOPOLOGIES)
def test_a_reduction_is_rounded_once(mesh, op, topology):
    tensor, held = placed(random_shards(8, 9, 100), mesh)
    total = reference.all_reduce(held, op, topology)
    assert_holds(ttnn.all_reduce(tensor, op, topology=topology), total)
    scattered = ttnn.reduce_scatter(tensor, -1, op, topology=topology)
    assert_holds(scattered, reference.reduce_scatter(held, -1, op, topology))
    if op is ReduceType.Sum:
        assert not torch.equal(rounded(total[0]), rounded(total[0].bfloat16()))


def test_lists_and_output_tensors(mesh):
    tensor, held = placed(random_shards(8, 2, 20), mesh)
    items = ttnn.get_device_tensors(tensor)
    total, joined = reference.all_reduce(held), reference.all_gather(held, 1)
    assert_holds(ttnn.aggregate_as_tensor(ttnn.all_reduce(items)), total)
    output, _ = placed([torch.zeros(2, 160)] * 8, mesh)
    ttnn.all_gather(items, 1, output_tensor=ttnn.get_device_tensors(output))
    assert_holds(output, joined)
    assert ttnn.all_reduce(tensor, output_tensor=tensor) is tensor
    assert_holds(tensor, total)


def test_a_result_has_the_first_inputs_dtype(mesh):
    a, held = placed(random_shards(8, 4, 40), mesh)
    plain = [shard.bfloat16() for shard in random_shards(8, 4, 40, seed=1)]
    b = distribute(plain, mesh)
    sums = [x + y for x, y in zip(held, plain, strict=True)]
    assert_holds(ttnn.add(a, b), sums)
    assert_holds(ttnn.add(b, a, dtype=ttnn.bfloat4_b), sums, ttnn.bfloat4_b)
    assert_same_bits(shards_of(ttnn.add(b, a)), [x.bfloat16() for x in sums])
    assert_same_bits(shards_of(ttnn.add(a, b, dtype=ttnn.float32)), sums)
    assert_holds(ttnn.transpose(a, 0, 1), [x.T for x in held])
    assert_same_bits(shards_of(ttnn.typecast(a, ttnn.bfloat16)), [x.bfloat16() for x in held])
    assert ttnn.argmax(a, -1).dtype is ttnn.uint32


def test_a_product_is_rounded_from_float32(mesh):
    generator = torch.Generator().manual_seed(0)
    x, weight = torch.randint(-60, 60, (2, 48, 48), generator=generator).float()  # Exact sums.
    tensors = [ttnn.from_torch(each, ttnn.bfloat8_b, device=mesh) for each in (x, weight)]
    assert_holds(ttnn.matmul(*tensors), [x @ weight] * 8)


def test_what_map_shards_writes_is_rounded(mesh):
    tensor, held = placed(random_shards(8, 2, 20), mesh)
    tripled = [(x * 3).bfloat16() for x in held]
    assert_same_bits(shards_of(ttnn.map_shards(lambda x: x.mul_(3), tensor)), tripled)
    assert_holds(tensor, tripled)


def test_refusals_leave_the_tensors_as_they_were(mesh):
    shards = random_shards(8, 2, 32)
    tensor, _ = placed(shards, mesh)
    plain = ttnn.typecast(tensor, ttnn.bfloat16)
    items, others = ttnn.get_device_tensors(tensor), ttnn.get_device_tensors(plain)
    calls = {
        "bfloat8_b needs TILE_LAYOUT": lambda: ttnn.from_torch(
            shards[0], ttnn.bfloat8_b, layout=ttnn.ROW_MAJOR_LAYOUT
        ),
        "embedding: the layout": lambda: ttnn.embedding(
            ttnn.argmax(plain, 0), plain, layout=ttnn.ROW_MAJOR_LAYOUT, dtype=ttnn.bfloat8_b
        ),
        "takes real numbers": lambda: ttnn.from_torch(shards[0] * 1j, ttnn.bfloat8_b),
        "which torch lacks": lambda: ttnn.to_torch(others[0], ttnn.bfloat8_b),
        "output_tensor has dtype DataType.BFLOAT8_B": lambda: ttnn.all_reduce(
            plain, output_tensor=tensor
        ),
        "output_tensor has dtype DataType.BFLOAT16": lambda: ttnn.all_reduce(
            items, output_tensor=others
        ),
        r"output_tensor.*\[2, 4\]": lambda: ttnn.reduce_scatter(tensor, 1, output_tensor=tensor),
        "item 7 has dtype": lambda: ttnn.all_gather(items[:7] + others[7:], 0),
        "x has dtype bfloat8_b": lambda: ttnn.all_reduce_fused(tensor, ttnn.AllReduceFusionOp.NONE),
    }
    for message, call in calls.items():
        with pytest.raises(ttnn.ArgumentError, match=message):
            call()
    assert_holds(tensor, shards)


with (CASES / "ttnn_shapes.csv").open(newline="") as table:
    TTNN_ROWS = [row for row in csv.DictReader(table) if row["dtype"].endswith("_b")]


@pytest.fixture(scope="module", params=TTNN_ROWS, ids=lambda row: f"{row['op']}-{row['shape']}")
def ttnn_case(request):
    """A row of the table with its inputs, and the stored outputs for each topology."""
    row = request.param
    assert not row["cluster_axis"]
    dtype, dim = getattr(ttnn, row["dtype"]), int(row["dim"])
    mesh_shape, shape = ([int(size) for size in row[key].split("x")] for key in ("mesh", "shape"))
    devices = math.prod(mesh_shape)
    if is_gather := row["op"].endswith("all_gather"):
        shape[dim] //= devices
    shards = random_shards(devices, *shape)
    held = [rounded(shard, dtype) for shard in shards]
    if is_gather:
        joined = rounded(torch.cat(held, dim), dtype).bfloat16()
        expected = dict.fromkeys(TOPOLOGIES, [joined] * devices)
    else:
        sums = {t: reference.reduce_scatter(held, dim, topology=t) for t in TOPOLOGIES}
        expected = {t: [rounded(x, dtype).bfloat16() for x in sums[t]] for t in TOPOLOGIES}
    return row, mesh_shape, dtype, dim, shards, expected


def test_shapes_from_ttnn(ttnn_case, target):
    row, mesh_shape, dtype, dim, shards, expected = ttnn_case
    is_line = row["op"] == "line_all_gather"
    topologies = [Topology.Linear] if is_line else TOPOLOGIES
    if (
        shards[0].numel() > 500_000
    ):  # Its output is 400 MB, so the targets share out the topologies.
        topologies = [topologies[TARGETS.index(target) % len(topologies)]]
    with target.open(mesh_shape) as mesh:
        tensor = ttnn.from_callback(shards.__getitem__, dtype, device=mesh, layout=ttnn.TILE_LAYOUT)
        for topology in topologies:
            options = {} if is_line else {"topology": topology}
            result = getattr(ttnn, row["op"])(
                tensor, dim, num_links=int(row["num_links"]), **options
            )
            assert (result.dtype, result.layout) == (dtype, ttnn.TILE_LAYOUT)
            for shard, want in zip(result._shards("test"), expected[topology], strict=True):
                assert torch.equal(shard.cpu().view(torch.int64), want.view(torch.int64))
