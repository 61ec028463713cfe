"""A SwiGLU MLP on eight devices, in ttnn's spelling of 2024.

Every weight is split by columns, so the hidden activations are gathered before the last matmul.

    ttnn-ccl run examples/mlp_2024.py
"""

import torch
import ttnn

TOKENS, DIM, HIDDEN = 32, 256, 1024


class Mlp:
    def __init__(self, device_mesh, w1, w2, w3):
        self.w1, self.w2, self.w3 = (
            ttnn.as_tensor(
                weight,
                dtype=ttnn.bfloat8_b,
                layout=ttnn.TILE_LAYOUT,
                device=device_mesh,
                memory_config=ttnn.DRAM_MEMORY_CONFIG,
                mesh_mapper=ttnn.ShardTensorToMesh(device_mesh, dim=-1),
            )
            for weight in (w1, w2, w3)
        )
        self.kernel = ttnn.WormholeComputeKernelConfig(math_fidelity=ttnn.MathFidelity.HiFi2)

    def __call__(self, x):
        gate = ttnn.matmul(x, self.w1, compute_kernel_config=self.kernel)
        up = ttnn.matmul(x, self.w3, compute_kernel_config=self.kernel)
        hidden = ttnn.mul(ttnn.silu(gate), up, memory_config=ttnn.L1_MEMORY_CONFIG)
        gate.deallocate(True)
        up.deallocate(True)
        hidden = ttnn.all_gather(hidden, dim=3, num_links=1)
        return ttnn.matmul(hidden, self.w2, compute_kernel_config=self.kernel)


def main():
    torch.manual_seed(0)
    x = torch.randn(1, 1, TOKENS, DIM)
    w1, w3 = torch.randn(2, DIM, HIDDEN) / DIM**0.5
    w2 = torch.randn(HIDDEN, DIM) / HIDDEN**0.5
    expected = (torch.nn.functional.silu(x @ w1) * (x @ w3)) @ w2

    device_mesh = ttnn.open_device_mesh(ttnn.DeviceGrid(1, 8), list(range(8)))
    for device in device_mesh.get_devices():
        device.enable_async(True)
    tt_x = ttnn.from_torch(
        x,
        dtype=ttnn.bfloat16,
        layout=ttnn.TILE_LAYOUT,
        mesh_mapper=ttnn.ReplicateTensorToMesh(device_mesh),
    )
    tt_y = Mlp(device_mesh, w1, w2, w3)(ttnn.to_device(tt_x, device_mesh))
    y = ttnn.to_torch(tt_y, mesh_composer=ttnn.ConcatMeshToTensor(device_mesh, dim=3)).float()
    ttnn.close_device_mesh(device_mesh)

    torch.testing.assert_close(y, expected, atol=0.08, rtol=0)  # The weights have 7 bits.
    print(f"Matches torch: the largest error is {(y - expected).abs().max():.1e}")


if __name__ == "__main__":
    main()
