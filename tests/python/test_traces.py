"""A replay gives the bits that the same ops give when they are run directly."""

import contextlib
import gc
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from reference import assert_same_bits
from targets import TOPOLOGIES, needs_gpu, shards_of

import ttnn_ccl as ttnn


@contextlib.contextmanager
def capture(mesh):
    trace = ttnn.begin_trace_capture(mesh, cq_id=0)
    yield trace
    ttnn.end_trace_capture(mesh, trace, cq_id=0)


def on_host(mesh, seed, dtype=ttnn.float32, rows=16):
    values = torch.randn(rows, 40, generator=torch.Generator().manual_seed(seed))
    return ttnn.from_torch(values, dtype, mesh_mapper=ttnn.ShardTensorToMesh(mesh, 0))


def filled(mesh, value):
    return ttnn.from_torch(torch.full((2,), float(value)), device=mesh)


def value_of(tensor):
    (value,) = torch.cat(shards_of(tensor)).unique().tolist()
    return value


def assert_replays(mesh, model, dtype=ttnn.float32, rows=16):
    x = ttnn.to_device(on_host(mesh, 0, dtype, rows), mesh)
    with capture(mesh) as trace:
        results = model(x)
    for seed in (1, 2):
        host = on_host(mesh, seed, dtype, rows)
        ttnn.copy_host_to_device_tensor(host, x)
        ttnn.execute_trace(mesh, trace, blocking=seed == 1)
        for result, expected in zip(results, model(ttnn.to_device(host, mesh)), strict=True):
            assert result.dtype is expected.dtype
            assert_same_bits(shards_of(result), shards_of(expected))
    ttnn.release_trace(mesh, trace)


@pytest.mark.parametrize("topology", TOPOLOGIES)
def test_collectives_and_compute(target, topology):
    def model(x):
        gathered = ttnn.all_gather(ttnn.silu(x), 0, cluster_axis=1, topology=topology)
        product = ttnn.matmul(gathered, gathered, transpose_b=True)
        scattered = ttnn.reduce_scatter(product, 1, topology=topology)
        return gathered, scattered, ttnn.all_reduce(scattered, cluster_axis=0, topology=topology)

    with target.open((2, 4)) as mesh:
        assert_replays(mesh, model)


def test_the_fused_all_reduce(target):
    def model(x):
        fusion = ttnn.AllReduceFusionOp.RESIDUAL_RMS_NORM_QUANT_FP8
        weight = torch.full((40,), 2.0, device=target.backend)  # Only the trace keeps it alive.
        quant, total = ttnn.all_reduce_fused(x, fusion, residual=x, norm_weight=weight, scale=0.5)
        return total, ttnn.dequantize_fp8(quant, 0.5)

    with target.open((1, 4)) as mesh:
        assert_replays(mesh, model)


@pytest.mark.parametrize("dtype", [ttnn.bfloat16, ttnn.bfloat8_b], ids=str)
def test_uneven_shards_lists_and_map_shards(mesh, dtype):
    def model(x):
        doubled, alias = ttnn.map_shards(lambda own: (own * 2, own), x)
        items = ttnn.all_gather(ttnn.get_device_tensors(ttnn.add(x, doubled)), 0)
        joined = ttnn.aggregate_as_tensor(items)
        return alias, ttnn.relu(items[3]), ttnn.all_reduce(joined), ttnn.all_gather(joined, 1)

    assert_replays(mesh, model, dtype, rows=13)


def test_moves_and_copies(mesh):
    def model(x):
        received = ttnn.point_to_point(x, (0, 1), (1, 3), output_tensor=ttnn.relu(x))
        copied = ttnn.copy(ttnn.broadcast(x, (0, 2)), ttnn.empty([2, 40], device=mesh))
        return received, copied, ttnn.all_to_all(x, 1, 0), *ttnn.all_broadcast(x, cluster_axis=0)

    assert_replays(mesh, model)


def test_only_a_replay_writes_in_place(mesh):
    counter, total = filled(mesh, 1), filled(mesh, 1)
    with capture(mesh) as trace:
        for _ in range(2):
            ttnn.map_shards(lambda x: x.add_(1), counter, batched=True)
        ttnn.map_shards(lambda x: x.mul_(1), ttnn.get_device_tensors(counter)[0])
        ttnn.all_reduce(total, cluster_axis=0, output_tensor=total)
        both = ttnn.add(counter, total)
    assert (value_of(counter), value_of(total)) == (1, 1)
    for expected in ((3, 2, 5), (5, 4, 9)):
        ttnn.execute_trace(mesh, trace)
        assert (value_of(counter), value_of(total), value_of(both)) == expected


def test_deallocating_does_not_break_a_replay(mesh):
    early, late = filled(mesh, 1), filled(mesh, 2)
    with capture(mesh) as trace:
        middle = ttnn.all_reduce(early)
        early.deallocate()
        product = ttnn.multiply(middle, late)
        middle.deallocate()
        result = ttnn.add(product, 1.0)
    late.deallocate()
    product.deallocate()
    squatters = [filled(mesh, -1) for _ in range(20)]  # They would take any memory that was freed.
    ttnn.execute_trace(mesh, trace)
    assert value_of(result) == 17
    assert {value_of(each) for each in squatters} == {-1}


def test_traces_chain_and_results_outlive_them(mesh):
    x = filled(mesh, 1)
    with capture(mesh) as first, torch.inference_mode():
        y = ttnn.all_reduce(ttnn.add(x, x))
    with capture(mesh) as second:
        z = ttnn.add(y, x)
    with capture(mesh) as empty:
        pass
    ttnn.copy_host_to_device_tensor(ttnn.from_torch(torch.full((2,), 3.0)), x)
    for trace in (first, empty, second):
        ttnn.execute_trace(mesh, trace, blocking=False)
        ttnn.release_trace(mesh, trace)
    assert (value_of(y), value_of(z)) == (48, 51)


def test_other_meshes_and_threads_are_not_captured(mesh, backend):
    x = filled(mesh, 1)
    with ttnn.create_mesh_device((1, 2), backend=backend) as other, ThreadPoolExecutor(1) as pool:
        with capture(mesh) as trace:
            y = ttnn.add(x, 1.0)
            assert value_of(ttnn.all_reduce(filled(other, 2))) == 4
            assert pool.submit(lambda: value_of(ttnn.all_reduce(x))).result() == 8
        pool.submit(ttnn.execute_trace, mesh, trace).result()
    assert value_of(y) == 2


def test_submeshes_are_captured_side_by_side(mesh):
    rows = mesh.create_submeshes((1, 4))
    inputs = [filled(row, index + 1) for index, row in enumerate(rows)]
    with capture(rows[0]) as first, capture(rows[1]) as second:
        totals = [ttnn.all_reduce(x) for x in inputs]
    ttnn.execute_trace(rows[0], first)
    ttnn.execute_trace(rows[1], second)
    assert [value_of(total) for total in totals] == [4, 8]


def test_a_capture_on_some_devices_refuses_ops_that_use_others_too(mesh):
    x = filled(mesh, 1)
    own, device = ttnn.get_device_tensors(x), mesh.get_device(3)
    with capture(device) as trace:
        for call in (
            lambda: ttnn.relu(x),
            lambda: ttnn.all_reduce(x),
            lambda: ttnn.all_reduce(own),
            lambda: ttnn.aggregate_as_tensor(own),
            lambda: ttnn.map_shards(torch.Tensor.zero_, x),
            lambda: filled(mesh, 0),
            lambda: ttnn.synchronize_device(mesh),
        ):
            with pytest.raises(ttnn.ArgumentError, match=r"captured on devices \[3\]"):
                call()
        doubled = ttnn.add(own[3], own[3])
    ttnn.execute_trace(device, trace)
    assert (value_of(x), value_of(doubled)) == (1, 2)


def test_a_capture_on_each_device_does_not_stand_for_one_on_the_mesh(mesh):
    x = filled(mesh, 1)
    with contextlib.ExitStack() as stack:
        for device in mesh.get_devices():
            stack.enter_context(capture(device))
        for given in (x, ttnn.get_device_tensors(x)):
            with pytest.raises(ttnn.ArgumentError, match="on a mesh that holds them all"):
                ttnn.all_reduce(given)


def test_submeshes_that_cross_are_not_captured_apart(mesh):
    row, column = mesh.create_submesh((1, 4)), mesh.create_submesh((2, 1))
    x = filled(column, 1)
    with capture(row):
        with pytest.raises(ttnn.ArgumentError, match=r"uses devices \[0, 4\]"):
            ttnn.relu(x)
        with pytest.raises(ttnn.ArgumentError, match="already being captured"):
            ttnn.begin_trace_capture(column)


def test_results_count_as_replicated_only_where_every_replay_makes_them_so(mesh):
    def replicated(tensor):
        return [each == ttnn.PlacementReplicate() for each in tensor.tensor_topology().placements()]

    x, buffer = (ttnn.from_torch(torch.ones(2, 40), device=mesh) for _ in range(2))
    with capture(mesh) as trace:
        y = ttnn.relu(x)
        total = ttnn.relu(ttnn.all_reduce(y, cluster_axis=1))
        ttnn.all_reduce(x, cluster_axis=0, output_tensor=buffer)
        views = ttnn.get_device_tensors(x)
    assert replicated(x) == [True, True]
    ttnn.copy_host_to_device_tensor(on_host(mesh, 0), x)
    ttnn.copy_host_to_device_tensor(ttnn.from_torch(torch.ones(2, 40)), y)
    ttnn.execute_trace(mesh, trace)
    assert [replicated(each) for each in (y, total, buffer)] == [[0, 0], [0, 1], [1, 0]]

    mesh.reshape((4, 2))
    ttnn.execute_trace(mesh, trace)
    assert replicated(total) == [False, False]
    assert views[0].is_allocated()

    with capture(mesh) as trace:
        ttnn.map_shards(torch.Tensor.zero_, ttnn.get_device_tensors(x)[0])
    ttnn.copy_host_to_device_tensor(ttnn.from_torch(torch.ones(2, 40)), x)
    ttnn.execute_trace(mesh, trace)
    assert replicated(x) == [False, False]


def test_embedding_is_captured_whatever_its_ids_hold(mesh):
    ids = ttnn.full([1], 99, ttnn.uint32, device=mesh)
    table = ttnn.from_torch(torch.arange(5.0).view(5, 1), device=mesh)
    with capture(mesh) as trace:
        rows = ttnn.embedding(ids, table)
    if mesh.backend == "cpu":
        with pytest.raises(ttnn.ArgumentError, match="id 99 is out of range"):
            ttnn.execute_trace(mesh, trace)
    ttnn.copy_host_to_device_tensor(ttnn.full([1], 3, ttnn.uint32), ids)
    ttnn.execute_trace(mesh, trace)
    assert value_of(rows) == 3


@needs_gpu
def test_a_capture_refuses_a_fused_operand_that_is_not_on_its_gpu():
    with ttnn.create_mesh_device((1, 2), backend="cuda") as mesh:
        x = filled(mesh, 1)
        with capture(mesh), pytest.raises(ttnn.ArgumentError, match="copy norm_weight from cpu"):
            ttnn.all_reduce_fused(x, ttnn.AllReduceFusionOp.RMS_NORM, norm_weight=torch.ones(2))


def test_what_a_trace_cannot_hold_is_refused_and_the_capture_goes_on(mesh):
    x, host = filled(mesh, 1), ttnn.from_torch(torch.ones(2))
    with capture(mesh) as earlier:
        ttnn.relu(x)
    with capture(mesh) as trace:
        for call in (
            lambda: filled(mesh, 0),
            lambda: ttnn.to_device(host, mesh),
            lambda: ttnn.copy_host_to_device_tensor(host, x),
            lambda: value_of(x),
            lambda: ttnn.from_device(x),
            lambda: ttnn.synchronize_device(mesh),
            lambda: mesh.reshape((1, 8)),
            lambda: ttnn.execute_trace(mesh, earlier),
            lambda: ttnn.all_reduce([torch.ones(1)] * 8, mesh_device=mesh),
        ):
            with pytest.raises(ttnn.ArgumentError, match=f"trace {trace} is being captured"):
                call()
        with pytest.raises(ttnn.ArgumentError, match="out of range"):
            ttnn.all_gather(x, 3)
        total = ttnn.all_reduce(x)
    ttnn.execute_trace(mesh, trace)
    assert value_of(total) == 8


def test_an_op_that_stops_midway_spoils_only_its_trace(mesh):
    x = filled(mesh, 1)
    trace = ttnn.begin_trace_capture(mesh)
    with pytest.raises(KeyError):
        ttnn.map_shards(lambda own: {}[own.add_(1).ndim], x)
    with pytest.raises(ttnn.Error, match=r"incomplete and was released.*KeyError"):
        ttnn.end_trace_capture(mesh, trace)
    assert value_of(x) == 1
    assert_replays(mesh, lambda x: [ttnn.all_reduce(x)])


def test_releasing_abandons_a_capture(mesh):
    x = filled(mesh, 1)
    trace = ttnn.begin_trace_capture(mesh)
    ttnn.all_reduce(x, output_tensor=x)
    ttnn.release_trace(mesh, trace)
    assert value_of(ttnn.all_reduce(x)) == 8


@pytest.mark.parametrize("is_ended", [True, False])
def test_closing_the_mesh_releases_its_traces(mesh, is_ended):
    x = filled(mesh, 1)
    memory = weakref.ref(x._data)
    trace = ttnn.begin_trace_capture(mesh)
    ttnn.relu(x)
    if is_ended:
        ttnn.end_trace_capture(mesh, trace)
    x.deallocate()
    assert memory() is not None
    ttnn.close_mesh_device(mesh)
    gc.collect()
    assert memory() is None
    ttnn.release_trace(mesh, trace)
    with pytest.raises(ttnn.ArgumentError, match="mesh is closed"):
        ttnn.execute_trace(mesh, trace)


def test_misuse(mesh):
    def refused(message, function, *arguments):
        with pytest.raises(ttnn.ArgumentError, match=message):
            function(*arguments)

    row = mesh.create_submesh((1, 4))
    x = filled(row, 1)
    with capture(mesh) as trace:
        ttnn.all_reduce(x)
        refused("already being captured", ttnn.begin_trace_capture, row)
        refused("still being captured", ttnn.execute_trace, mesh, trace)
    refused("has already ended", ttnn.end_trace_capture, mesh, trace)
    refused("belongs to another mesh", ttnn.execute_trace, row, trace)
    ttnn.close_mesh_device(row)
    refused("mesh is closed", ttnn.execute_trace, mesh, trace)
    ttnn.release_trace(mesh, trace)
    refused(f"there is no trace {trace}", ttnn.release_trace, mesh, trace)
    refused("there is no trace None", ttnn.execute_trace, mesh, None)


def test_a_host_tensor_must_fit(mesh):
    x = ttnn.from_torch(torch.ones(2), ttnn.bfloat16, device=mesh)
    pair = [ttnn.from_torch(torch.zeros(2), ttnn.bfloat16)] * 2
    for message, host in {
        "give a tensor on the host": x,
        "has dtype DataType.BFLOAT8_B": ttnn.from_torch(torch.zeros(2), ttnn.bfloat8_b),
        r"has shape \[1\] for device 0": ttnn.from_torch(torch.zeros(1), ttnn.bfloat16),
        "has 2 shards; give 1 or 8": ttnn.aggregate_as_tensor(pair),
    }.items():
        with pytest.raises(ttnn.ArgumentError, match=message):
            ttnn.copy_host_to_device_tensor(host, x)
    assert value_of(x) == 1


def test_a_shape_may_not_depend_on_the_data():
    with ttnn.create_mesh_device((1, 2), backend="cpu") as mesh:
        x = filled(mesh, 1)
        with capture(mesh) as trace:
            ttnn.map_shards(lambda own: own[own > 0], x)
        ttnn.copy_host_to_device_tensor(ttnn.from_torch(torch.tensor([1.0, 0.0])), x)
        with pytest.raises(ttnn.ArgumentError, match="may depend on the data"):
            ttnn.execute_trace(mesh, trace)


@needs_gpu
def test_a_capture_that_cuda_rejects_leaves_the_gpu_usable():
    # In a process of its own, since a GPU left unusable would fail every later test.
    code = "import test_traces; test_traces.use_the_gpu_after_a_rejected_capture()"
    subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parent, check=True, timeout=300)


def use_the_gpu_after_a_rejected_capture():
    with ttnn.create_mesh_device((1, 8), backend="cuda") as mesh:
        x = filled(mesh, 1)
        trace = ttnn.begin_trace_capture(mesh)
        with pytest.raises(RuntimeError, match="captur"):
            ttnn.map_shards(lambda own: own * own.sum().item(), x)
        with pytest.raises(ttnn.Error, match="incomplete and was released"):
            ttnn.end_trace_capture(mesh, trace)
        assert torch.randn(4, device="cuda").isfinite().all()
        assert_replays(mesh, lambda x: [ttnn.all_reduce(x)])
