"""Capturing traces, and small tensors to give them."""

import contextlib

import torch
from reference import assert_same_bits
from targets import shards_of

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
