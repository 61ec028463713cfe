"""Any mix of updates gives the reference's total, for at most one collective."""

import math
from dataclasses import dataclass

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from reducer_reference import (
    ACCUMULATORS,
    OPS,
    Spread,
    Update,
    group_axes,
    has_run,
    slices,
    totals,
)
from reference import assert_same_bits, groups_of
from targets import shards_of

import ttnn_ccl as ttnn

SMALL_INTEGERS = [torch.int16, torch.int8, torch.uint8, torch.uint16]
NARROWER = {
    torch.float32: [torch.bfloat16, torch.float16, torch.float8_e4m3fn],
    torch.float16: [torch.float8_e4m3fn],
    torch.bfloat16: [torch.float8_e4m3fn],
    torch.int32: [*SMALL_INTEGERS, torch.bool],
    torch.int64: [*SMALL_INTEGERS, torch.bool, torch.int32, torch.uint32],
}
SHAPES = [(7, 5), (8, 16), (3, 67), (9,), (5, 2, 3), (1, 1), (2, 1031), (4, 0), (0, 3), ()]


@dataclass
class Case:
    """Sums of its values are exact in every dtype and order, unless it is `rough`."""

    rng: object
    mesh_shape: tuple
    rough: bool = False

    def __post_init__(self):
        pick, axes = self.rng.choice, range(len(self.mesh_shape))
        self.generator = torch.Generator().manual_seed(self.rng.getrandbits(32))
        self.shape = pick(SHAPES)
        self.dtype = pick(ACCUMULATORS[:3] if self.rough else ACCUMULATORS)
        self.op = "sum" if self.rough else pick(["sum", *OPS])
        self.cluster_axis = pick([None, None, *axes])
        self.replication = pick(["all", "all", "none"]) if self.shape else "all"
        self.dim = pick([None, pick(range(-len(self.shape), len(self.shape)) or [None])])
        if self.replication == "none":
            self.dim = pick([None, 0, -len(self.shape)])
        self.result_dtype = None if self.rough else pick([None, None, *self.alike(self.dtype)])
        # Else nearly every case would vary along every axis.
        self.never_varied = self.some_axes()
        self.init = pick([None, None, 3, self.dense(axes if self.cluster_axis is None else ())])
        if isinstance(self.init, Spread) and self.cluster_axis is not None:
            self.init = self.dense({self.cluster_axis} | self.some_axes())
        self.updates = [self.update() for _ in range(pick([0, 1, 2, 3, 3, 4]))]

    @staticmethod
    def alike(dtype):
        return [each for each in ACCUMULATORS if each.is_floating_point == dtype.is_floating_point]

    def some_axes(self):
        return {axis for axis in range(len(self.mesh_shape)) if self.rng.random() < 0.35}

    def values(self, shape, dtype):
        if self.rough:
            return torch.randn(shape, generator=self.generator).to(dtype)
        top = 2 if self.op == "sum" else 100
        low = -top if dtype.is_signed else 0
        return torch.randint(low, top + 1, shape, generator=self.generator).to(dtype)

    def spread(self, replicated, shape_of):
        dtype = self.rng.choice([self.dtype, self.rng.choice(NARROWER[self.dtype])])
        return Spread.of(self.mesh_shape, replicated, lambda at: self.values(shape_of(at), dtype))

    def dense(self, replicated):
        return self.spread(replicated, lambda _: self.shape)

    def update(self):
        x_axes = self.never_varied | self.some_axes()
        if not self.shape or self.rng.random() < 0.5:
            return Update(self.dense(x_axes))
        index_axes = self.rng.choice([x_axes, self.never_varied | self.some_axes()])
        rows = self.shape[0]
        choices = [(0,), (2, 0)] + [(1,), (3,), (6,), (2, 2), ()] * (rows > 0)
        if rows > 0 and math.prod(self.mesh_shape) < 9:
            choices.append((35,))  # More than a warp reads at once.
        dims = Spread.of(self.mesh_shape, x_axes | index_axes, lambda _: self.rng.choice(choices))
        dtype = self.rng.choice([torch.int64, torch.int32, torch.uint32, *SMALL_INTEGERS])

        def index(at):
            return torch.randint(max(rows, 1), dims.shards[at], generator=self.generator).to(dtype)

        return Update(
            self.spread(x_axes, lambda at: dims.shards[at] + self.shape[1:]),
            Spread.of(self.mesh_shape, index_axes, index),
        )

    def run(self, mesh):
        """The result, once its cost and its replicas have been checked."""
        mesh.clear_program_cache()
        reducer = ttnn.alloc_reducer(
            self.shape,
            self.dtype,
            self.rng.choice([self.op, OPS[self.op]]),
            mesh_device=mesh,
            replication=self.replication,
            init=self.init.on(mesh) if isinstance(self.init, Spread) else self.init,
            cluster_axis=self.cluster_axis,
        )
        for update in self.updates:
            update.apply(reducer, mesh)
        assert mesh.num_program_cache_entries() == 0
        result = ttnn.finalize_reducer(reducer, self.dim, dtype=self.result_dtype)
        self.check_cost(mesh)
        self.check_replicas(result)
        return shards_of(result)

    def check_cost(self, mesh):
        """One collective along just the axes where an update varied, or none."""
        within = group_axes(self.mesh_shape, self.cluster_axis)
        varied = {axis for update in self.updates for axis in within - update.replicated}
        is_whole = self.replication == "all"
        sends = is_whole and bool(varied)
        scatters = sends and self.dim is not None and varied == within
        partitions = is_whole and self.dim is not None and not scatters
        assert mesh.num_program_cache_entries() == sends + partitions
        if sends:
            op, *dim = (ttnn.reduce_scatter, self.dim) if scatters else (ttnn.all_reduce,)
            axis = min(varied) if len(varied) == 1 else None
            assert has_run(mesh, op, self.shape, self.dtype, *dim, cluster_axis=axis)

    @property
    def split_dim(self):
        return 0 if self.replication == "none" else self.dim

    def check_replicas(self, result):
        """The result says that it is replicated just where it must be, and there it is."""
        shards, within = shards_of(result), group_axes(self.mesh_shape, self.cluster_axis)
        inputs = [*self.updates, *[self.init] * isinstance(self.init, Spread)]
        for axis in group_axes(self.mesh_shape, None):
            is_equal = all(axis in each.replicated for each in inputs)
            if axis in within:
                is_equal = self.split_dim is None
            assert bool(result._replicated_axes() >> axis & 1) == is_equal
            for group in groups_of(self.mesh_shape, axis) * is_equal:
                assert_same_bits([shards[at] for at in group], [shards[group[0]]] * len(group))

    def expected(self, of=lambda values: values):
        def changed(spread):
            return Spread([of(shard.double()) for shard in spread.shards], spread.replicated)

        updates, init = self.updates, self.init
        if self.rough:
            updates = [Update(changed(each.x), each.index) for each in updates]
            init = changed(init) if isinstance(init, Spread) else init
        wholes = totals(
            self.mesh_shape, self.shape, self.dtype, self.op, updates, self.cluster_axis, init
        )
        if self.split_dim is None:
            return wholes
        return slices(wholes, self.mesh_shape, self.cluster_axis, self.split_dim)

    def check_exactly(self, mesh):
        expected = [total.to(self.result_dtype or self.dtype) for total in self.expected()]
        assert_same_bits(self.run(mesh), expected)


randoms = st.randoms(use_true_random=True)


@settings(max_examples=2 * settings().max_examples)
@given(rng=randoms)
@pytest.mark.parametrize("mesh_shape", [(2, 4), (3, 2), (1, 3), (4, 1), (5,), (1, 1)], ids=str)
def test_any_mix_of_updates(backend, mesh_shape, rng):
    with ttnn.create_mesh_device(mesh_shape, backend=backend) as mesh:
        Case(rng, mesh_shape).check_exactly(mesh)


@settings(max_examples=settings().max_examples // 2)
@given(rng=randoms)
@pytest.mark.parametrize("mesh_shape", [(5, 7), (33,)], ids=str)
def test_more_than_32_devices(backend, mesh_shape, rng):
    with ttnn.create_mesh_device(mesh_shape, backend=backend) as mesh:
        Case(rng, mesh_shape).check_exactly(mesh)


@settings(max_examples=settings().max_examples // 2)
@given(rng=randoms)
def test_every_way_to_run(target, rng):
    with target.open((2, 3)) as mesh:
        Case(rng, (2, 3)).check_exactly(mesh)


@settings(max_examples=2 * settings().max_examples)
@given(rng=randoms)
def test_sums_that_round_are_close_to_float64(mesh, rng):
    case = Case(rng, tuple(mesh.shape), rough=True)
    shards, bounds = case.run(mesh), case.expected(torch.abs)
    # An element is rounded at most once for each of its terms.
    for got, want, bound, terms in zip(
        shards, case.expected(), bounds, case.expected(torch.ones_like), strict=True
    ):
        assert got.shape == want.shape
        assert ((got - want).abs() <= bound * terms * torch.finfo(case.dtype).eps).all()


@given(rng=randoms)
def test_lists_of_any_alignment_and_strides(mesh, rng):
    def placed(shard):
        offset, step = rng.randrange(4), rng.choice([1, 1, 1, 2])
        room = torch.empty(offset + step * shard.numel(), dtype=shard.dtype, device=mesh.backend)
        return room[offset::step].view(shard.shape).copy_(shard)

    class Listed(Spread):
        def on(self, mesh):
            return [placed(shard) for shard in self.shards]

    case = Case(rng, tuple(mesh.shape))
    case.updates = [
        Update(Listed(each.x.shards), each.index and Listed(each.index.shards))
        for each in case.updates
    ]
    case.check_exactly(mesh)
