"""A tensor-parallel decoder block on eight devices, in ttnn's spelling of today.

The residual stream stays split along its width. Each half of the block norms it in that state,
gathers it, computes a partial sum on each device, and reduce-scatters that back onto the stream.

    ttnn-ccl run examples/decoder_block.py
"""

import torch
import torch.nn.functional as F
import ttnn

TOKENS, DIM, HEAD_DIM, HIDDEN, EPSILON = 32, 512, 32, 1024, 1e-5
# Each weight's shape, and the dim that is split over the devices.
WEIGHTS = {
    "attention_norm": ((DIM,), 0),
    "wq": ((DIM, DIM), 1),
    "wk": ((DIM, DIM), 1),
    "wv": ((DIM, DIM), 1),
    "wo": ((DIM, DIM), 0),
    "mlp_norm": ((DIM,), 0),
    "w1": ((DIM, HIDDEN), 1),
    "w3": ((DIM, HIDDEN), 1),
    "w2": ((HIDDEN, DIM), 0),
}


def shard(tensor, mesh, dim):
    mapper = ttnn.shard_tensor_to_mesh_mapper(mesh, dim)
    return ttnn.as_tensor(tensor, layout=ttnn.TILE_LAYOUT, device=mesh, mesh_mapper=mapper)


class DecoderBlock:
    def __init__(self, mesh, weights):
        self.w = {name: shard(weights[name], mesh, dim) for name, (_, dim) in WEIGHTS.items()}
        cores = ttnn.CoreRangeSet({ttnn.CoreRange(ttnn.CoreCoord(0, 0), ttnn.CoreCoord(7, 7))})
        self.ccl = {
            "dim": 3,
            "topology": ttnn.Topology.Ring,
            "multi_device_global_semaphore": [
                ttnn.create_global_semaphore(mesh, cores, 0) for _ in range(3)
            ],
        }

    def gather(self, x):
        return ttnn.experimental.all_gather_async(x, persistent_output_buffer=None, **self.ccl)

    def scatter(self, x):
        return ttnn.experimental.reduce_scatter_minimal_async(x, **self.ccl)

    def norm(self, x, weight):
        stats = self.gather(ttnn.rms_norm_pre_all_gather(x, dtype=ttnn.float32))
        return ttnn.rms_norm_post_all_gather(x, stats, epsilon=EPSILON, weight=weight)

    def attention(self, x):
        q, k, v = (
            ttnn.transpose(ttnn.reshape(ttnn.linear(x, w), (1, TOKENS, -1, HEAD_DIM)), 1, 2)
            for w in (self.w["wq"], self.w["wk"], self.w["wv"])
        )
        heads = ttnn.transformer.scaled_dot_product_attention(q, k, v, is_causal=True)
        joined = ttnn.reshape(ttnn.transpose(heads, 1, 2), (1, 1, TOKENS, -1))
        return ttnn.linear(joined, self.w["wo"])

    def mlp(self, x):
        gate, up = ttnn.linear(x, self.w["w1"]), ttnn.linear(x, self.w["w3"])
        hidden = ttnn.mul(gate, up, input_tensor_a_activations=[ttnn.UnaryOpType.SILU])
        return ttnn.linear(hidden, self.w["w2"])

    def __call__(self, x):
        for half, norm in ((self.attention, "attention_norm"), (self.mlp, "mlp_norm")):
            x = ttnn.add(x, self.scatter(half(self.gather(self.norm(x, self.w[norm])))))
        return x


def reference(x, w):
    h = F.rms_norm(x, (DIM,), w["attention_norm"], EPSILON)
    q, k, v = (
        (h @ w[name]).view(1, TOKENS, -1, HEAD_DIM).transpose(1, 2) for name in ("wq", "wk", "wv")
    )
    heads = F.scaled_dot_product_attention(q, k, v, is_causal=True)
    x = x + heads.transpose(1, 2).reshape(x.shape) @ w["wo"]
    h = F.rms_norm(x, (DIM,), w["mlp_norm"], EPSILON)
    return x + (F.silu(h @ w["w1"]) * (h @ w["w3"])) @ w["w2"]


def main():
    torch.manual_seed(0)
    x = torch.randn(1, 1, TOKENS, DIM)
    weights = {
        name: 0.5 + torch.rand(shape) if len(shape) == 1 else torch.randn(shape) / shape[0] ** 0.5
        for name, (shape, _) in WEIGHTS.items()
    }
    expected = reference(x, weights)

    ttnn.set_fabric_config(ttnn.FabricConfig.FABRIC_1D_RING)
    with ttnn.create_mesh_device(ttnn.MeshShape(1, 8)) as mesh:
        tt_y = DecoderBlock(mesh, weights)(shard(x, mesh, 3))
        y = ttnn.to_torch(tt_y, mesh_composer=ttnn.concat_mesh_to_tensor_composer(mesh, 3))

    torch.testing.assert_close(y, expected, atol=1e-4, rtol=0)
    print(f"Matches torch: the largest error is {(y - expected).abs().max():.1e}")


if __name__ == "__main__":
    main()
