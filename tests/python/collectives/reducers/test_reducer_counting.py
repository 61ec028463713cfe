"""A reducer counts a value the right number of times by whatever route it came, or raises."""

import copy
import ctypes
import itertools

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from routes import ROUTES, counted, replicated, sharded
from targets import needs_gpu, shards_of
from tracing import capture

import ttnn_ccl as ttnn


@pytest.fixture
def mesh(backend):
    with ttnn.create_mesh_device((1, 4), backend=backend) as opened:
        yield opened


def refusal(once="True", each="False"):
    return pytest.raises(ttnn.ArgumentError, match=rf"replicated={once} .* replicated={each} ")


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize("read", [torch.sin, lambda x: x.data + 1, lambda x: x.clone().add_(1)])
def test_reading_changes_nothing(mesh, read, mode, batched):
    with mode():
        x = replicated(mesh)
        ttnn.map_shards(read, x, batched=batched)
        ttnn.map_shards(read, ttnn.get_device_tensors(x)[0], batched=batched)
        assert counted(x) == 1


def test_reading_through_numpy_or_a_compiled_function_or_failing_changes_nothing():
    with ttnn.create_mesh_device((1, 4), backend="cpu") as mesh:
        x = replicated(mesh)
        ttnn.map_shards(lambda shard: torch.tensor(shard.numpy().sum()), x)
        ttnn.map_shards(torch.compile(lambda shard: shard.sin(), backend="aot_eager"), x)
        with pytest.raises(ZeroDivisionError):
            ttnn.map_shards(lambda shard: 1 / 0, x)
        assert counted(x) == 1


def test_map_shards_of_replicas_alone_leaves_it_open(mesh):
    x = replicated(mesh)
    y = ttnn.map_shards(torch.relu, x)
    views = [ttnn.relu(view) for view in ttnn.get_device_tensors(x)]
    for each in (y, y * x, ttnn.to_device(y.cpu(), mesh), views, ttnn.aggregate_as_tensor(views)):
        with refusal():
            counted(each, mesh)
        assert (counted(each, mesh, replicated=True), counted(each, mesh, replicated=False)) == (
            1,
            4,
        )
    assert counted(ttnn.map_shards(torch.relu, x, replicated=True)) == counted(ttnn.relu(x)) == 1
    assert counted(ttnn.map_shards(torch.relu, x, replicated=False)) == 4
    assert counted(ttnn.map_shards(torch.relu, sharded(mesh), replicated=True)) == 10
    assert (counted(ttnn.all_reduce(y)), counted(y * sharded(mesh))) == (4, 10)


def test_a_refused_update_leaves_the_reducer_as_it_was(mesh):
    reducer = ttnn.alloc_reducer([2], ttnn.float32, mesh_device=mesh, init=5)
    with refusal():
        reducer.update(ttnn.map_shards(torch.relu, replicated(mesh)))
    for wrong, message in (([2], "has the axes"), (1, "use True, False or a list")):
        with pytest.raises(ttnn.ArgumentError, match=message):
            reducer.update(replicated(mesh), replicated=wrong)
    assert shards_of(ttnn.finalize_reducer(reducer))[0].tolist() == [5, 5]


def test_an_index_is_open_as_values_are(mesh):
    reducer = ttnn.alloc_reducer([3], ttnn.float32, mesh_device=mesh)
    index = ttnn.map_shards(torch.Tensor.long, replicated(mesh))
    with refusal():
        reducer.update(replicated(mesh), index)
    reducer.update(replicated(mesh), index, replicated=True)
    assert shards_of(ttnn.finalize_reducer(reducer))[0].tolist() == [0, 2, 0]


def test_the_refusal_names_the_axes(backend):
    with ttnn.create_mesh_device((2, 3), backend=backend) as mesh:
        y = ttnn.map_shards(torch.relu, sharded(mesh, (None, 0)))
        with refusal(once=r"\[0\]"):
            counted(y)
        assert counted(y, replicated=[0]) == 6


def by_pointer(shard, value):
    (ctypes.c_float * 2).from_address(shard.data_ptr())[:] = [value] * 2


WRITES = {
    "torch": torch.Tensor.fill_,
    "data": lambda shard, value: shard.data.fill_(value),
    "dlpack": lambda shard, value: torch.from_dlpack(shard).fill_(value),
    "numpy": lambda shard, value: shard.numpy().fill(value),
    "pointer": by_pointer,
}


@pytest.fixture(params=WRITES)
def write(request, backend):
    if backend != "cpu" and request.param in ("numpy", "pointer"):
        pytest.skip("The host cannot write a GPU's memory.")
    return WRITES[request.param]


@pytest.mark.parametrize("alias", [lambda x: x, copy.copy])
def test_a_write_by_any_route_is_seen(mesh, write, alias):
    def written(values, pick=lambda x: [x], **options):
        x, values = replicated(mesh), iter(values)
        for target in pick(alias(x)):
            ttnn.map_shards(lambda shard: write(shard, next(values)), target, **options)
        return x

    assert counted(written([1, 2, 3, 4])) == 10
    assert counted(written([7], lambda x: ttnn.get_device_tensors(x)[2:3])) == 10
    assert counted(written([2] * 4, replicated=True)) == 2
    assert counted(written([2] * 4, replicated=False)) == 8
    for equal in (written([2] * 4), written([2] * 4, ttnn.get_device_tensors)):
        with refusal():
            counted(equal)


def test_a_write_from_varying_values_counts_on_each_device_even_if_they_are_equal(mesh, write):
    x, twos = replicated(mesh), ttnn.from_callback(lambda _: torch.tensor(2.0), device=mesh)
    ttnn.map_shards(lambda shard, two: write(shard, two.item()), x, twos)
    assert counted(x) == 8


def test_rounding_does_not_part_replicas(mesh):
    x, noise = replicated(mesh), itertools.count()
    ttnn.map_shards(lambda shard: shard.add_(next(noise) * 2**-23), x)
    with refusal():
        counted(x)


@pytest.mark.parametrize("make", [replicated, sharded])
def test_a_write_through_a_view_that_was_kept_is_seen(mesh, write, make):
    x, kept = make(mesh), []
    ttnn.map_shards(lambda shard: kept.append(shard.detach()), x)
    ttnn.copy_host_to_device_tensor(ttnn.from_torch(torch.ones(2)), x)
    write(kept[1], 7)
    assert counted(x) == counted(ttnn.relu(x)) == 10


def test_a_copy_shares_what_the_library_writes(mesh):
    x = replicated(mesh)
    ttnn.copy(sharded(mesh), copy.copy(x))
    assert counted(x) == 10
    ttnn.all_reduce(sharded(mesh), output_tensor=copy.copy(x))
    assert counted(x) == 10


def test_a_replay_counts_as_the_same_ops_would(mesh):
    x = sharded(mesh)
    with capture(mesh) as trace:
        y = ttnn.relu(x)
    for make, times in ((replicated, 1), (sharded, 10), (replicated, 1)):
        ttnn.copy_host_to_device_tensor(make(mesh).cpu(), x)
        ttnn.execute_trace(mesh, trace)
        assert counted(y) == times


def test_a_replay_sees_reads_and_hidden_writes(mesh):
    read, written = replicated(mesh), replicated(mesh)
    parts = sharded(mesh)
    with capture(mesh) as trace:
        ttnn.map_shards(lambda a, b, c: b.data.copy_(a * c), read, written, parts, batched=True)
    assert (counted(read), counted(written)) == (1, 1)
    ttnn.execute_trace(mesh, trace)
    assert (counted(read), counted(written)) == (1, 10)


def test_replicas_survive_a_reshape_where_they_still_lie_along_axes(backend):
    with ttnn.create_mesh_device((1, 4), backend=backend) as mesh:
        total = ttnn.all_reduce(sharded(mesh), cluster_axis=1)
        by_pairs = ttnn.ShardTensor2dMesh(mesh, (2, 2), (0, None))
        pairs = ttnn.from_torch(torch.tensor([1.0, 1, 2, 2]), device=mesh, mesh_mapper=by_pairs)
        with refusal():
            counted(pairs)
        mesh.reshape((2, 2))
        assert counted(total) == 10


@needs_gpu
def test_a_graph_whose_replicas_have_parted_raises():
    with ttnn.create_mesh_device((1, 4), backend="cuda") as mesh:
        x, graph = replicated(mesh), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            reducer = ttnn.alloc_reducer([2], ttnn.float32, mesh_device=mesh)
            reducer.update(x)
            total = ttnn.finalize_reducer(reducer)
        graph.replay()
        assert shards_of(total)[0].tolist() == [1, 1]
        ttnn.copy(sharded(mesh), x)
        graph.replay()
        with pytest.raises(ttnn.ArgumentError, match="replicated at the capture had different"):
            shards_of(total)


@pytest.mark.parametrize("is_traced", [False, True])
@settings(max_examples=4 * settings().max_examples)
@given(
    st.sampled_from([(4,), (1, 3), (2, 2), (2, 3)]),
    st.tuples(*[st.sampled_from([None, 0])] * 2),
    st.lists(st.sampled_from(list(ROUTES)), max_size=4),
)
def test_routes_that_keep_the_values_keep_the_count(backend, is_traced, shape, dims, names):
    with ttnn.create_mesh_device(shape, backend=backend) as mesh:
        x = y = sharded(mesh, dims[: len(shape)])
        expected = counted(x)
        trace = ttnn.begin_trace_capture(mesh) if is_traced else None
        for name in names:
            y = y if is_traced and "host" in name else ROUTES[name](y)
        if is_traced:
            ttnn.end_trace_capture(mesh, trace)
            ttnn.execute_trace(mesh, trace)
        assert (counted(y), counted(x)) == (expected, expected)
