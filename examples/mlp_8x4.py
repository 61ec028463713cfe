"""A SwiGLU MLP whose weights are split over both axes of an 8x4 mesh.

Axis 0 splits the hidden width and axis 1 the model's. Each matmul leaves partial sums along the
axis that splits its inner dim, and an all_reduce on that axis alone completes them.

    ttnn-ccl run examples/mlp_8x4.py
"""

import torch
import ttnn

TOKENS, DIM, HIDDEN = 32, 256, 1024


def shard(tensor, mesh, dims):
    mapper = ttnn.ShardTensor2dMesh(mesh, mesh_shape=mesh.shape, dims=dims)
    return ttnn.from_torch(tensor, layout=ttnn.TILE_LAYOUT, device=mesh, mesh_mapper=mapper)


def mlp(x, w1, w2, w3):
    gate = ttnn.all_reduce(ttnn.linear(x, w1), cluster_axis=1, topology=ttnn.Topology.Linear)
    up = ttnn.all_reduce(ttnn.linear(x, w3), cluster_axis=1, topology=ttnn.Topology.Linear)
    partial = ttnn.linear(ttnn.mul(ttnn.silu(gate), up), w2)
    return ttnn.all_reduce(partial, cluster_axis=0, topology=ttnn.Topology.Ring)


def main():
    torch.manual_seed(0)
    x = torch.randn(1, 1, TOKENS, DIM)
    w1, w3 = torch.randn(2, DIM, HIDDEN) / DIM**0.5
    w2 = torch.randn(HIDDEN, DIM) / HIDDEN**0.5
    expected = (torch.nn.functional.silu(x @ w1) * (x @ w3)) @ w2

    with ttnn.create_mesh_device(ttnn.MeshShape(8, 4)) as mesh:
        tt_w1, tt_w3 = shard(w1, mesh, (1, 0)), shard(w3, mesh, (1, 0))
        ttnn.visualize_tensor(tt_w1)
        tt_y = mlp(shard(x, mesh, (None, 3)), tt_w1, shard(w2, mesh, (0, 1)), tt_w3)
        composer = ttnn.ConcatMesh2dToTensor(mesh, mesh_shape=mesh.shape, dims=(0, 3))
        y = ttnn.to_torch(tt_y, mesh_composer=composer)  # A copy from each of the 8 rows.

    torch.testing.assert_close(y, expected.expand_as(y), atol=1e-4, rtol=0)
    print(f"Matches torch: the largest error is {(y - expected).abs().max():.1e}")


if __name__ == "__main__":
    main()
