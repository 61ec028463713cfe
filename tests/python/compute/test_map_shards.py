import pytest
import torch

import ttnn_ccl as ttnn

either_form = pytest.mark.parametrize("batched", [False, True])
either_storage = pytest.mark.parametrize("size", [16, 13], ids=["equal", "unequal"])


def split(mesh, size):
    mapper = ttnn.ShardTensorToMesh(mesh, 0)
    return ttnn.from_torch(torch.arange(size), device=mesh, mesh_mapper=mapper)


def joined(tensor):
    return ttnn.to_torch(tensor, mesh_composer=ttnn.ConcatMeshToTensor(tensor.device(), 0)).tolist()


@either_form
@either_storage
def test_returns_a_tensor_a_tuple_or_none(mesh, size, batched):
    x = split(mesh, size)
    assert joined(ttnn.map_shards(torch.mul, x, x, batched=batched)) == [n * n for n in range(size)]
    same, even = ttnn.map_shards(lambda x: (x, x % 2 == 0), x, batched=batched)
    assert joined(same) == list(range(size))
    assert joined(even) == [n % 2 == 0 for n in range(size)]
    assert ttnn.map_shards(lambda x: None, x, batched=batched) is None


@either_form
@either_storage
def test_writes_reach_the_input_and_not_earlier_results(mesh, size, batched):
    x = split(mesh, size)
    before = ttnn.map_shards(lambda x: x, x, batched=batched)
    ttnn.map_shards(torch.Tensor.neg_, x, batched=batched)
    assert joined(x) == [-n for n in range(size)]
    assert joined(before) == list(range(size))


@either_form
@either_storage
def test_reshaping_an_argument_in_place_leaves_the_input_alone(mesh, size, batched):
    x = split(mesh, size)
    ttnn.map_shards(lambda x: x.unsqueeze_(-1), x, batched=batched)
    assert joined(x) == list(range(size))


def test_results_may_differ_in_shape(mesh):
    multiples = ttnn.map_shards(lambda x: x[x % 3 == 0], split(mesh, 16))
    assert joined(multiples) == [0, 3, 6, 9, 12, 15]


def test_results_are_copied_from_a_buffer_that_fn_reuses(mesh):
    buffer = torch.empty(2, dtype=torch.int64)
    assert joined(ttnn.map_shards(buffer.copy_, split(mesh, 16))) == list(range(16))


@either_form
def test_a_module_with_parameters_leaves_no_graph(mesh, backend, batched):
    module = torch.nn.Linear(2, 1, device=backend)
    result = ttnn.map_shards(lambda x: module(x.float()), split(mesh, 16), batched=batched)
    assert not ttnn.to_torch(ttnn.get_device_tensors(result)[0]).requires_grad


def test_batched_calls_once_for_equal_shards(mesh):
    shapes = []
    ttnn.map_shards(lambda x: shapes.append(x.shape), split(mesh, 16), batched=True)
    assert shapes == [(8, 2)]


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("dtype", [ttnn.float32, ttnn.bfloat8_b])
@pytest.mark.parametrize("batched", [False, True])
def test_what_fn_only_reads_stays_replicated(mesh, mode, dtype, batched):
    with mode():
        read, written = (ttnn.ones((32, 32), dtype, device=mesh) for _ in range(2))
        ttnn.map_shards(lambda a, b: b[..., 3].add_(a[..., 0]), read, written, batched=batched)
    assert (read._replicated_axes(), written._replicated_axes()) == (3, 0)
    assert ttnn.to_torch(ttnn.get_device_tensors(written)[7])[0, 2:5].tolist() == [1, 2, 1]


def test_nothing_that_fn_wrote_or_made_counts_as_replicated(mesh):
    x = ttnn.from_torch(torch.zeros(4), device=mesh)
    noise = ttnn.map_shards(torch.Tensor.normal_, x)
    assert x._replicated_axes() == noise._replicated_axes() == 0


@pytest.mark.parametrize(
    ("fn", "batched", "message"),
    [
        (lambda x: 1, False, "fn returned a int"),
        (lambda x: x if x[0] == 0 else None, False, "a tensor on device 0 but None on device 1"),
        (lambda x: x.float() if x[0] else x, False, "all must have one dtype"),
        (lambda x: x[0], True, "must keep the leading device axis of size 8"),
        (None, False, "give a function"),
    ],
)
def test_bad_functions_are_refused(mesh, fn, batched, message):
    with pytest.raises(ttnn.ArgumentError, match=message):
        ttnn.map_shards(fn, split(mesh, 16), batched=batched)


def test_an_exception_of_fn_is_passed_on(mesh):
    with pytest.raises(ZeroDivisionError):
        ttnn.map_shards(lambda x: 1 / 0, split(mesh, 16))
