"""Reducers among the other ops: what counts once, printing, fusions, graphs and threads."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from reducer_reference import has_run
from reference import assert_same_bits
from targets import distribute, needs_gpu, shards_of

import ttnn_ccl as ttnn


def ones(mesh, dims=(None, None)):
    """[2, 4] on each device, and varied along the mesh axes that `dims` splits."""
    whole = torch.ones(2, 4)
    for size, dim in zip(mesh.shape, dims, strict=True):
        whole = whole if dim is None else torch.cat([whole] * size, dim)
    mapper = ttnn.ShardTensor2dMesh(mesh, mesh.shape, dims)
    return ttnn.from_torch(whole, device=mesh, mesh_mapper=mapper)


def read_by_map_shards(mesh):
    ttnn.map_shards(torch.neg, x := ones(mesh))
    return x


# How many times each counts on a 2x4 mesh.
SOURCES = {
    "no mapper": (1, lambda mesh: ttnn.from_torch(torch.ones(2, 4), device=mesh)),
    "ones": (1, lambda mesh: ttnn.ones([2, 4], device=mesh)),
    "block float": (1, lambda mesh: ttnn.typecast(ones(mesh), ttnn.bfloat8_b)),
    "split on axis 0": (2, lambda mesh: ones(mesh, (0, None))),
    "split on axis 1": (4, lambda mesh: ones(mesh, (None, 1))),
    "split on both": (8, lambda mesh: ones(mesh, (0, 1))),
    "compute": (4, lambda mesh: ttnn.relu(ones(mesh) * ones(mesh, (None, 0)))),
    "all_reduce": (2, lambda mesh: ttnn.all_reduce(ones(mesh, (0, 1)), cluster_axis=1) / 4),
    "from_callback": (8, lambda mesh: distribute([torch.ones(2, 4)] * 8, mesh)),
    "torch list": (8, lambda mesh: [torch.ones(2, 4, device=mesh.backend)] * 8),
    "device tensors": (1, lambda mesh: ttnn.get_device_tensors(ones(mesh))),
    "map_shards' result": (8, lambda mesh: ttnn.map_shards(torch.abs, ones(mesh, (0, 1)))),
    "read by map_shards": (1, read_by_map_shards),
}


def values_in(tensor):
    return torch.cat([shard.flatten() for shard in shards_of(tensor)]).unique().tolist()


@pytest.mark.parametrize("source", SOURCES)
def test_how_often_an_update_counts(mesh, source):
    times, make = SOURCES[source]
    reducer = ttnn.alloc_reducer([2, 4], ttnn.float32, mesh_device=mesh)
    reducer.update(make(mesh))
    assert values_in(ttnn.finalize_reducer(reducer)) == [times]


def test_lists_of_numpy_arrays():
    with ttnn.create_mesh_device((2,), backend="cpu") as mesh:
        reducer = ttnn.alloc_reducer([3], ttnn.int64, mesh_device=mesh)
        reducer.update([np.array([1, 2]), np.array([4])], [np.array([2, 2]), np.array([0])])
        assert shards_of(ttnn.finalize_reducer(reducer))[1].tolist() == [4, 0, 3]


def test_a_result_counts_once_in_the_next_reducer(mesh):
    x = ones(mesh, (0, 1))
    for _ in range(2):
        reducer = ttnn.alloc_reducer([2, 4], ttnn.float32, mesh_device=mesh)
        reducer.update(x)
        x = ttnn.finalize_reducer(reducer)
    assert values_in(x) == [8]


@pytest.mark.parametrize("is_plain", [False, True])
def test_init_and_updates_are_neither_written_nor_kept(mesh, is_plain):
    init, x = torch.ones(2, 4) if is_plain else ones(mesh), ones(mesh, (0, 1))
    reducer = ttnn.alloc_reducer([2, 4], ttnn.float32, mesh_device=mesh, init=init)
    reducer.update(x)
    assert values_in(x) == (init.unique().tolist() if is_plain else values_in(init)) == [1]
    ttnn.map_shards(torch.zero_, x)
    x.deallocate()
    assert values_in(ttnn.finalize_reducer(reducer)) == [9]


def test_replication_none_holds_one_copy(mesh):
    reducer = ttnn.alloc_reducer([64, 32], ttnn.float32, mesh_device=mesh, replication="none")
    assert ttnn.finalize_reducer(reducer)._data.untyped_storage().nbytes() == 64 * 32 * 4


def test_printing_follows_the_inference(mesh):
    reducer = ttnn.alloc_reducer([2, 4], ttnn.float32, "max", mesh_device=mesh)
    for dims, state in (
        ((None, None), "layout=[replicated, replicated], finalize=local"),
        ((None, 1), "layout=[replicated, partial], finalize=all_reduce(cluster_axis=1)"),
        ((0, None), "layout=[partial, partial], finalize=all_reduce()"),
    ):
        reducer.update(ones(mesh, dims))
        assert repr(reducer) == f"Reducer(shape=[2, 4], float32, Max, replication=all, {state})"
    ttnn.finalize_reducer(reducer)
    assert repr(reducer) == "Reducer(finalised)"


def test_printing_groups_of_owners(mesh):
    reducer = ttnn.alloc_reducer(
        [2, 4], ttnn.float32, mesh_device=mesh, replication="none", cluster_axis=1
    )
    reducer.update(ones(mesh, (0, 1)))
    assert repr(reducer).endswith("replication=none, layout=[separate, split], finalize=local)")


@pytest.mark.parametrize("fusion_op", ttnn.AllReduceFusionOp)
@pytest.mark.parametrize("dtype", [None, ttnn.bfloat16], ids=str)
@pytest.mark.parametrize("axis", [None, 1, "neither"])
def test_fused_finalising_is_the_fused_op_on_the_total(mesh, axis, dtype, fusion_op):
    torch.manual_seed(0)
    copies = {None: 8, 1: 4, "neither": 1}[axis]
    terms = torch.randint(-999, 999, (2, copies * 5, 64)) / 64  # Their sums are exact.
    mapper = {
        None: ttnn.ShardTensorToMesh(mesh, 0),
        1: ttnn.ShardTensor2dMesh(mesh, mesh.shape, (None, 0)),
    }.get(axis)
    residual, fusion = torch.randn(5, 64), {"scale": 0.7, "eps": 0.1, "scale_layout": "linear"}
    fusion |= {name: torch.randn(64, device=mesh.backend) for name in ("norm_weight", "bias")}

    reducer = ttnn.alloc_reducer([5, 64], ttnn.float32, mesh_device=mesh)
    for term in terms:
        reducer.update(ttnn.from_torch(term, device=mesh, mesh_mapper=mapper))
    fusion["residual"] = ttnn.from_torch(residual, dtype, device=mesh)
    results = ttnn.finalize_reducer(reducer, dtype=dtype, fusion_op=fusion_op, **fusion)
    # Only a change of dtype comes between the sum and the rest.
    assert mesh.num_program_cache_entries() == (2 if dtype and copies > 1 else 1)
    if copies > 1:
        assert has_run(mesh, ttnn.all_reduce, [5, 64], ttnn.float32, cluster_axis=axis)

    with ttnn.create_mesh_device((1, 1), backend=mesh.backend) as alone:
        total = ttnn.from_torch(terms.view(-1, 5, 64).sum(0), dtype, device=alone)
        fusion["residual"] = ttnn.from_torch(residual, dtype, device=alone)
        expected = ttnn.all_reduce_fused(total, fusion_op, **fusion)
        for result, wanted in zip(results, expected, strict=True):
            assert_same_bits(shards_of(result), shards_of(wanted) * 8)


@needs_gpu
@pytest.mark.parametrize("replication", ["all", "none"])
def test_a_cuda_graph_replays_a_whole_life(replication):
    x, rows = torch.zeros(4, 8, 33, device="cuda"), torch.zeros(4, 5, 33, device="cuda")
    index = torch.zeros(4, 5, dtype=torch.int64, device="cuda")
    with ttnn.create_mesh_device((2, 2), backend="cuda") as mesh:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            reducer = ttnn.alloc_reducer(
                [8, 33], ttnn.float32, mesh_device=mesh, replication=replication, init=2
            )
            reducer.update(list(rows), list(index))
            reducer.update(list(x))
            result = ttnn.finalize_reducer(reducer, 0)
        for _ in range(3):
            for tensor in (x, rows, index):
                tensor.random_(8)
            graph.replay()
            expected = (2 + x.sum(0)).index_add(0, index.flatten(), rows.flatten(0, 1))
            assert_same_bits(shards_of(result), expected.chunk(4))


@pytest.mark.parametrize("replication", ["all", "none"])
def test_threads_share_a_reducer(mesh, replication):
    reducer = ttnn.alloc_reducer([8, 5000], ttnn.int32, mesh_device=mesh, replication=replication)
    whole = torch.ones(8, 5000, dtype=torch.int32)
    once, on_each = ttnn.from_torch(whole, device=mesh), distribute([whole] * 8, mesh)

    def work(turn):
        reducer.update(on_each if turn % 2 else once, torch.arange(8) if turn % 3 else None)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(60)))
    assert values_in(ttnn.finalize_reducer(reducer)) == [30 * 8 + 30]


def test_only_one_of_several_threads_finalises(mesh):
    reducer = ttnn.alloc_reducer([2, 4], ttnn.float32, mesh_device=mesh)
    reducer.update(ones(mesh, (0, 1)))
    with ThreadPoolExecutor(4) as pool:
        tries = [pool.submit(ttnn.finalize_reducer, reducer) for _ in range(4)]
    assert [values_in(each.result()) for each in tries if not each.exception()] == [[8]]
    assert sum(isinstance(each.exception(), ttnn.ArgumentError) for each in tries) == 3
