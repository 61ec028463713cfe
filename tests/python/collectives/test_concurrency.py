"""Devices that run on their own, and callers that share a mesh."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import reference
import torch
from reference import assert_same_bits
from targets import TOPOLOGIES, distribute, shards_of

import ttnn_ccl as ttnn


def check_all_ops(mesh, shape, topology, **options):
    torch.manual_seed(0)
    shards = [torch.randn(shape).bfloat16() for _ in range(mesh.get_num_devices())]
    tensor = distribute(shards, mesh)
    options["topology"] = topology
    for result, expected in (
        (ttnn.all_gather(tensor, 1, **options), reference.all_gather(shards, 1)),
        (
            ttnn.reduce_scatter(tensor, 1, **options),
            reference.reduce_scatter(shards, 1, topology=topology),
        ),
        (ttnn.all_reduce(tensor, **options), reference.all_reduce(shards, topology=topology)),
    ):
        assert_same_bits(shards_of(result), expected)


@pytest.mark.parametrize("topology", TOPOLOGIES)
def test_a_call_of_many_rounds_reuses_its_slots(backend, topology):
    with ttnn.create_mesh_device((1, 5), backend=backend, execution="concurrent") as mesh:
        check_all_ops(mesh, (100, 5003), topology)


@pytest.mark.parametrize("topology", TOPOLOGIES)
def test_many_more_devices_than_cores(backend, topology):
    with ttnn.create_mesh_device((8, 4), backend=backend, execution="concurrent") as mesh:
        check_all_ops(mesh, (16, 2000), topology, num_links=2)


def test_threads_share_a_mesh(target):
    with target.open((1, 4)) as mesh:

        def work(value):
            tensor = ttnn.from_torch(torch.full((1 + value * 9000,), float(value)), device=mesh)
            results = [ttnn.all_reduce(tensor, topology=each) for each in TOPOLOGIES * 3]
            return {shard.unique().item() for result in results for shard in shards_of(result)}

        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(work, range(8))) == [{4.0 * value} for value in range(8)]
