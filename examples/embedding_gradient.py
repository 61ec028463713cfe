"""The gradient of an embedding table that is split by rows over four devices.

Each device has its own tokens, many of them repeated, and their gradients go straight to the device
that owns the row. No device holds the whole table.

    python examples/embedding_gradient.py
"""

import torch

import ttnn_ccl as ttnn

STEPS, BATCH, POSITIONS, VOCABULARY, DIM = 3, 8, 32, 101, 64


def main():
    torch.manual_seed(0)
    tokens = torch.randint(VOCABULARY, (STEPS, BATCH, POSITIONS))
    upstream = torch.randn(STEPS, BATCH, POSITIONS, DIM).bfloat16()
    table = torch.randn(VOCABULARY, DIM, requires_grad=True)
    embedded = torch.nn.functional.embedding(tokens, table)
    (expected,) = torch.autograd.grad(embedded, table, upstream.float())

    with ttnn.create_mesh_device((1, 4)) as mesh:
        by_sample = ttnn.ShardTensorToMesh(mesh, 0)
        reducer = ttnn.alloc_reducer(
            table.shape, ttnn.float32, mesh_device=mesh, replication="none"
        )
        for step in zip(tokens, upstream, strict=True):
            ids, rows = (ttnn.from_torch(each, device=mesh, mesh_mapper=by_sample) for each in step)
            reducer.update(rows, index=ids)  # bfloat16 rows, summed in float32.
        print(reducer)
        shards = ttnn.finalize_reducer(reducer)
        gradient = ttnn.to_torch(shards, mesh_composer=ttnn.ConcatMeshToTensor(mesh, 0))

    torch.testing.assert_close(gradient, expected, atol=1e-4, rtol=0)
    print(f"Matches torch: the largest error is {(gradient - expected).abs().max():.1e}")


if __name__ == "__main__":
    main()
