"""A GPU spreads a row over blocks in a way that depends on the sizes. No way may change a bit."""

import pytest
import torch
from fused_reference import OUTPUTS, Op, Problem
from reference import assert_same_bits
from targets import distribute, needs_gpu, shards_of

import ttnn_ccl as ttnn

pytestmark = needs_gpu


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize(
    ("mesh_shape", "axis", "rows", "width"),
    [
        ((1, 8), None, 1, 8192),
        ((1, 8), None, 8, 8192),
        ((1, 8), None, 16, 8192),
        ((1, 8), None, 30, 8192),
        ((1, 8), None, 60, 7168),
        ((1, 8), None, 150, 8192),
        ((1, 8), None, 401, 7296),
        ((1, 8), None, 1200, 16),
        ((1, 8), None, 40, 32768),
        ((1, 8), None, 2, 32784),
        ((1, 6), None, 90, 2880),
        ((1, 16), None, 20, 9232),
        ((2, 8), 1, 40, 2880),
        ((2, 8), 0, 40, 2880),
    ],
)
def test_tiled_rows_are_right_and_equal_concurrent_ones(dtype, mesh_shape, axis, rows, width):
    problem = Problem.random(mesh_shape[0] * mesh_shape[1], (rows, width), dtype, cluster_axis=axis)
    with (
        ttnn.create_mesh_device(mesh_shape, backend="cuda") as tiled,
        ttnn.create_mesh_device(mesh_shape, backend="cuda", execution="concurrent") as concurrent,
    ):
        problem.check(tiled, Op.RESIDUAL_RMS_NORM_OUT_QUANT_FP8)
        for op, names in OUTPUTS.items():
            ours, theirs = problem.run(tiled, op), problem.run(concurrent, op)
            for name in names:
                assert_same_bits(ours[name], theirs[name])


@pytest.mark.parametrize("execution", ["tiled", "concurrent"])
@pytest.mark.parametrize("rows", [8, 200])
def test_an_early_launch_waits_for_its_input_eagerly_and_in_a_graph(execution, rows):
    problem = Problem.random(8, (rows, 4096), torch.bfloat16)
    with ttnn.create_mesh_device((1, 8), backend="cuda", execution=execution) as mesh:
        given = problem.arguments(lambda shards: distribute(shards, mesh))

        def chain(after_each):
            x, residual = given["x"], given["residual"]
            for _ in range(20):
                x, residual = ttnn.all_reduce_fused(
                    x, Op.RESIDUAL_RMS_NORM, residual=residual, norm_weight=given["norm_weight"]
                )
                after_each()
                x = ttnn.reduce_scatter(x, 0)
                after_each()
                x = ttnn.all_gather(x, 0)
                after_each()
            return x

        expected = shards_of(chain(torch.cuda.synchronize))
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            replayed = chain(lambda: None)
        graph.replay()
        assert_same_bits(shards_of(replayed), expected)
        torch.cuda._sleep(50_000_000)  # So that the launches queue up.
        assert_same_bits(shards_of(chain(lambda: None)), expected)
