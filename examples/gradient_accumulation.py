"""Data-parallel gradient accumulation: eight micro-batches on four devices cost one all-reduce.

Each device's share of each micro-batch counts. The weight decay is replicated, so it counts once.

    python examples/gradient_accumulation.py
"""

import torch

import ttnn_ccl as ttnn

MICRO_BATCHES, BATCH, INPUTS, OUTPUTS, DECAY = 8, 16, 64, 32, 0.1


def main():
    torch.manual_seed(0)
    inputs = torch.randn(MICRO_BATCHES, BATCH, INPUTS)
    targets = torch.randn(MICRO_BATCHES, BATCH, OUTPUTS)
    weight = (torch.randn(INPUTS, OUTPUTS) / INPUTS**0.5).requires_grad_()
    loss = (inputs @ weight - targets).square().sum() + DECAY * weight.square().sum()
    (expected,) = torch.autograd.grad(loss / 2, weight)

    with ttnn.create_mesh_device((1, 4)) as mesh:
        by_sample = ttnn.ShardTensorToMesh(mesh, 0)
        w = ttnn.from_torch(weight, device=mesh)
        reducer = ttnn.alloc_reducer(weight.shape, ttnn.float32, mesh_device=mesh)
        for batch in zip(inputs, targets, strict=True):
            x, y = (ttnn.from_torch(each, device=mesh, mesh_mapper=by_sample) for each in batch)
            reducer.update(ttnn.matmul(x, x @ w - y, transpose_a=True))
        reducer.update(DECAY * w)
        print(reducer)
        gradient = ttnn.to_torch(ttnn.get_device_tensors(ttnn.finalize_reducer(reducer))[0])

    torch.testing.assert_close(gradient, expected, atol=1e-3, rtol=0)
    print(f"Matches torch: the largest error is {(gradient - expected).abs().max():.1e}")


if __name__ == "__main__":
    main()
