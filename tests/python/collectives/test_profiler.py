"""Collectives appear by name in torch.profiler's traces."""

import pytest
import torch
from torch.profiler import ProfilerActivity, profile

import ttnn_ccl as ttnn


def our_events(profiler):
    return [each for each in profiler.events() if each.name.startswith("ttnn_ccl::")]


def test_each_call_appears_once_by_name(mesh):
    x = ttnn.from_callback(lambda device: torch.full((8, 16), device / 1), device=mesh)
    reducer = ttnn.alloc_reducer((8, 16), ttnn.float32, mesh_device=mesh)
    with profile(activities=[ProfilerActivity.CPU]) as profiler:
        ttnn.all_gather(x, 0)
        ttnn.line_all_gather(x, 0)
        ttnn.reduce_scatter(x, 0)
        ttnn.all_reduce([torch.ones(3), torch.ones(3)])
        ttnn.all_to_all(x, 0, 1)
        ttnn.all_reduce_fused(x, ttnn.AllReduceFusionOp.RMS_NORM, norm_weight=torch.ones(16))
        reducer.update(x)
        ttnn.finalize_reducer(reducer)
    assert [each.name.removeprefix("ttnn_ccl::") for each in our_events(profiler)] == [
        "all_gather", "line_all_gather", "reduce_scatter", "all_reduce", "all_to_all",
        "all_reduce_fused", "update_reducer", "finalize_reducer",
    ]  # fmt: skip


def test_a_refused_call_ends_its_event(mesh):
    x = ttnn.ones((8,), device=mesh)
    with profile(activities=[ProfilerActivity.CPU]) as profiler:
        with pytest.raises(ttnn.ArgumentError, match="dim 3"):
            ttnn.all_gather(x, 3)
        ttnn.all_reduce(x)
    refused, following = our_events(profiler)
    assert refused.time_range.end <= following.time_range.start


def test_nothing_is_recorded_without_a_profiler(mesh, monkeypatch):
    recorded = []
    monkeypatch.setattr(torch._C._profiler, "_RecordFunctionFast", recorded.append)
    ttnn.all_reduce(ttnn.ones((8,), device=mesh))
    assert recorded == []
