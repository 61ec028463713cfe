"""dequantize_fp8 and dequantize_nvfp4, against the formats' tables and through the fused op."""

import math

import numpy as np
import pytest
import torch
from fused_reference import E2M1, E4M3, Op, Problem, encode_nvfp4
from reference import assert_same_bits
from targets import distribute, shards_of

import ttnn_ccl as ttnn

FP8, NVFP4 = Op.RESIDUAL_RMS_NORM_OUT_QUANT_FP8, Op.RESIDUAL_RMS_NORM_OUT_QUANT_NVFP4
BYTES = torch.arange(256, dtype=torch.uint8)
SIGNED_E4M3, SIGNED_E2M1 = torch.cat([E4M3, -E4M3]), torch.cat([E2M1, -E2M1])
SCALE = torch.tensor(0.7)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_every_fp8_code(backend, dtype):
    values = ttnn.dequantize_fp8(BYTES.to(backend).view(torch.float8_e4m3fn), 0.7, dtype)
    assert values.device.type == backend
    assert_same_bits([values], [(SIGNED_E4M3 * SCALE).to(dtype)], any_nan=True)


def test_every_nvfp4_byte_with_every_block_scale(backend):
    quant, scales = BYTES.repeat(256, 1), BYTES.repeat_interleave(32)
    values = ttnn.dequantize_nvfp4(
        quant.to(backend), scales.to(backend), 0.7, scale_layout="linear"
    )
    row = torch.stack([SIGNED_E2M1[byte >> shift & 0xF] for byte in range(256) for shift in (0, 4)])
    assert_same_bits([values], [row * SIGNED_E4M3[:, None] / SCALE], any_nan=True)


@pytest.mark.parametrize("shape", [(16,), (2, 3, 64), (200, 96), (0, 32), (3, 0)], ids=str)
def test_both_layouts_give_the_same_values(backend, shape):
    generator = torch.Generator().manual_seed(0)
    y = torch.randn(shape, generator=generator)

    def round_trip(layout):
        encoded = [each.to(backend) for each in encode_nvfp4(y, 0.7, layout)]
        return ttnn.dequantize_nvfp4(*encoded, 0.7, scale_layout=layout, dtype=ttnn.float16)

    values = round_trip("swizzled")
    assert (values.shape, values.dtype) == (shape, torch.float16)
    assert_same_bits([values], [round_trip("linear")])


def assert_near(fp8, nvfp4, norms):
    """Within half a step of each format. NVFP4's widest step is a third of a block's largest."""
    for from_fp8, from_nvfp4, norm in zip(fp8, nvfp4, norms, strict=True):
        y = norm.float().cpu()
        torch.testing.assert_close(from_fp8.cpu(), y, rtol=2**-4, atol=2**-8)
        errors = (from_nvfp4.cpu() - y).view(-1, 16).abs().amax(-1)
        assert (errors <= 0.18 * y.view(-1, 16).abs().amax(-1)).all()


@pytest.mark.parametrize("form", ["mesh", "list"])
@pytest.mark.parametrize("scale_form", ["number", "shared", "own"])
def test_round_trips_with_every_form_of_scale(mesh, form, scale_form):
    def convert(shards):
        return distribute(shards, mesh) if form == "mesh" else [t.to(mesh.backend) for t in shards]

    problem = Problem.random(8, (3, 80), torch.bfloat16)
    own = [torch.tensor([0.4 + 0.3 * device]) for device in range(8)]
    problem.scale = {"number": 0.7, "shared": SCALE, "own": own}[scale_form]
    arguments = problem.arguments(convert)
    norm, fp8, _ = ttnn.all_reduce_fused(fusion_op=FP8, **arguments)
    _, nvfp4, scales, _ = ttnn.all_reduce_fused(fusion_op=NVFP4, **arguments)
    results = [
        ttnn.dequantize_fp8(fp8, arguments["scale"]),
        ttnn.dequantize_nvfp4(nvfp4, scales, arguments["scale"]),
        norm,
    ]
    assert {type(each) for each in results} == {type(norm)}
    assert_near(*(map(shards_of, results) if form == "mesh" else results))


def test_numpy_lists():
    quant, scales = encode_nvfp4(SIGNED_E2M1 * 4, 2.0, "swizzled")
    values = ttnn.dequantize_nvfp4([quant.numpy()] * 2, [scales.numpy()] * 2, 2)
    assert [each.dtype for each in values] == [np.float32] * 2
    assert values[1].tolist() == (SIGNED_E2M1 * 4).tolist()


def test_a_result_is_replicated_only_where_the_scale_is_too(mesh):
    quant = ttnn.from_torch(BYTES.view(torch.float8_e4m3fn), device=mesh)
    own = distribute([torch.tensor(1.0 + device) for device in range(8)], mesh)
    assert ttnn.dequantize_fp8(quant, 0.7)._replicated_axes() == 0b11
    assert ttnn.dequantize_fp8(quant, own)._replicated_axes() == 0


BAD_ARGUMENTS = {
    "quant has dtype int8; it must have uint8": {"quant": torch.zeros(3, 16, dtype=torch.int8)},
    r"quant has shape \[12\]; .* a multiple of 16": {"quant": BYTES[:12]},
    r"quant has shape \[\]": {"quant": BYTES[0]},
    "scales has dtype float32; it must have uint8": {"scales": torch.zeros(512)},
    "scales has 6 bytes; 3 rows of 2 blocks need 512 in the swizzled": {"scales": BYTES[:6]},
    "scales has 512 bytes; 3 rows of 2 blocks need 6 in the linear": {"scale_layout": "linear"},
    "scales is None": {"scales": None},
    "scale_layout is 'tiled'": {"scale_layout": "tiled"},
    "scale is 0; it must be positive and finite": {"scale": 0},
    "scale is 10{400};": {"scale": 10**400},
    "scale is nan;": {"scale": math.nan},
    r"scale is 1e\+300;": {"scale": 1e300},
    "scale is None; it must be a number or a torch tensor": {"scale": None},
    "scale has dtype float64; it must have float32": {"scale": SCALE.double()},
    r"scale has shape \[2\]; it must have one element": {"scale": torch.ones(2)},
    "dtype is int32; use a floating-point one": {"dtype": ttnn.int32},
    "dtype is 'half'": {"dtype": "half"},
}


@pytest.mark.parametrize("as_list", [False, True])
@pytest.mark.parametrize("message", BAD_ARGUMENTS)
def test_bad_arguments(message, as_list):
    good = {"quant": BYTES[:48].view(3, 16), "scales": BYTES.repeat(2), "scale": 1.0}
    arguments = {
        name: [value] * 2 if as_list and isinstance(value, torch.Tensor) else value
        for name, value in (good | BAD_ARGUMENTS[message]).items()
    }
    with pytest.raises(ttnn.ArgumentError, match=f"dequantize_nvfp4: {message}"):
        ttnn.dequantize_nvfp4(**arguments)


def test_bad_fp8_arguments():
    quant = BYTES.view(torch.float8_e4m3fn)
    with pytest.raises(ttnn.ArgumentError, match="dtype uint8; it must have float8_e4m3fn"):
        ttnn.dequantize_fp8(BYTES, 1.0)
    with pytest.raises(ttnn.ArgumentError, match="scale has 3 shards; give one for each of the 2"):
        ttnn.dequantize_fp8([quant] * 2, [SCALE] * 3)
    with pytest.raises(ttnn.ArgumentTypeError, match="dequantize_fp8: scale is a list"):
        ttnn.dequantize_fp8(quant, [SCALE])
