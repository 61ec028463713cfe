"""The dtypes and values of compute ops on every pair of dtypes, against torch or else NumPy."""

import itertools

import numpy as np
import pytest
import torch
from targets import shards_of

import ttnn_ccl as ttnn

UNSIGNED = [torch.uint8, torch.uint16, torch.uint32, torch.uint64]
INTEGERS = [torch.bool, torch.int8, torch.int16, torch.int32, torch.int64, *UNSIGNED]
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.complex64]
BINARY = {
    "add": (torch.add, np.add),
    "subtract": (torch.subtract, np.subtract),
    "multiply": (torch.multiply, np.multiply),
    "divide": (torch.divide, np.divide),
    "concat": (lambda a, b: torch.cat([a, b]), lambda a, b: np.concatenate([a, b])),
}


@pytest.fixture
def mesh(backend):
    with ttnn.create_mesh_device((2,), backend=backend) as opened:
        yield opened


def extremes(dtype):
    if dtype == torch.bool:
        return torch.tensor([True, True, True, True])
    if dtype in INTEGERS:
        limits = torch.iinfo(dtype)
        return torch.tensor([1, -3 if limits.min else 3, 100, limits.max], dtype=dtype)
    values = torch.tensor([1, -3, 100.3, 1e4], dtype=torch.float64)
    return (values * (1 + 2j) if dtype.is_complex else values).to(dtype)


def on_mesh(op, mesh, *tensors, **options):
    return shards_of(op(*[ttnn.from_torch(each, device=mesh) for each in tensors], **options))[1]


@pytest.mark.parametrize("name", BINARY)
def test_every_pair_of_dtypes(mesh, name):
    by_torch, by_numpy = BINARY[name]
    op = (lambda a, b: ttnn.concat([a, b])) if name == "concat" else getattr(ttnn, name)
    for first, second in itertools.product(INTEGERS + FLOATS, repeat=2):
        a, b = extremes(first), extremes(second).roll(1) if second in FLOATS else extremes(second)
        if name == "subtract" and first == second == torch.bool:  # Neither library has it.
            continue
        try:
            expected = by_torch(a, b)
        except RuntimeError:
            if first in FLOATS or second in FLOATS:
                kind = first if first in FLOATS else second
                expected = by_torch(a.to(kind), b.to(kind))
            else:
                expected = torch.from_numpy(by_numpy(a.numpy(), b.numpy()))
        actual = on_mesh(op, mesh, a, b)
        if name == "divide" and first in INTEGERS and second in INTEGERS:
            assert actual.is_floating_point()  # torch gives float32, and NumPy float64.
            actual, expected = actual.float(), expected.float()
        torch.testing.assert_close(
            actual, expected, equal_nan=True, msg=lambda text, a=a, b=b: f"{a}, {b}: {text}"
        )


def test_unsigned_and_signed_meet_in_a_type_that_holds_both(mesh):
    a, b = torch.tensor([1], dtype=torch.uint32), torch.tensor([-3], dtype=torch.int32)
    assert on_mesh(ttnn.add, mesh, a, b).tolist() == on_mesh(ttnn.add, mesh, b, a).tolist() == [-2]
    assert on_mesh(lambda *x: ttnn.concat(x), mesh, a, b).tolist() == [1, -3]


@pytest.mark.parametrize("other", [torch.int32, torch.bfloat16, torch.float8_e4m3fn], ids=str)
def test_float8_is_computed_in_float32(mesh, other):
    a, b = torch.tensor([1.5, -16]).to(torch.float8_e4m3fn), torch.tensor([2, 4]).to(other)
    total = on_mesh(ttnn.add, mesh, a, b)
    assert total.float().tolist() == [3.5, -12]
    assert total.dtype == (other if other.is_floating_point else a.dtype)


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_a_sum_of_integers_is_int64(mesh, dtype):
    x = torch.full((2, 3), 100).to(dtype)
    each = 1 if dtype == torch.bool else 100
    total = on_mesh(ttnn.sum, mesh, x)
    assert (total.dtype, total.item()) == (torch.int64, 6 * each)
    assert on_mesh(ttnn.sum, mesh, x, dim=1).tolist() == [3 * each] * 2
    assert on_mesh(ttnn.experimental.fast_reduce_nc, mesh, x, dims=[0]).tolist() == [[2 * each] * 3]


@pytest.mark.parametrize("number", [True, 3, -2.5])
@pytest.mark.parametrize("dtype", INTEGERS + FLOATS, ids=str)
def test_a_number_promotes_as_in_torch(mesh, dtype, number):
    x = torch.tensor([1, 7]).to(dtype)
    product = on_mesh(lambda x: x * number, mesh, x)
    assert product.dtype == torch.result_type(x, number)
    assert product.tolist() == [each * number for each in x.tolist()]


@pytest.mark.parametrize(
    ("dtype", "stats", "tolerance"),
    [
        (torch.float64, ttnn.float64, 1e-12),
        (torch.float32, ttnn.float32, 1e-6),
        (torch.float16, ttnn.float32, 1e-3),
        (torch.bfloat16, ttnn.bfloat16, 1e-2),
    ],
)
@pytest.mark.parametrize("width", [5, 512])
def test_a_split_norm_has_its_inputs_precision(mesh, dtype, stats, tolerance, width):
    whole = (torch.randn(3, width, generator=torch.Generator().manual_seed(0)) * 100).to(dtype)
    x = ttnn.from_torch(whole, device=mesh, mesh_mapper=ttnn.ShardTensorToMesh(mesh, -1))
    sums = ttnn.all_gather(ttnn.rms_norm_pre_all_gather(x), -1)
    normed = torch.cat(shards_of(ttnn.rms_norm_post_all_gather(x, sums)), -1)
    assert (sums.dtype, normed.dtype) == (stats, dtype)
    expected = torch.nn.functional.rms_norm(whole.double(), [width], eps=1e-12)
    torch.testing.assert_close(normed.double(), expected, rtol=tolerance, atol=1e-7)


def test_a_split_norm_on_a_square_mesh_uses_the_axis_that_was_gathered(backend):
    with ttnn.create_mesh_device((2, 2), backend=backend) as mesh:
        x = ttnn.from_callback(lambda device: torch.ones(1, 3 - device // 2), device=mesh)
        sums = ttnn.rms_norm_pre_all_gather(x)
        down = ttnn.rms_norm_post_all_gather(x, ttnn.all_gather(sums, -1, cluster_axis=0))
        assert torch.cat(shards_of(down), -1).unique().tolist() == [1]
        with pytest.raises(ttnn.ArgumentError, match="do not form equally wide groups"):
            ttnn.rms_norm_post_all_gather(x, ttnn.all_gather(sums, -1, cluster_axis=1))


def test_integers_are_not_rounded_to_float32_on_the_way(mesh):
    def on_mesh(value, dtype=torch.int32):
        return ttnn.from_torch(torch.tensor([value], dtype=dtype), device=mesh)

    results = [
        ttnn.div(on_mesh(2**25 + 2), on_mesh(2), dtype=ttnn.int32),
        ttnn.multiply(on_mesh(2**24 + 1), 1.0, dtype=ttnn.int32),
        ttnn.pad(on_mesh(0, torch.int64), [(0, 1)], 2**53 + 1),
    ]
    assert [shards_of(each)[0][-1].item() for each in results] == [2**24 + 1, 2**24 + 1, 2**53 + 1]
