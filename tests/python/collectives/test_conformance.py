"""Every backend, execution, instruction set and topology against the reference, bit for bit."""

import csv
import functools
import itertools
import math
from dataclasses import dataclass
from pathlib import Path

import pytest
import reference
import torch
from hypothesis import given
from hypothesis import strategies as st
from reference import FLOATS, INTEGERS, OPAQUE, assert_same_bits, per_group
from targets import TOPOLOGIES, distribute, shards_of

import ttnn_ccl as ttnn
from ttnn_ccl import AllReduceStrategy, ReduceType, Topology

every_topology = pytest.mark.parametrize("topology", TOPOLOGIES, ids=lambda each: each.name)
MESH_SHAPES = [(1, 1), (1, 2), (3,), (1, 5), (1, 8), (2, 4), (3, 3), (7, 1), (1, 11), (4, 5)]
any_dtype = st.sampled_from(FLOATS + INTEGERS + OPAQUE)
SIZES = st.sampled_from([1, 2, 3, 4, 7, 8, 16, 17, 32, 64, 100, 0])


@dataclass
class Case:
    mesh_shape: tuple
    cluster_axis: int | None
    num_links: int
    shape: list
    dim: int
    seed: int

    @property
    def devices(self):
        return math.prod(self.mesh_shape)

    def shards(self, make, dtype, shape_of=None):
        generator = torch.Generator().manual_seed(self.seed)
        shapes = [shape_of(i) if shape_of else self.shape for i in range(self.devices)]
        return [make(shape, dtype, generator) for shape in shapes]

    def ragged(self, lengths):
        def shape_of(device):
            shape = list(self.shape)
            if lengths:
                shape[self.dim] = lengths[device % len(lengths)]
            return shape

        return shape_of

    def run(self, target, op, shards, *args, **options):
        with target.open(self.mesh_shape) as mesh:
            tensor = distribute(shards, mesh)
            result = op(
                tensor, *args, cluster_axis=self.cluster_axis, num_links=self.num_links, **options
            )
            assert_same_bits(shards_of(tensor), shards)
            return shards_of(result)

    def expect(self, collective, shards, *args):
        return per_group(collective, shards, self.mesh_shape, self.cluster_axis, *args)


@st.composite
def cases(draw):
    mesh_shape = draw(st.sampled_from(MESH_SHAPES))
    shape = draw(st.lists(SIZES, min_size=1, max_size=5).filter(lambda s: math.prod(s) < 20_000))
    return Case(
        mesh_shape,
        draw(st.sampled_from([None, *range(len(mesh_shape))])),
        draw(st.integers(1, 4)),
        shape,
        draw(st.integers(-len(shape), len(shape) - 1)),
        draw(st.integers(0, 2**16)),
    )


def operators_for(dtype):
    return [op for op in ReduceType if dtype.is_floating_point or op is not ReduceType.Mean]


REDUCTIONS = [(dtype, op) for dtype in FLOATS + INTEGERS for op in operators_for(dtype)]
# Float sums are where order and rounding show, so they get half of the examples.
reductions = st.sampled_from(REDUCTIONS) | st.tuples(
    st.sampled_from(FLOATS), st.just(ReduceType.Sum)
)


@every_topology
@given(cases(), any_dtype, st.none() | st.lists(SIZES, min_size=3))
def test_all_gather(target, topology, case, dtype, lengths):
    shards = case.shards(reference.random_bits, dtype, case.ragged(lengths))
    expected = case.expect(reference.all_gather, shards, case.dim)
    assert_same_bits(
        case.run(target, ttnn.all_gather, shards, case.dim, topology=topology), expected
    )
    if topology is Topology.Linear:
        assert_same_bits(case.run(target, ttnn.line_all_gather, shards, case.dim), expected)


@every_topology
@given(cases(), reductions)
def test_reduce_scatter(target, topology, case, reduction):
    dtype, op = reduction
    shards = case.shards(reference.random_values, dtype)
    actual = case.run(target, ttnn.reduce_scatter, shards, case.dim, op, topology=topology)
    expected = case.expect(reference.reduce_scatter, shards, case.dim, op, topology)
    assert_same_bits(actual, expected, any_nan=True)


@every_topology
@given(cases(), reductions, st.sampled_from(AllReduceStrategy))
def test_all_reduce(target, topology, case, reduction, strategy):
    dtype, op = reduction
    if topology is not Topology.Direct:
        strategy = AllReduceStrategy.AUTO
    shards = case.shards(reference.random_values, dtype)
    actual = case.run(target, ttnn.all_reduce, shards, op, topology=topology, strategy=strategy)
    assert_same_bits(actual, case.expect(reference.all_reduce, shards, op, topology), any_nan=True)
    for group in reference.groups_of(case.mesh_shape, case.cluster_axis):
        assert_same_bits([actual[device] for device in group], [actual[group[0]]] * len(group))


@every_topology
@given(cases(), any_dtype, st.integers(0, 4), st.none() | st.lists(SIZES, min_size=3))
def test_all_to_all(target, topology, case, dtype, split_dim, lengths):
    split_dim %= len(case.shape)
    shards = case.shards(reference.random_bits, dtype, case.ragged(lengths))
    actual = case.run(target, ttnn.all_to_all, shards, split_dim, case.dim, topology=topology)
    assert_same_bits(actual, case.expect(reference.all_to_all, shards, split_dim, case.dim))


@every_topology
@given(
    cases(),
    any_dtype,
    st.none() | st.lists(SIZES, min_size=3),
    st.integers(0, 99),
    st.integers(0, 99),
)
def test_broadcasts_and_point_to_point(target, topology, case, dtype, lengths, sender, receiver):
    shards = case.shards(reference.random_bits, dtype, case.ragged(lengths))
    sender, receiver = sender % case.devices, receiver % case.devices
    coordinates = list(itertools.product(*map(range, case.mesh_shape)))
    groups = reference.groups_of(case.mesh_shape, case.cluster_axis)
    options = {"topology": topology, "num_links": case.num_links}

    def sent_to(devices):
        return [shards[sender if i in devices else i] for i in range(case.devices)]

    with target.open(case.mesh_shape) as mesh:
        tensor = distribute(shards, mesh)
        result = ttnn.point_to_point(tensor, coordinates[sender], coordinates[receiver], **options)
        assert_same_bits(shards_of(result), sent_to([receiver]))

        options["cluster_axis"] = case.cluster_axis
        result = ttnn.broadcast(tensor, coordinates[sender], **options)
        assert_same_bits(shards_of(result), sent_to(next(g for g in groups if sender in g)))

        entries = ttnn.all_broadcast(tensor, **options)
        assert len(entries) == len(groups[0])
        for rank, entry in enumerate(entries):
            expected = case.expect(lambda group, k: [group[k]] * len(group), shards, rank)
            assert_same_bits(entry._shards("test"), expected)

        result = ttnn.mesh_partition(tensor, case.dim, case.cluster_axis)
        assert_same_bits(shards_of(result), case.expect(reference.mesh_partition, shards, case.dim))


@every_topology
def test_long_messages_are_moved_in_place_and_in_pieces(target, topology):
    shards = Case((5,), None, 1, [10, 70_001], 0, 6).shards(reference.random_bits, torch.int16)
    with target.open((5,)) as mesh:
        tensor = distribute(shards, mesh)
        exchanged = ttnn.all_to_all(tensor, 1, 0, topology=topology)
        assert_same_bits(shards_of(exchanged), reference.all_to_all(shards, 1, 0))
        other = distribute(shards[::-1], mesh)
        assert ttnn.point_to_point(tensor, 0, 3, topology=topology, output_tensor=other) is other
        assert_same_bits(shards_of(other), [shards[i] for i in (4, 3, 2, 0, 0)])
        ttnn.broadcast(tensor, 1, topology=topology, output_tensor=tensor)
        assert_same_bits(shards_of(tensor), [shards[1]] * 5)


@every_topology
def test_every_dtype_and_operator(target, topology):
    case = Case((1, 6), None, 1, [3, 6 * 70], 1, seed=1)
    for dtype, op in REDUCTIONS:
        for make in (reference.random_values, reference.random_bits):
            shards = case.shards(make, dtype)
            actual = case.run(target, ttnn.reduce_scatter, shards, 1, op, topology=topology)
            assert_same_bits(
                actual, reference.reduce_scatter(shards, 1, op, topology), any_nan=True
            )


@every_topology
def test_groups_may_differ_in_shape(target, topology):
    case = Case((2, 3), 1, 1, [], 0, seed=2)
    shards = case.shards(reference.random_values, torch.float16, lambda i: [5 + i // 3, 40])
    for name, args in (("all_gather", (1,)), ("reduce_scatter", (0,)), ("all_reduce", ())):
        actual = case.run(target, getattr(ttnn, name), shards, *args, topology=topology)
        extra = () if name == "all_gather" else (ReduceType.Sum, topology)
        expected = case.expect(getattr(reference, name), shards, *args, *extra)
        assert_same_bits(actual, expected, any_nan=True)


@every_topology
@pytest.mark.parametrize("devices", [33, 100, 256])
@pytest.mark.parametrize("execution", ["tiled", "concurrent"])
def test_large_groups(backend, execution, topology, devices):
    shards = Case((devices,), None, 1, [2, 600], 1, 3).shards(
        reference.random_values, torch.bfloat16
    )
    shards = [shard.nan_to_num(1, 2, 3).clamp(-9, 9) for shard in shards]
    with ttnn.create_mesh_device((1, devices), backend=backend, execution=execution) as mesh:
        tensor = distribute(shards, mesh)
        reduced = ttnn.all_reduce(tensor, topology=topology)
        assert_same_bits(shards_of(reduced), reference.all_reduce(shards, topology=topology))
        gathered = ttnn.all_gather(tensor, 1, topology=topology)
        assert_same_bits(shards_of(gathered), reference.all_gather(shards, 1))


@every_topology
def test_all_reduce_in_place_and_beyond_the_cache(target, topology):
    shards, expected = _long_sum(topology)
    with target.open((1, 5)) as mesh:
        tensor = distribute(shards, mesh)
        assert (
            ttnn.all_reduce(tensor, topology=topology, num_links=2, output_tensor=tensor) is tensor
        )
        assert_same_bits(shards_of(tensor), expected)


@functools.cache
def _long_sum(topology):
    generator = torch.Generator().manual_seed(4)
    shards = [torch.randn(1_500_003, generator=generator).bfloat16() for _ in range(5)]
    return shards, reference.all_reduce(shards, topology=topology)


with (Path(__file__).parents[1] / "cases" / "ttnn_shapes.csv").open(newline="") as table:
    TTNN_ROWS = [row for row in csv.DictReader(table) if not row["dtype"].endswith("_b")]


def _sizes(text):
    return tuple(map(int, text.split("x")))


@pytest.fixture(
    scope="module",
    params=TTNN_ROWS,
    ids=lambda row: "-".join(row[key] for key in ("op", "mesh", "shape", "dtype")),
)
def ttnn_case(request):
    """A row of the table with its inputs, and its outputs for each topology."""
    row = request.param
    axis = int(row["cluster_axis"]) if row["cluster_axis"] else None
    dims = [int(row["dim"])] if row["dim"] else []
    case = Case(_sizes(row["mesh"]), axis, int(row["num_links"]), list(_sizes(row["shape"])), 0, 5)
    dtype = getattr(torch, row["dtype"])
    if row["op"].endswith("all_gather"):
        case.shape[dims[0]] //= case.devices if axis is None else case.mesh_shape[axis]
        shards = case.shards(reference.random_bits, dtype)
        expected = dict.fromkeys(TOPOLOGIES, case.expect(reference.all_gather, shards, *dims))
    else:
        shards = case.shards(lambda s, dtype, g: torch.randn(s, generator=g).to(dtype), dtype)
        collective = getattr(reference, row["op"])
        expected = {
            t: case.expect(collective, shards, *dims, ReduceType.Sum, t) for t in TOPOLOGIES
        }
    return row, case, dims, shards, expected


def test_shapes_from_ttnn(ttnn_case, target):
    row, case, dims, shards, expected = ttnn_case
    layout = ttnn.TILE_LAYOUT if row["layout"] == "tile" else ttnn.ROW_MAJOR_LAYOUT
    options = {"cluster_axis": case.cluster_axis, "num_links": case.num_links}
    with target.open(case.mesh_shape) as mesh:
        tensor = ttnn.from_callback(shards.__getitem__, device=mesh, layout=layout)
        for topology in [Topology.Linear] if row["op"] == "line_all_gather" else TOPOLOGIES:
            if row["op"] != "line_all_gather":
                options["topology"] = topology
            result = getattr(ttnn, row["op"])(tensor, *dims, **options)
            assert result.layout is layout
            assert_same_bits(result._shards("test"), expected[topology])
