"""Every pattern of the fused all-reduce on every target, stage by stage."""

import math

import numpy as np
import pytest
import torch
from fused_reference import DTYPES, OUTPUTS, STRATEGIES, Op, Problem
from hypothesis import given
from hypothesis import strategies as st
from reference import assert_same_bits

import ttnn_ccl as ttnn

FP8, NVFP4 = Op.RESIDUAL_RMS_NORM_OUT_QUANT_FP8, Op.RESIDUAL_RMS_NORM_OUT_QUANT_NVFP4


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_pattern(target, dtype):
    with target.open((1, 5)) as mesh:
        for op in Op:
            for bias in (False, True):
                Problem.random(5, (2, 3, 336), dtype, bias=bias).check(mesh, op)


@given(
    st.data(), st.sampled_from(Op), st.sampled_from(DTYPES), st.sampled_from(ttnn.AllReduceStrategy)
)
def test_any_size_and_mesh(target, data, op, dtype, strategy):
    def pick(*choices):
        return data.draw(st.sampled_from(choices))

    mesh_shape = pick((1, 8), (1, 1), (2,), (1, 3), (2, 4), (11, 1), (5, 7))
    devices = math.prod(mesh_shape)
    width = pick(64, 1, 7, 100, 257, 1000, 4104, 9001, 0)
    width = -(-width // 16) * 16 if "NVFP4" in op.name else width
    rows = pick((1,), (), (0,), (2, 3), *([(33,), (130,)] if width * devices < 5000 else []))
    problem = Problem.random(
        devices,
        (*rows, width),
        dtype,
        data.draw(st.integers(0, 99)),
        bias=pick(False, True),
        parameter_dtype=pick(dtype, torch.float32),
        cluster_axis=pick(None, *range(len(mesh_shape))),
        scale_layout=pick("swizzled", "linear"),
        eps=pick(1e-6, 0.25),
    )
    problem.scale = pick(0.7, 448.0, 1e-3, [torch.tensor([0.3 + i]) for i in range(devices)])
    with target.open(mesh_shape) as mesh:
        problem.check(mesh, op, strategy=strategy)


def passed_through(target, values, op, scale, **options):
    """With z = 1 and no eps the norm is the weight, so the encoder sees exactly `values`."""
    ones = torch.ones_like(values)[None]
    problem = Problem([ones], [ones * 0], [values], scale=scale, options={"eps": 0.0, **options})
    with target.open((1,)) as mesh:
        outputs = problem.run(mesh, op)
    assert_same_bits(outputs["norm"], [values[None]], any_nan=True)
    problem.check_quantized(outputs, 0)
    return {
        name: shards[0].view(torch.uint8).flatten().tolist() for name, shards in outputs.items()
    }


@pytest.mark.parametrize("dtype", DTYPES[:2], ids=str)
@pytest.mark.parametrize("scale", [1.0, 0.7])
def test_encoders_on_every_16_bit_value(target, dtype, scale):
    values = torch.arange(2**16).to(torch.int16).view(dtype)
    passed_through(target, values, FP8, scale)
    passed_through(target, values, NVFP4, scale)
    # Each value beside a 6, so that those within the range of FP4 reach its encoder unscaled.
    beside_six = torch.full((2**16, 16), 6, dtype=dtype)
    beside_six[:, 5] = values
    passed_through(target, beside_six.flatten(), NVFP4, scale)


def test_fp8_examples(target):
    values = torch.tensor([17, 19, 2**-10, 465, math.inf, -math.inf, math.nan, -0.0])
    expected = [0x58, 0x5A, 0x00, 0x7E, 0x7E, 0xFE, 0x7F, 0x80]
    assert passed_through(target, values, FP8, 1.0)["quant"] == expected


@pytest.mark.parametrize(
    ("scale", "stored", "quant"),
    [
        (1.0, 0x38, "d70322446608681f"),
        (448, 0x7E, "d70322446608681f"),
        (0.7, 0x33, "d71332547608681f"),
    ],
)
def test_nvfp4_examples(target, scale, stored, quant):
    block = [6, -3, 1.5, 0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5, -0.1, 0, -0.0, 4, -6, 0.5]
    outputs = passed_through(
        target, torch.tensor(block), NVFP4, float(scale), scale_layout="linear"
    )
    assert (outputs["scales"], bytes(outputs["quant"]).hex()) == ([stored], quant)


def test_swizzled_scales_lie_where_the_formula_says(target):
    problem = Problem.random(2, (200, 16 * 6), torch.bfloat16)
    with target.open((2,)) as mesh:
        linear = problem.run(mesh, NVFP4, scale_layout="linear")["scales"][1].view(200, 6)
        swizzled = problem.run(mesh, NVFP4)["scales"][1]
    expected = torch.zeros(256 * 8, dtype=torch.uint8)
    m, j = torch.arange(200)[:, None], torch.arange(6)
    expected[((m // 128) * 2 + j // 4) * 512 + m % 32 * 16 + m % 128 // 32 * 4 + j % 4] = linear
    assert torch.equal(swizzled, expected)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("width", [100, 2880, 8192])
def test_a_row_does_not_depend_on_the_batch_or_on_how_it_runs(target, dtype, width):
    batch = Problem.random(3, (70, width), dtype)
    alone = Problem(
        *([t[41:42] for t in ts] for ts in (batch.x, batch.residual)), batch.norm_weight
    )
    with target.open((3,)) as mesh:
        rows = [[y[41:42] for y in batch.run(mesh, FP8, strategy=s)["norm"]] for s in STRATEGIES]
        rows += [alone.run(mesh, FP8, strategy=s)["norm"] for s in STRATEGIES]
    with ttnn.create_mesh_device((3,), backend=target.backend, execution="tiled") as mesh:
        expected = alone.run(mesh, FP8)["norm"]
    for row in rows:
        assert_same_bits(row, expected)


@pytest.mark.parametrize("value", [0.1, 1.1, 3.3])
def test_a_long_constant_row_keeps_float32_precision(target, value):
    row = torch.full((1, 300_000), value)
    with target.open((1,)) as mesh:
        Problem([row], [row * 0], [torch.full((300_000,), 1.9)]).check(mesh, Op.RMS_NORM)


def test_groups_may_differ_in_shape(target):
    short, long = Problem.random(2, (1, 4096), torch.half), Problem.random(2, (5, 48), torch.half)
    both = [getattr(short, name) + getattr(long, name) for name in ("x", "residual", "norm_weight")]
    with target.open((2, 2)) as mesh:
        for strategy in STRATEGIES:
            Problem(*both, options={"cluster_axis": 1}).check(mesh, NVFP4, strategy=strategy)


def test_lists_of_any_strides_with_shared_parameters(backend):
    problem = Problem.random(3, (5, 32), torch.bfloat16, bias=True)
    problem.norm_weight, problem.bias = problem.norm_weight[:1] * 3, problem.bias[:1] * 3
    results = ttnn.all_reduce_fused(
        [x.to(backend).T.contiguous().T for x in problem.x],
        FP8,
        residual=[
            torch.cat([r[0, :1], r.flatten()]).to(backend)[1:].view(5, 32) for r in problem.residual
        ],
        norm_weight=problem.norm_weight[0].to(backend),
        bias=problem.bias[0].to(backend),
        scale=torch.tensor(0.7, device=backend),
    )
    assert [type(each) for each in results] == [list] * 3
    problem.check_outputs((3,), FP8, dict(zip(OUTPUTS[FP8], results, strict=True)))


def test_numpy_lists():
    problem = Problem.random(2, (3, 16), torch.float16)
    results = ttnn.all_reduce_fused(
        fusion_op=NVFP4, **problem.arguments(lambda ts: [t.numpy() for t in ts])
    )
    assert [each[0].dtype for each in results] == [np.float16, np.uint8, np.uint8, np.float16]
    outputs = [[torch.from_numpy(array) for array in each] for each in results]
    problem.check_outputs((2,), NVFP4, dict(zip(OUTPUTS[NVFP4], outputs, strict=True)))


BAD_ARGUMENTS = {
    "residual is missing; RESIDUAL_RMS_NORM_OUT_QUANT_NVFP4 needs one": {"residual": None},
    "norm_weight is missing": {"norm_weight": None},
    "scale is missing": {"scale": None},
    r"residual has shape \[32\] on device 0; it must have \[3, 32\]": {
        "residual": torch.ones(32).bfloat16()
    },
    "residual has dtype float32; it must have the input's, bfloat16": {
        "residual": torch.ones(3, 32)
    },
    r"norm_weight has shape \[31\] on device 0; it must have \[32\]": {
        "norm_weight": torch.ones(31)
    },
    r"bias has shape \[3, 32\]": {"bias": torch.ones(3, 32)},
    "bias has dtype float16": {"bias": torch.ones(32).half()},
    "scale has dtype float64": {"scale": torch.ones(1).double()},
    "it must have one element": {"scale": torch.ones(2)},
    "scale is 0; it must be positive and finite": {"scale": 0},
    "scale is -1;": {"scale": -1.0},
    "scale is inf;": {"scale": math.inf},
    "scale is nan;": {"scale": math.nan},
    r"scale is 1e\+300;": {"scale": 1e300},
    "scale is '1'; use a number": {"scale": "1"},
    "eps is inf;": {"eps": 10**400},
    "eps is -1;": {"eps": -1.0},
    "eps is None": {"eps": None},
    "scale_layout is 'tiled'": {"scale_layout": "tiled"},
    "fusion_op is 2; use one of": {"fusion_op": 2},
    "H is 24 .* NVFP4 needs a multiple of 16": {"x": torch.ones(3, 24).bfloat16()},
    "the input has dtype int32": {"x": torch.ones(3, 32).int()},
    "the input is a scalar": {"x": torch.tensor(1.0)},
}


@pytest.mark.parametrize("message", BAD_ARGUMENTS)
def test_bad_arguments(backend, message):
    def per_device(value):
        return [value.to(backend)] * 2 if isinstance(value, torch.Tensor) else value

    good = Problem.random(2, (3, 32), torch.bfloat16).arguments(
        lambda ts: [t.to(backend) for t in ts]
    )
    bad = {name: per_device(value) for name, value in BAD_ARGUMENTS[message].items()}
    with pytest.raises(ttnn.Error, match=f"all_reduce_fused: .*{message}"):
        ttnn.all_reduce_fused(**({"fusion_op": NVFP4} | good | bad))


@pytest.mark.parametrize("name", ["x", "residual", "bias", "norm_weight"])
def test_a_nan_with_every_bit_set_stays_a_nan(target, name):
    problem = Problem.random(2, (1, 40), torch.bfloat16, bias=True, parameter_dtype=torch.float32)
    tensor = getattr(problem, name)[0]
    tensor.view(torch.int16 if tensor.itemsize == 2 else torch.int32)[..., 3] = -1
    with target.open((2,)) as mesh:
        norm = problem.run(mesh, Op.RESIDUAL_RMS_NORM)["norm"][0]
    assert norm.isnan().sum() == (1 if name == "norm_weight" else 40)
