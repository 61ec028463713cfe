import pytest
import torch

import ttnn_ccl as ttnn


def test_a_subclass_with_a_map_or_compose_of_its_own_is_refused(mesh, tmp_path):
    class Doubling(ttnn.ReplicateTensorToMesh):
        def map(self, tensor):
            return [tensor * 2] * 8

    class Summing(ttnn.ConcatMeshToTensor):
        def compose(self, tensor):
            return 0

    options = {"device": mesh, "mesh_mapper": Doubling(mesh)}
    with pytest.raises(ttnn.ArgumentError, match=r"Doubling: .* map; use from_callback"):
        ttnn.from_torch(torch.ones(2), **options)
    with pytest.raises(ttnn.ArgumentError, match=r"Doubling: .* map"):
        ttnn.as_tensor(torch.ones(2), cache_file_name=tmp_path / "w", **options)
    with pytest.raises(ttnn.ArgumentError, match=r"Summing: .* compose; use get_device_tensors"):
        ttnn.to_torch(ttnn.ones([2], device=mesh), mesh_composer=Summing(mesh, 0))


def test_a_sparse_tensor_is_refused_before_it_is_split(mesh):
    mapper = ttnn.ShardTensorToMesh(mesh, 0)
    with pytest.raises(ttnn.ArgumentError, match="give a dense one"):
        ttnn.from_torch(torch.eye(8).to_sparse(), device=mesh, mesh_mapper=mapper)
