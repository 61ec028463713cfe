"""Meshes, mappers, composers and conversion."""

import pickle

import numpy as np
import pytest
import torch
from reference import assert_same_bits
from targets import shards_of

import ttnn_ccl as ttnn


def test_shapes_and_coordinates():
    shape = ttnn.MeshShape(2, 4)
    assert (shape.dims(), shape.mesh_size(), shape[1], list(shape)) == (2, 8, 4, [2, 4])
    assert shape == ttnn.MeshShape([2, 4]) == [2, 4] == pickle.loads(pickle.dumps(shape))
    assert shape != [4, 2]
    assert {ttnn.MeshCoordinate(1, 2): "found"}[ttnn.MeshCoordinate([1, 2])] == "found"


def test_devices_are_numbered_row_major(mesh):
    assert (mesh.get_num_devices(), mesh.get_device_ids()) == (8, list(range(8)))
    assert mesh.get_device_id(ttnn.MeshCoordinate(1, 2)) == 6
    mesh.reshape(ttnn.MeshShape(4, 2))
    assert (mesh.shape, mesh.get_device_id((1, 1))) == ((4, 2), 3)


def test_submeshes(mesh):
    assert mesh.create_submesh((1, 2), (1, 1)).get_device_ids() == [5, 6]
    left, right = mesh.create_submeshes(ttnn.MeshShape(2, 2))
    assert (left.get_device_ids(), right.get_device_ids()) == ([0, 1, 4, 5], [2, 3, 6, 7])
    tensor = ttnn.from_torch(torch.ones(1), device=right)
    ttnn.close_mesh_device(left)
    assert shards_of(ttnn.all_reduce(tensor))[3].item() == 4
    ttnn.close_mesh_device(mesh)
    assert not tensor.is_allocated()


def test_default_backend_follows_the_environment(monkeypatch):
    monkeypatch.setenv("TTNN_CCL_BACKEND", "cpu")
    with ttnn.create_mesh_device(l1_small_size=1024) as mesh:
        assert (mesh.shape, mesh.backend, mesh.execution) == ((1, 8), "cpu", "tiled")
    monkeypatch.setenv("TTNN_CCL_BACKEND", "abacus")
    with pytest.raises(ttnn.Error, match="abacus"):
        ttnn.open_mesh_device()


def test_programs_are_cached_without_regard_to_shape(mesh):
    def gather(length, **options):
        ttnn.all_gather(ttnn.from_torch(torch.ones(length), device=mesh), 0, **options)
        return mesh.num_program_cache_entries()

    assert [gather(1), gather(999), gather(1, num_links=2), gather(1, cluster_axis=0)] == [
        1,
        1,
        2,
        3,
    ]
    mesh.clear_program_cache()
    assert mesh.num_program_cache_entries() == 0
    mesh.disable_and_clear_program_cache()
    assert gather(1) == 0
    mesh.enable_program_cache()
    assert gather(1) == 1


@pytest.mark.parametrize(
    ("length", "lengths"), [(256, [32] * 8), (20, [3] * 6 + [2, 0]), (0, [0] * 8)]
)
def test_shard_and_concat(mesh, length, lengths):
    full = torch.randn(1, 3, length)
    tensor = ttnn.from_torch(full, device=mesh, mesh_mapper=ttnn.ShardTensorToMesh(mesh, -1))
    assert tensor.shape == [1, 3, lengths[0]]
    assert [view.shape[-1] for view in ttnn.get_device_tensors(tensor)] == lengths
    assert torch.equal(ttnn.to_torch(tensor, mesh_composer=ttnn.ConcatMeshToTensor(mesh, 2)), full)


def test_two_dimensional_mappers(mesh):
    full = torch.arange(48).view(8, 6)
    both = ttnn.from_torch(
        full, device=mesh, mesh_mapper=ttnn.ShardTensor2dMesh(mesh, (2, 4), (1, 0))
    )
    assert torch.equal(shards_of(both)[6], full[4:6, 3:])
    composer = ttnn.ConcatMesh2dToTensor(mesh, (2, 4), (1, 0))
    assert torch.equal(ttnn.to_torch(both, mesh_composer=composer), full)
    mapper = ttnn.ShardTensor2dMesh(mesh, mesh.shape, dims=(None, 0))
    rows = ttnn.from_torch(full, device=mesh, mesh_mapper=mapper)
    assert torch.equal(ttnn.to_torch(rows, mesh_composer=composer), full.repeat(1, 2))


def test_replication_is_recorded_for_each_axis(mesh):
    def axes(mapper):
        return ttnn.from_torch(torch.ones(8, 8), device=mesh, mesh_mapper=mapper)

    everywhere, nowhere = (
        axes(ttnn.ReplicateTensorToMesh(mesh)),
        axes(ttnn.ShardTensorToMesh(mesh, 0)),
    )
    tensors = [
        everywhere,
        nowhere,
        axes(ttnn.ShardTensor2dMesh(mesh, (2, 4), (None, 1))),
        ttnn.all_reduce(nowhere, cluster_axis=1),
        ttnn.all_gather(nowhere, 0),
        ttnn.reduce_scatter(everywhere, 0, cluster_axis=0),
    ]
    assert [tensor._replicated_axes() for tensor in tensors] == [3, 0, 1, 2, 3, 2]
    mesh.reshape((4, 2))
    # Each new row is half of an old one.
    assert [tensor._replicated_axes() for tensor in tensors] == [3, 0, 0, 2, 3, 2]


def test_conversion_copies_and_keeps_the_dtype(mesh):
    source = torch.arange(4)
    view = ttnn.get_device_tensors(ttnn.from_torch(source, device=mesh))[3]
    source += 1
    ttnn.to_torch(view).zero_()
    assert (view.dtype, ttnn.to_torch(view).tolist()) == (ttnn.int64, [0, 1, 2, 3])
    assert ttnn.to_torch(view, torch.float16).dtype == torch.float16
    assert ttnn.from_torch(np.ones(2), ttnn.bfloat16).dtype is ttnn.bfloat16
    assert ttnn.from_torch(torch.ones(2, dtype=torch.bool)).dtype == torch.bool


def test_host_tensors_move_to_a_mesh_and_back(mesh):
    full = torch.randn(8, 2)
    host = ttnn.from_torch(full, mesh_mapper=ttnn.ShardTensorToMesh(mesh, 0))
    tensor = ttnn.to_device(host, mesh, memory_config=ttnn.L1_MEMORY_CONFIG)
    assert (host.device(), tensor.device()) == (None, mesh)
    assert ttnn.all_reduce(tensor).memory_config() == ttnn.L1_MEMORY_CONFIG
    assert_same_bits(shards_of(ttnn.from_device(tensor)), full.split(1))
    assert_same_bits(shards_of(ttnn.to_device(ttnn.from_torch(full), mesh)), [full] * 8)


def test_device_tensors_are_views_and_aggregate_again(mesh):
    tensor = ttnn.from_torch(
        torch.arange(8), device=mesh, mesh_mapper=ttnn.ShardTensorToMesh(mesh, 0)
    )
    views = ttnn.get_device_tensors(tensor)
    again = ttnn.aggregate_as_tensor(views)
    assert again.device() is mesh
    ttnn.all_reduce(views[:4], output_tensor=views[:4])
    assert torch.cat(shards_of(tensor)).tolist() == [6, 6, 6, 6, 4, 5, 6, 7]
    assert torch.cat(shards_of(again)).tolist() == list(range(8))
    assert ttnn.combine_device_tensors(views[2:4]).device().get_device_ids() == [2, 3]
    ttnn.deallocate(tensor)
    with pytest.raises(ttnn.Error, match="deallocated"):
        ttnn.to_torch(views[0])


def test_tile_layout_pads_only_the_reported_shape(mesh):
    tiled = ttnn.from_torch(torch.ones(3, 33, 20), layout=ttnn.TILE_LAYOUT, device=mesh)
    assert (tiled.shape, tiled.padded_shape, tiled.shape.rank) == ((3, 33, 20), [3, 64, 32], 3)
    assert ttnn.all_gather(tiled, -1, 0).padded_shape == [3, 64, 64]
    plain = ttnn.from_torch(torch.ones(3, 20))
    assert (plain.layout, plain.padded_shape) == (ttnn.ROW_MAJOR_LAYOUT, [3, 20])


@pytest.mark.parametrize(
    ("op", "arguments"),
    [
        (ttnn.all_gather, (1,)),
        (ttnn.line_all_gather, (0,)),
        (ttnn.reduce_scatter, (1,)),
        (ttnn.all_reduce, ()),
        (ttnn.all_to_all, (1, 0)),
    ],
)
def test_the_shortcut_makes_the_same_tensor_as_the_long_way(mesh, op, arguments):
    options = {"layout": ttnn.TILE_LAYOUT, "memory_config": ttnn.L1_MEMORY_CONFIG}
    tensor = ttnn.from_torch(torch.randn(3, 8), device=mesh, **options)
    short = op(tensor, *arguments, cluster_axis=1)
    long = op(tensor, *arguments, cluster_axis=1, num_workers=1)
    assert torch.equal(short._data, long._data)
    listed = op(list(tensor._data), *arguments, cluster_axis=1, mesh_device=mesh)
    assert torch.equal(torch.stack(listed), long._data)
    for slot in set(ttnn.Tensor.__slots__) - {"__weakref__", "_data", "_origin"}:
        assert getattr(short, slot) == getattr(long, slot), slot
    for _ in range(2):
        for slot in short._origin.__slots__:
            assert getattr(short._origin, slot) == getattr(long._origin, slot), slot
        parts = ttnn.from_callback(lambda _: torch.randn(3, 8), device=mesh)
        op(parts, *arguments, cluster_axis=1, mesh_device=mesh, output_tensor=short)
        op(parts, *arguments, cluster_axis=1, num_workers=1, output_tensor=long)
