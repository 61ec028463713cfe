"""What a trace cannot hold is refused, and the mesh stays usable."""

import contextlib
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from targets import needs_gpu
from tracing import assert_replays, capture, filled, value_of

import ttnn_ccl as ttnn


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
    code = (
        "import session.test_trace_refusals as tests; tests.use_the_gpu_after_a_rejected_capture()"
    )
    subprocess.run(
        [sys.executable, "-c", code], cwd=Path(__file__).parents[1], check=True, timeout=300
    )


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
