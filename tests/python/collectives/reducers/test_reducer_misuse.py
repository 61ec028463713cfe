"""Misuse gets a clear error, and loses nothing that was accumulated."""

import copy
import re

import pytest
import torch
from targets import distribute, needs_gpu, shards_of

import ttnn_ccl as ttnn

NORM = ttnn.AllReduceFusionOp.RMS_NORM


def varied(mesh, *shape, dtype=torch.float32):
    return distribute([torch.ones(shape, dtype=dtype)] * mesh.get_num_devices(), mesh)


def alloc(mesh, shape=(8, 4), dtype=ttnn.float32, *op, **options):
    return ttnn.alloc_reducer(shape, dtype, *op, mesh_device=mesh, **options)


def holding_eights(mesh, **options):
    reducer = alloc(mesh, **options)
    reducer.update(varied(mesh, 8, 4))
    return reducer


def total_of(reducer):
    return torch.cat(shards_of(ttnn.finalize_reducer(reducer, 0)))


def refused(message):
    return pytest.raises(ttnn.ArgumentError, match=re.escape(message))


BAD_ALLOCATIONS = {
    "use float32, float16, bfloat16, int32 or int64": lambda m: alloc(m, [4], torch.float64),
    "use float32, and finalise to that": lambda m: alloc(m, [4], ttnn.bfloat8_b),
    "op is 'mean'": lambda m: alloc(m, [4], ttnn.float32, "mean"),
    "op is Prod": lambda m: alloc(m, [4], ttnn.float32, ttnn.ReduceType.Prod),
    "replication is 'some'": lambda m: alloc(m, replication="some"),
    "a scalar has no dims": lambda m: alloc(m, [], replication="none"),
    "[4, -1]": lambda m: alloc(m, [4, -1]),
    "cluster_axis": lambda m: alloc(m, cluster_axis=2),
    "use one from open_mesh_device": lambda m: alloc(None),
    "use a number or a tensor": lambda m: alloc(m, init="1"),
    "init is 0.5": lambda m: alloc(m, [4], ttnn.int64, init=0.5),
    "fits in int32": lambda m: alloc(m, [4], ttnn.int32, init=2**31),
    "fits in int64": lambda m: alloc(m, [4], ttnn.int64, init=-(2**63) - 1),
    "init has shape [4]": lambda m: alloc(m, init=torch.ones(4)),
    "init is not known to be replicated": lambda m: alloc(m, init=varied(m, 8, 4)),
    "init is not on mesh_device": lambda m: alloc(m, init=ttnn.from_torch(torch.ones(8, 4))),
    "use alloc_reducer": lambda m: ttnn.Reducer(),
}


@pytest.mark.parametrize("message", BAD_ALLOCATIONS)
def test_bad_allocation(mesh, message):
    with refused(message):
        BAD_ALLOCATIONS[message](mesh)


def deallocated(tensor):
    tensor.deallocate()
    return tensor


def other(mesh):
    return mesh.create_submesh(mesh.shape)


BAD_UPDATES = {
    "x has shape [4, 8] on device 0; it must have [8, 4]": lambda m: [varied(m, 4, 8)],
    "x has shape [7, 4] on device 5": lambda m: [
        distribute([torch.ones(8 - (device == 5), 4) for device in range(8)], m)
    ],
    "x has dtype float64": lambda m: [varied(m, 8, 4, dtype=torch.float64)],
    "x has dtype int8": lambda m: [varied(m, 8, 4, dtype=torch.int8)],
    "x is on another mesh": lambda m: [varied(other(m), 8, 4)],
    "on the host": lambda m: [ttnn.from_torch(torch.ones(8, 4))],
    "deallocated": lambda m: [deallocated(varied(m, 8, 4))],
    "the input is a torch.Tensor": lambda m: [torch.ones(8, 4)],
    "3 shards": lambda m: [[torch.ones(8, 4, device=m.backend)] * 3],
    "got a Reducer": lambda m: [alloc(m)],
    "a row for each entry of the index": lambda m: [varied(m, 3, 4), torch.arange(2)],
    "index has dtype float32": lambda m: [varied(m, 3, 4), torch.ones(3)],
    "index has dtype bool": lambda m: [varied(m, 3, 4), torch.ones(3, dtype=torch.bool)],
    "index: got a list": lambda m: [varied(m, 3, 4), [0, 1, 2]],
    "index is not on the input's mesh": lambda m: [
        varied(m, 3, 4),
        varied(other(m), 3, dtype=torch.int64),
    ],
}


@pytest.mark.parametrize("message", BAD_UPDATES)
def test_a_bad_update_changes_nothing(mesh, message):
    reducer, arguments = alloc(mesh, init=3), BAD_UPDATES[message](mesh)
    before = repr(reducer)
    with refused(message):
        reducer.update(*arguments)
    assert repr(reducer) == before
    assert (total_of(reducer) == 3).all()


def test_a_scalar_has_no_rows(mesh):
    with refused("a scalar has none"):
        alloc(mesh, []).update(varied(mesh, 1), torch.tensor([0]))


@pytest.mark.parametrize("replication", ["all", "none"])
@pytest.mark.parametrize("bad", [8, -1, 2**32, -(2**63)])
def test_an_index_out_of_range(mesh, bad, replication):
    reducer = alloc(mesh, init=3, replication=replication)
    index = distribute([torch.tensor([1, bad if at == 6 else 2]) for at in range(8)], mesh)
    x, expected = varied(mesh, 2, 4), torch.full((8, 4), 3.0)
    message = f"update: index {bad} is out of range for 8 rows; use 0 to 7"
    if mesh.backend == "cpu":
        with refused(message):
            reducer.update(x, index)
    else:
        reducer.update(x, index)
        with refused(message):
            ttnn.synchronize_device(mesh)
        expected[1:3] += torch.tensor([[8], [7]])
    assert torch.equal(total_of(reducer), expected)


@needs_gpu
def test_a_read_reports_a_bad_index_once():
    with ttnn.create_mesh_device((1, 2), backend="cuda") as mesh:
        reducer = alloc(mesh, [2])
        reducer.update(varied(mesh, 2), torch.tensor([5, 1]))
        result = ttnn.finalize_reducer(reducer)
        with refused("index 5 is out of range"):
            shards_of(result)
        assert shards_of(result)[0].tolist() == [0, 2]


BAD_FINALISINGS = {
    "dim 2 is out of range": {"dim": 2},
    "dim is": {"dim": "0"},
    "dtype": {"dtype": "float"},
    "unexpected keyword argument 'topology'": {"topology": ttnn.Topology.Ring},
    "give fusion_op too": {"eps": 1e-5},
    "fusion_op is": {"fusion_op": "RMS_NORM"},
    "needs the whole of a sum": {"dim": 0, "fusion_op": NORM},
    "norm_weight": {"fusion_op": NORM},
    "norm_weight has shape": {
        "fusion_op": NORM,
        "dtype": ttnn.bfloat16,
        "norm_weight": torch.ones(5),
    },
}


@pytest.mark.parametrize("has_varied", [False, True])
@pytest.mark.parametrize("message", BAD_FINALISINGS)
def test_a_refused_finalising_loses_nothing(mesh, message, has_varied):
    reducer = holding_eights(mesh) if has_varied else alloc(mesh, init=8)
    with refused(message):
        ttnn.finalize_reducer(reducer, **BAD_FINALISINGS[message])
    reducer.update(varied(mesh, 8, 4))
    assert (total_of(reducer) == 16).all()


def test_only_a_whole_sum_is_fused_and_owners_keep_dim_0(mesh):
    owners = holding_eights(mesh, replication="none")
    for reducer in (owners, alloc(mesh, [8, 4], ttnn.float32, "max")):
        with refused("needs the whole of a sum"):
            ttnn.finalize_reducer(reducer, fusion_op=NORM, norm_weight=torch.ones(4))
    with refused("splits dim 0"):
        ttnn.finalize_reducer(owners, 1)
    assert (total_of(owners) == 8).all()


def test_finalising_consumes_the_reducer(mesh):
    reducer = holding_eights(mesh)
    result = ttnn.finalize_reducer(reducer)
    with refused("update: the reducer has been finalised"):
        reducer.update(result)
    with refused("finalize_reducer: the reducer has been finalised"):
        ttnn.finalize_reducer(reducer)
    with refused("use one from alloc_reducer"):
        ttnn.finalize_reducer(result)
    assert (shards_of(result)[0] == 8).all()


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_no_copy_could_go_on_writing_to_the_result(mesh, duplicate):
    with refused("cannot be copied"):
        duplicate(alloc(mesh))


USES = {
    "all_reduce": lambda r, x: ttnn.all_reduce(r),
    "all_gather": lambda r, x: ttnn.all_gather(r, 0),
    "reduce_scatter": lambda r, x: ttnn.reduce_scatter(r, 0),
    "mesh_partition": lambda r, x: ttnn.mesh_partition(r, 0),
    "output_tensor": lambda r, x: ttnn.all_reduce(x, output_tensor=r),
    "all_reduce_fused": lambda r, x: ttnn.all_reduce_fused(r, NORM),
    "norm_weight": lambda r, x: ttnn.all_reduce_fused(x, NORM, norm_weight=r),
    "to_torch": lambda r, x: ttnn.to_torch(r),
    "get_device_tensors": lambda r, x: ttnn.get_device_tensors(r),
    "deallocate": lambda r, x: ttnn.deallocate(r),
    "relu": lambda r, x: ttnn.relu(r),
    "add": lambda r, x: x + r,
    "matmul": lambda r, x: ttnn.matmul(r, x),
    "typecast": lambda r, x: ttnn.typecast(r, ttnn.bfloat16),
    "concat": lambda r, x: ttnn.concat([x, r]),
    "map_shards": lambda r, x: ttnn.map_shards(torch.neg, r),
}


@pytest.mark.parametrize("use", USES)
def test_a_reducer_is_not_a_tensor(mesh, use):
    with refused("got a Reducer; finalize_reducer gives its tensor"):
        USES[use](alloc(mesh), varied(mesh, 8, 4))


def test_a_reducer_does_not_follow_a_reshape(mesh):
    reducer = holding_eights(mesh)
    mesh.reshape((4, 2))
    with refused("has been reshaped"):
        reducer.update(varied(mesh, 8, 4))
    with refused("has been reshaped"):
        ttnn.finalize_reducer(reducer)


def test_a_trace_refuses_reducers_and_goes_on(mesh):
    reducer, x = holding_eights(mesh), varied(mesh, 8, 4)
    trace = ttnn.begin_trace_capture(mesh)
    for call in (lambda: alloc(mesh), lambda: reducer.update(x), lambda: total_of(reducer)):
        with refused("hold a reducer"):
            call()
    traced = ttnn.all_reduce(x)
    ttnn.end_trace_capture(mesh, trace)
    ttnn.execute_trace(mesh, trace)
    assert torch.equal(total_of(reducer), shards_of(traced)[0])


@needs_gpu
def test_a_cuda_graph_cannot_hold_part_of_a_life():
    with ttnn.create_mesh_device((2, 4), backend="cuda") as mesh:
        outside, x = holding_eights(mesh), varied(mesh, 8, 4)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            inside = alloc(mesh, init=1)
            with refused("must hold all of a reducer's calls"):
                outside.update(x)
        with refused("must hold all of a reducer's calls"):
            ttnn.finalize_reducer(inside)
        assert (total_of(outside) == 8).all()
