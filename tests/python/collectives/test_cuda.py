"""What is particular to a GPU: streams, graphs and launches."""

import pytest
import reference
import torch
from reference import assert_same_bits
from targets import TOPOLOGIES, needs_gpu

import ttnn_ccl as ttnn

pytestmark = needs_gpu


def test_ops_queue_on_the_current_stream():
    items = [torch.zeros(1000, device="cuda") for _ in range(4)]
    ttnn.all_reduce(items)  # Loading a kernel would synchronise.
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(50_000_000)
        for item in items:
            item.fill_(1)
        assert ttnn.all_reduce(items)[3].tolist() == [4] * 1000


@pytest.mark.parametrize("topology", TOPOLOGIES)
@pytest.mark.parametrize("devices", [7, 40])
def test_graph_replays_on_fresh_inputs(topology, devices):
    items = [torch.zeros(3, 200, dtype=torch.bfloat16, device="cuda") for _ in range(devices)]
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        scattered = ttnn.reduce_scatter(items, 1, topology=topology)
        gathered = ttnn.all_gather(scattered, 1, topology=topology)
        total = ttnn.all_reduce(gathered, topology=topology)
    for _ in range(3):
        fresh = [item.normal_().cpu() for item in items]
        graph.replay()
        joined = reference.all_gather(reference.reduce_scatter(fresh, 1, topology=topology), 1)
        assert_same_bits(total, reference.all_reduce(joined, topology=topology))


@pytest.mark.parametrize("topology", TOPOLOGIES)
def test_a_call_is_one_launch(topology):
    with ttnn.create_mesh_device((8, 8), backend="cuda") as mesh:
        tensor = ttnn.from_torch(torch.ones(5, 33), device=mesh)
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            ttnn.all_gather(tensor, 1, cluster_axis=0, topology=topology)
            ttnn.reduce_scatter(tensor, 1, cluster_axis=1, topology=topology)
            ttnn.all_reduce(tensor, topology=topology)
            ttnn.synchronize_device(mesh)
    on_gpu = [e.name for e in profile.events() if e.device_type == torch.autograd.DeviceType.CUDA]
    assert ["ttnn_ccl" in name for name in on_gpu] == [True] * 3


def test_a_list_may_not_mix_the_cpu_with_a_gpu():
    with pytest.raises(ttnn.Error, match="shard 1 is on cpu; it must be on cuda:0"):
        ttnn.all_reduce([torch.ones(1, device="cuda"), torch.ones(1)])
