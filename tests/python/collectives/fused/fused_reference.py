"""The fused all-reduce, stage by stage. The encoders search a table, so they share nothing with
the kernels' bit arithmetic."""

from dataclasses import dataclass, field

import reference
import torch
from reference import SIGNED_OF_SIZE, assert_same_bits
from targets import distribute, shards_of

import ttnn_ccl as ttnn
from ttnn_ccl import AllReduceFusionOp as Op

OUTPUTS = {
    Op.NONE: ("residual",),
    Op.RMS_NORM: ("norm",),
    Op.RESIDUAL_RMS_NORM: ("norm", "residual"),
    Op.RESIDUAL_RMS_NORM_QUANT_FP8: ("quant", "residual"),
    Op.RESIDUAL_RMS_NORM_QUANT_NVFP4: ("quant", "scales", "residual"),
    Op.RESIDUAL_RMS_NORM_OUT_QUANT_FP8: ("norm", "quant", "residual"),
    Op.RESIDUAL_RMS_NORM_OUT_QUANT_NVFP4: ("norm", "quant", "scales", "residual"),
}
DTYPES = [torch.bfloat16, torch.float16, torch.float32]
STRATEGIES = [ttnn.AllReduceStrategy.ONESHOT, ttnn.AllReduceStrategy.TWOSHOT]

E4M3 = torch.tensor(
    [(c % 8) / 512 if c < 8 else (8 + c % 8) * 2.0 ** (c // 8 - 10) for c in range(0x7F)]
    + [torch.nan]
)
E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])


def _nearest_code(values, table, sign_bit, nan_code):
    midpoints = (table[1:] + table[:-1]) / 2
    magnitudes = values.abs().contiguous()
    down = torch.bucketize(magnitudes, midpoints)
    up = torch.bucketize(magnitudes, midpoints, right=True)
    codes = torch.where(down % 2 == 0, down, up) + values.signbit() * sign_bit
    return torch.where(values.isnan(), nan_code, codes).to(torch.uint8)


def e4m3(values):
    return _nearest_code(values, E4M3[:-1], 0x80, 0x7F)


def encode_fp8(y, scale):
    return e4m3(y.float() * (1 / torch.tensor(scale))).view(torch.float8_e4m3fn)


def encode_nvfp4(y, scale, layout):
    scale = torch.tensor(scale)
    blocks = y.float().reshape(y.shape[:-1].numel(), y.shape[-1] // 16, 16)
    scales = e4m3(scale * (blocks.abs().amax(-1) * torch.tensor(1 / 6)))
    stored = E4M3[scales.long()]
    multiplier = torch.where(stored == 0, 0, scale / stored)
    codes = _nearest_code(blocks * multiplier[..., None], E2M1, 8, 7).view(y.shape)
    if layout == "swizzled":
        rows, count = scales.shape
        padded = torch.nn.functional.pad(scales, (0, -count % 4, 0, -rows % 128))
        tiles = padded.view(len(padded) // 128, 4, 32, padded.shape[1] // 4, 4)
        scales = tiles.permute(0, 3, 2, 1, 4)
    return codes[..., 0::2] | codes[..., 1::2] << 4, scales.flatten()


def ulps_apart(a, b):
    def ordinal(tensor):
        bits = tensor.contiguous().view(SIGNED_OF_SIZE[tensor.itemsize]).long()
        return torch.where(
            bits < 0, -(bits & torch.iinfo(SIGNED_OF_SIZE[tensor.itemsize]).max), bits
        )

    return (ordinal(a) - ordinal(b)).abs().max().item() if a.numel() else 0


@dataclass
class Problem:
    """The tensors of one call, as lists with an entry for each device."""

    x: list
    residual: list
    norm_weight: list
    bias: list | None = None
    scale: float | list = 0.7
    options: dict = field(default_factory=dict)

    @classmethod
    def random(cls, devices, shape, dtype, seed=0, *, bias=False, parameter_dtype=None, **options):
        generator = torch.Generator().manual_seed(seed)

        def draw(shape, dtype):
            return [torch.randn(shape, generator=generator).to(dtype) for _ in range(devices)]

        row = shape[-1:], parameter_dtype or dtype
        tensors = draw(shape, dtype), draw(shape, dtype), draw(*row), draw(*row) if bias else None
        return cls(*tensors, options=options)

    def arguments(self, convert):
        names = ("x", "residual", "norm_weight", "bias", "scale")
        values = {name: getattr(self, name) for name in names}
        return {
            k: convert(v) if isinstance(v, list) else v for k, v in values.items()
        } | self.options

    def run(self, mesh, op, **options):
        arguments = self.arguments(lambda shards: distribute(shards, mesh)) | options
        results = ttnn.all_reduce_fused(fusion_op=op, **arguments)
        return {name: shards_of(each) for name, each in zip(OUTPUTS[op], results, strict=True)}

    def z(self, mesh_shape, op):
        axis = self.options.get("cluster_axis")
        sums = reference.per_group(reference.all_reduce, self.x, mesh_shape, axis)
        for addends in (self.bias, self.residual if op.name.startswith("RESIDUAL") else None):
            if addends:
                sums = [
                    (s.float() + a.float()).to(s.dtype) for s, a in zip(sums, addends, strict=True)
                ]
        return sums

    def check(self, mesh, op, **options):
        outputs = self.run(mesh, op, **options)
        if "quant" in outputs and "norm" not in outputs:
            outputs["norm"] = self.run(mesh, Op.RESIDUAL_RMS_NORM, **options)["norm"]
        self.check_outputs(mesh.shape, op, outputs)
        return outputs

    def check_outputs(self, mesh_shape, op, outputs):
        zs = self.z(mesh_shape, op)
        if "residual" in outputs:
            assert_same_bits(outputs["residual"], zs, any_nan=True)
        for device, y in enumerate(outputs.get("norm", [])):
            y, z = y.cpu(), zs[device].double()
            mean = z.square().mean(-1, keepdim=True) + self.options.get("eps", 1e-6)
            exact = (z * mean.rsqrt() * self.norm_weight[device].double()).to(zs[0].dtype)
            assert (y.dtype, y.shape) == (exact.dtype, exact.shape)
            assert ulps_apart(y, exact) <= (4 if y.dtype == torch.float32 else 1)
            self.check_quantized(outputs, device)

    def check_quantized(self, outputs, device):
        y = outputs["norm"][device].cpu()
        scale = self.scale[device].item() if isinstance(self.scale, list) else self.scale
        if "scales" in outputs:
            expected = encode_nvfp4(y, scale, self.options.get("scale_layout", "swizzled"))
            assert_same_bits([outputs["quant"][device], outputs["scales"][device]], expected)
        elif "quant" in outputs:
            assert_same_bits([outputs["quant"][device]], [encode_fp8(y, scale)])
