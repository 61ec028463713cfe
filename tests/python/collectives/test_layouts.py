"""The shapes that have kernels, tiles or formulations of their own, bit for bit."""

import pytest
import reference
import torch
from reference import assert_same_bits, per_group
from targets import distribute, shards_of

import ttnn_ccl as ttnn
from ttnn_ccl import _core
from ttnn_ccl._compute import matmul as _matmul


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32, torch.uint8])
@pytest.mark.parametrize("width", [1, 3, 6, 9, 17, 32, 33, 40, 48, 2056])
@pytest.mark.parametrize(("shape", "axis"), [((1, 8), None), ((3, 2), 0), ((2, 11), 1)])
def test_parts_that_take_turns_in_each_row(backend, dtype, width, shape, axis):
    devices = shape[0] * shape[1]
    group = devices if axis is None else shape[axis]
    rows = 16 * (1 + 100 // width)
    generator = torch.Generator().manual_seed(width)
    wholes = [
        reference.random_values((rows, width * group), dtype, generator) for _ in range(devices)
    ]
    parts = [whole[:, :width].contiguous() for whole in wholes]
    with ttnn.create_mesh_device(shape, backend=backend) as mesh:
        gathered = shards_of(ttnn.all_gather(distribute(parts, mesh), -1, axis))
        scattered = shards_of(ttnn.reduce_scatter(distribute(wholes, mesh), -1, cluster_axis=axis))
    assert_same_bits(gathered, per_group(reference.all_gather, parts, shape, axis, -1))
    expected = per_group(reference.reduce_scatter, wholes, shape, axis, -1)
    assert_same_bits(scattered, expected, any_nan=True)


@pytest.mark.parametrize("length", [1, 6, 33, 5001, 300_003])
def test_parts_of_dim_0_that_start_within_a_pack(backend, length):
    generator = torch.Generator().manual_seed(length)
    wholes = [reference.random_values((8 * length,), torch.bfloat16, generator) for _ in range(8)]
    parts = [whole[:length] for whole in wholes]
    with ttnn.create_mesh_device((1, 8), backend=backend) as mesh:
        gathered = shards_of(ttnn.all_gather(distribute(parts, mesh), 0))
        scattered = shards_of(ttnn.reduce_scatter(distribute(wholes, mesh), 0))
    assert_same_bits(gathered, reference.all_gather(parts, 0))
    assert_same_bits(scattered, reference.reduce_scatter(wholes, 0), any_nan=True)


@pytest.mark.parametrize("width", [16, 17, 20, 33, 500])
def test_inner_dims_beyond_the_cache(backend, width):
    generator = torch.Generator().manual_seed(width)
    rows = (400_000 // width) | 1
    wholes = [torch.randint(-99, 99, (rows, 4 * width), generator=generator) / 1 for _ in range(4)]
    parts = [whole[:, :width].contiguous() for whole in wholes]
    with ttnn.create_mesh_device((1, 4), backend=backend) as mesh:
        gathered = shards_of(ttnn.all_gather(distribute(parts, mesh), -1))
        scattered = shards_of(ttnn.reduce_scatter(distribute(wholes, mesh), -1))
    assert_same_bits(gathered, [torch.cat(parts, -1)] * 4)
    assert_same_bits(scattered, [part.contiguous() for part in sum(wholes).chunk(4, -1)])


def test_unequal_shards_of_several_slabs_reach_an_odd_number_of_devices(backend):
    lengths = [(2 << 20) + 4, 1024, (1 << 20) - 4]
    parts = [torch.arange(length, dtype=torch.int32) + i for i, length in enumerate(lengths)]
    with ttnn.create_mesh_device((1, 3), backend=backend) as mesh:
        gathered = shards_of(ttnn.all_gather(distribute(parts, mesh), 0))
    assert_same_bits(gathered, [torch.cat(parts)] * 3)


@pytest.mark.parametrize("devices", [1, 3])
@pytest.mark.parametrize("most_rows", [0, 4])
def test_either_form_of_a_thin_product(monkeypatch, devices, most_rows):
    monkeypatch.setattr(_matmul, "_weight_first_rows", lambda dtype: most_rows)
    # The rows are not whole cache lines, so the product is left to torch.
    x, weight = torch.arange(24.0).view(1, 3, 8), torch.arange(80.0).view(10, 8)
    with ttnn.create_mesh_device((1, devices), backend="cpu") as mesh:
        operands = (ttnn.from_torch(each, device=mesh) for each in (x, weight))
        products = shards_of(ttnn.linear(*operands, transpose_b=True))
    assert_same_bits(products, [x @ weight.T] * devices)


@pytest.mark.parametrize("devices", [1, 3, 8])
@pytest.mark.parametrize("outputs", [1, 7, 8, 17, 64, 1001])
@pytest.mark.parametrize("rows", [(1,), (2, 3), (16,)])
def test_a_few_rows_times_a_weight_take_our_own_kernel(devices, outputs, rows):
    generator = torch.Generator().manual_seed(outputs)
    xs = list(torch.randn(devices, *rows, 208, generator=generator))
    weights = list(torch.randn(devices, outputs, 208, generator=generator))
    with ttnn.create_mesh_device((1, devices), backend="cpu") as mesh:
        x, weight = distribute(xs, mesh), distribute(weights, mesh)
        assert _core.try_product(x._data, weight._data) is not None
        results = shards_of(ttnn.linear(x, weight, transpose_b=True))
    expected = [(x.double() @ w.double().T).float() for x, w in zip(xs, weights, strict=True)]
    torch.testing.assert_close(results, expected, atol=2e-5, rtol=1e-5)
