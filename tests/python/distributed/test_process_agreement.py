"""The processes of a mesh draw the same conclusions, and notice when one has skipped a call."""

import pytest
import torch
import torch.distributed as dist

import ttnn_ccl as ttnn


def _total_of_a_mixed_list():
    with ttnn.create_mesh_device((1, 2), backend="cpu", distributed=True, timeout=5) as mesh:
        ones = ttnn.from_torch(torch.ones(2), device=mesh)
        parts = ttnn.from_torch(
            torch.arange(4.0), device=mesh, mesh_mapper=ttnn.ShardTensorToMesh(mesh, 0)
        )
        reducer = ttnn.alloc_reducer([2], ttnn.float32, mesh_device=mesh)
        reducer.update([ttnn.get_device_tensors(ones)[0], ttnn.get_device_tensors(parts)[1]])
        return ttnn.get_device_tensors(ttnn.finalize_reducer(reducer))[0].to_list()


def test_a_list_of_views_of_different_tensors_counts_each(ranks):
    assert ranks(2).run(_total_of_a_mixed_list) == [[3, 4]] * 2


def _refused_on_one_rank(method):
    with ttnn.create_mesh_device((1, 2), backend="cpu", distributed=True, timeout=5) as mesh:
        x = ttnn.from_torch(
            torch.arange(4.0), device=mesh, mesh_mapper=ttnn.ShardTensorToMesh(mesh, 0)
        )
        if dist.get_rank() == 1:
            with pytest.raises(TypeError):
                getattr(x, method)(unknown=1)
        with pytest.raises(ttnn.CommunicationError, match="refused on only some"):
            x.cpu()


@pytest.mark.parametrize("method", ["to_torch", "to_list", "to_numpy", "cpu", "to"])
def test_a_method_that_one_rank_refuses_fails_the_next_exchange(ranks, method):
    ranks(2).run(_refused_on_one_rank, method)
