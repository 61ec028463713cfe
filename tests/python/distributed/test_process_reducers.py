"""A reducer across processes gives the bits that it gives in one."""

import itertools

import pytest
import torch
import torch.distributed as dist
from ranks import Ranks
from targets import needs_gpu, shards_of
from test_process_mesh import TRANSPORTS, compare, drawn

import ttnn_ccl as ttnn


def spread(mesh, dims, shape, seed):
    """`shape` on each device, and varied along the mesh axes that `dims` splits."""
    sizes = list(shape)
    for devices, dim in zip(mesh.shape, dims, strict=True):
        if dim is not None:
            sizes[dim] *= devices
    whole = torch.randn(sizes, generator=torch.Generator().manual_seed(seed))
    mapper = ttnn.ShardTensor2dMesh(mesh, mesh.shape, dims)
    return ttnn.from_torch(whole, device=mesh, mesh_mapper=mapper)


def dense(mesh, axes):
    mixes = [[(None, None)], [(None, None), (None, 1)], [(0, None), (None, None), (0, 1)]]
    endings = [("all", None), ("all", 1), ("none", None)]
    for axis, mix, (replication, dim) in itertools.product(axes, mixes, endings):
        reducer = ttnn.alloc_reducer(
            [5, 33], ttnn.float32, mesh_device=mesh,
            replication=replication, init=0.3, cluster_axis=axis,
        )  # fmt: skip
        for seed, dims in enumerate(mix):
            reducer.update(spread(mesh, dims, (5, 33), seed))
        yield ttnn.finalize_reducer(reducer, dim)
    # Narrow updates must not be rounded on their way to the owner.
    for dtype, op in ((ttnn.bfloat16, "sum"), (ttnn.float32, "sum"), (ttnn.float32, "max")):
        reducer = ttnn.alloc_reducer([1, 70], dtype, op, mesh_device=mesh, replication="none")
        for seed in range(2):
            reducer.update(drawn(mesh, lambda _: (1, 70), seed))
        yield ttnn.finalize_reducer(reducer, dtype=ttnn.float16)


def indexed(mesh, axes):
    def whole_numbers(tensor, dtype):  # Their sums are the same in any order.
        return ttnn.typecast(ttnn.typecast(tensor * 20, ttnn.int8), dtype)

    ragged = ttnn.from_callback(lambda at: torch.arange(4 * at).view(2, 2 * at) % 5, device=mesh)
    kinds = [(ttnn.float32, ttnn.bfloat16, "sum"), (ttnn.int64, ttnn.int16, "min")]
    for axis, replication, (dtype, narrow, op) in itertools.product(axes, ("all", "none"), kinds):
        reducer = ttnn.alloc_reducer(
            [5, 9], dtype, op, mesh_device=mesh, replication=replication, cluster_axis=axis
        )
        for dims in ((None, None), (None, 0)):
            x = whole_numbers(spread(mesh, dims, (3, 9), 0), narrow)
            reducer.update(x, torch.tensor([4, 0, 4]))
        reducer.update(whole_numbers(drawn(mesh, lambda at: (2, 2 * at, 9)), narrow), ragged)
        yield ttnn.finalize_reducer(reducer)


def fused(mesh, _):
    op = ttnn.AllReduceFusionOp.RESIDUAL_RMS_NORM_QUANT_FP8
    for dims, dtype in itertools.product([(None, None), (None, 0), (0, 1)], [None, ttnn.bfloat16]):
        reducer = ttnn.alloc_reducer([3, 64], ttnn.float32, mesh_device=mesh)
        reducer.update(spread(mesh, dims, (3, 64), 0))
        yield from ttnn.finalize_reducer(
            reducer, dtype=dtype, fusion_op=op, scale=0.7,
            residual=ttnn.ones([3, 64], dtype or ttnn.float32, device=mesh),
            norm_weight=spread(mesh, (None, None), (64,), 1),
        )  # fmt: skip


@pytest.mark.parametrize("code", [dense, indexed, fused])
@pytest.mark.parametrize("transport", TRANSPORTS)
def test_same_bits_as_in_one_process(ranks, transport, code):
    assert min(ranks(4, transport).run(compare, code, (2, 2), "cpu", [None, 0, 1])) > 9


@needs_gpu
@pytest.mark.parametrize("code", [dense, indexed, fused])
def test_same_bits_on_a_shared_gpu(ranks, code):
    assert min(ranks(2).run(compare, code, (1, 2), "cuda", [None])) > 3


def updates_unevenly():
    """An update that waited for the other ranks would never be answered."""
    with ttnn.create_mesh_device((2, 2), backend="cpu", timeout=10) as mesh:
        x = ttnn.from_callback(lambda _: torch.ones(2), device=mesh)
        reducer = ttnn.alloc_reducer([2], ttnn.float32, mesh_device=mesh)
        for _ in range(1 + dist.get_rank()):
            reducer.update(x)
            reducer.update(x, torch.tensor([1, 1]))
        total = shards_of(ttnn.finalize_reducer(reducer))[0].tolist()

        for replication in ("all", "none") * dist.get_rank():
            reducer = ttnn.alloc_reducer(
                [4], ttnn.float32, mesh_device=mesh, replication=replication
            )
            reducer.update(ttnn.ones([4], device=mesh))
            assert ttnn.finalize_reducer(reducer, 0)._data[0].tolist() == [1]
        return total


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_private_updates_and_replicated_totals_need_no_exchange(ranks, transport):
    assert ranks(4, transport).run(updates_unevenly) == [[10, 30]] * 4


def gives_owners_a_bad_index():
    with ttnn.create_mesh_device((2, 2), backend="cpu") as mesh:
        reducer = ttnn.alloc_reducer([4], ttnn.float32, mesh_device=mesh, replication="none")
        x = ttnn.from_callback(lambda _: torch.ones(1), device=mesh)
        index = ttnn.from_callback(lambda device: torch.tensor([device]), device=mesh)
        with pytest.raises(ttnn.ArgumentError, match="index 4 is out of range"):
            reducer.update(x, index + 1)
        reducer.update(x, index)
        return torch.cat(shards_of(ttnn.finalize_reducer(reducer))).tolist()


def test_every_owner_refuses_one_ranks_bad_index(ranks):
    assert ranks(4).run(gives_owners_a_bad_index) == [[1] * 4] * 4


def _refused_on_rank_1():
    mesh = ttnn.open_mesh_device((1, 2), backend="cpu")
    reducer = ttnn.alloc_reducer([2], ttnn.float32, mesh_device=mesh, replication="none")
    fitting, too_long = (
        ttnn.from_callback(lambda _, n=n: torch.ones(n), device=mesh) for n in (2, 3)
    )
    if dist.get_rank() == 1:
        with pytest.raises(ttnn.ArgumentError, match="shape"):
            reducer.update(too_long)
    with pytest.raises(ttnn.CommunicationError) as caught:
        ttnn.all_reduce(fitting) if dist.get_rank() == 1 else reducer.update(fitting)
    return str(caught.value)


def test_no_later_call_stands_in_for_an_update_that_one_rank_refused():
    with Ranks(2) as pool:
        assert all("refused on only some" in each for each in pool.run(_refused_on_rank_1))
