"""Special values, the order of sums, and updates that collide."""

import math

import pytest
import reference
import torch
from reducer_reference import FLOAT_ACCUMULATORS, OPS, Spread, Update, slices, totals
from reference import assert_same_bits, random_bits, random_values
from targets import distribute, shards_of

import ttnn_ccl as ttnn

both_replications = pytest.mark.parametrize("replication", ["all", "none"])
dense_and_indexed = pytest.mark.parametrize("indexed", [False, True], ids=["dense", "indexed"])


@pytest.fixture
def generator():
    return torch.Generator().manual_seed(0)


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


def check(mesh, shape, dtype, op, updates, replication="all"):
    reducer = ttnn.alloc_reducer(shape, dtype, op, mesh_device=mesh, replication=replication)
    for update in updates:
        update.apply(reducer, mesh)
    expected = [total.to(dtype) for total in totals(mesh.shape, shape, dtype, op, updates)]
    if replication == "none":
        expected = slices(expected, mesh.shape, None, 0)
    assert_same_bits(shards_of(ttnn.finalize_reducer(reducer)), expected, any_nan=True)


def as_updates(terms, indexed):
    """`terms` is [updates, devices, rows, ...]."""
    index = Spread([torch.arange(terms.shape[2])] * terms.shape[1]) if indexed else None
    return [Update(Spread(list(each)), index) for each in terms]


@both_replications
@dense_and_indexed
@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("dtype", FLOAT_ACCUMULATORS, ids=str)
def test_nan_infinities_zeros_and_subnormals(backend, dtype, op, indexed, replication):
    info = torch.finfo(dtype)
    least, half_normal = info.smallest_normal * info.eps, info.smallest_normal / 2
    specials = [0.0, -0.0, least, -3 * least, half_normal, math.inf, -math.inf, math.nan]
    # Every choice of a value for each of two updates on each of two devices.
    terms = torch.cartesian_prod(*[torch.tensor(specials, dtype=torch.float64)] * 4)
    updates = as_updates(terms.T.to(dtype).reshape(2, 2, 8, 512), indexed)
    with ttnn.create_mesh_device((1, 2), backend=backend) as mesh:
        check(mesh, (8, 512), dtype, op, updates, replication)


@dense_and_indexed
def test_subnormals_are_kept_where_torch_flushes_them(mesh, indexed):
    least = torch.ones(4, 4, dtype=torch.int32).view(torch.float32)
    x = distribute([least] * 8, mesh)
    reducer = ttnn.alloc_reducer([4, 4], ttnn.float32, mesh_device=mesh)
    torch.set_flush_denormal(True)
    try:
        for _ in range(2):
            reducer.update(x, torch.arange(4) if indexed else None)
    finally:
        torch.set_flush_denormal(False)
    assert (shards_of(ttnn.finalize_reducer(reducer))[0].view(torch.int32) == 16).all()


@both_replications
@dense_and_indexed
@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("dtype", [torch.int32, torch.int64], ids=str)
def test_integers_use_every_bit_and_wrap(mesh, generator, dtype, op, indexed, replication):
    terms = random_bits((2, 8, 3, 11), dtype, generator)
    check(mesh, (3, 11), dtype, op, as_updates(terms, indexed), replication)


@pytest.mark.parametrize("init", [2**63 - 1, -(2**63), 2**53 + 1])
def test_an_integer_init_is_exact(mesh, init):
    reducer = ttnn.alloc_reducer([2], ttnn.int64, mesh_device=mesh, init=init)
    assert shards_of(ttnn.finalize_reducer(reducer))[7].tolist() == [init] * 2


def test_a_replicated_update_is_not_divided(backend, generator):
    values = torch.randn(1000, generator=generator)
    with ttnn.create_mesh_device((1, 7), backend=backend) as mesh:
        reducer = ttnn.alloc_reducer([1000], ttnn.float32, mesh_device=mesh)
        for x in (distribute([torch.zeros(1000)] * 7, mesh), ttnn.from_torch(values, device=mesh)):
            reducer.update(x)
        assert_same_bits(shards_of(ttnn.finalize_reducer(reducer)), [values] * 7)


@both_replications
@pytest.mark.parametrize("dtype", FLOAT_ACCUMULATORS, ids=str)
def test_dense_sums_have_a_fixed_order(target, generator, dtype, replication):
    terms = random_values((3, 11, 22, 301), dtype, generator)
    with target.open((1, 11)) as mesh:
        reducer = ttnn.alloc_reducer([22, 301], dtype, mesh_device=mesh, replication=replication)
        for each in terms:
            reducer.update(distribute(each, mesh))
        result = shards_of(ttnn.finalize_reducer(reducer))
    if replication == "all":
        expected = reference.all_reduce(list(sum(terms)))
    else:
        total = torch.zeros(22, 301, dtype=dtype)
        for each in terms:
            total = (total + reference.reduce(list(each.float()))).to(dtype)
        expected = total.chunk(11)
    assert_same_bits(result, expected, any_nan=True)


@pytest.mark.usefixtures("two_threads")
@pytest.mark.parametrize("width", [1, 300])
@pytest.mark.parametrize("dtype", FLOAT_ACCUMULATORS, ids=str)
def test_replicas_sum_rows_in_the_order_of_the_index(backend, generator, dtype, width):
    index = torch.randint(5, (9000 if width == 1 else 700,), generator=generator)
    x = torch.randn(len(index), width, generator=generator).to(dtype)
    expected = torch.stack([sum(x[index == row]) for row in range(5)])
    with ttnn.create_mesh_device((1, 3), backend=backend) as mesh:
        reducer = ttnn.alloc_reducer([5, width], dtype, mesh_device=mesh)
        reducer.update(ttnn.from_torch(x, device=mesh), index)
        assert_same_bits(shards_of(ttnn.finalize_reducer(reducer)), [expected] * 3)


@pytest.mark.usefixtures("two_threads")
@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("dtype", [*FLOAT_ACCUMULATORS, torch.int32, torch.int64], ids=str)
def test_threads_that_collide_on_rows_of_one_element_lose_nothing(backend, generator, dtype, op):
    """With more threads than devices, the CPU too uses atomics on such rows."""
    rows = 7 if dtype.itemsize > 2 else 999  # So that 16 bits hold every partial sum.
    index = torch.randint(rows, (100_000,), generator=generator)
    x = torch.randint(1, 3 if op == "sum" else 200, index.shape, generator=generator)
    how = {"sum": "sum", "max": "amax", "min": "amin"}[op]
    expected = torch.zeros(rows).scatter_reduce(0, index, x.float(), how, include_self=False)
    with ttnn.create_mesh_device((1, 1), backend=backend) as mesh:
        reducer = ttnn.alloc_reducer([rows], dtype, op, mesh_device=mesh)
        reducer.update(ttnn.from_torch(x.to(dtype), device=mesh), index)
        assert_same_bits(shards_of(ttnn.finalize_reducer(reducer)), [expected.to(dtype)])


@pytest.mark.usefixtures("two_threads")
@both_replications
@pytest.mark.parametrize("devices", [1, 3])
def test_updates_that_many_threads_share(backend, generator, devices, replication):
    def values(rows):
        return torch.randint(-9, 10, (rows, 4099), generator=generator).bfloat16()

    index = Spread([torch.randint(37, (70,), generator=generator) for _ in range(devices)])
    updates = [
        Update(Spread([values(37) for _ in range(devices)])),
        Update(Spread([values(70) for _ in range(devices)]), index),
    ]
    with ttnn.create_mesh_device((devices,), backend=backend) as mesh:
        check(mesh, (37, 4099), torch.float32, "sum", updates, replication)
