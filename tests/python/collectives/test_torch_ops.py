"""torch.ops.ttnn_ccl, and the plain functions under torch.compile."""

import subprocess
import sys

import pytest
import torch
from reference import assert_same_bits

import ttnn_ccl as ttnn
from ttnn_ccl import AllReduceFusionOp as Op

ops = torch.ops.ttnn_ccl
FP8, NVFP4 = Op.RESIDUAL_RMS_NORM_OUT_QUANT_FP8, Op.RESIDUAL_RMS_NORM_OUT_QUANT_NVFP4


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.manual_seed(0)
    torch.compiler.reset()


def draw(place, *shapes, dtype=torch.float32):
    return [torch.randn(shape).to(place, dtype) for shape in shapes]


def flat(outputs):
    return [shard for output in outputs for shard in output]


def compiled(function, **options):
    return torch.compile(function, **{"backend": "aot_eager", "fullgraph": True} | options)


def assert_fake_is_exact(operator, *arguments, **options):
    def to_meta(value):
        return [t.to("meta") for t in value] if isinstance(value, list) else value

    def described(tensors):
        return [(t.shape, t.dtype, t.stride(), t.storage_offset()) for t in tensors]

    fake = operator(*map(to_meta, arguments), **options)
    assert described(fake) == described(operator(*arguments, **options))


RING = {"topology": ttnn.Topology.Ring, "num_links": 2}
COLLECTIVES = {
    "gather unequal": ("all_gather", [(3, 2), (3, 0), (3, 5)], (-1,), RING),
    "gather columns": ("all_gather", [(2, 3), (4, 2), (1, 3), (0, 2)], (0,), {"cluster_axis": 0}),
    "gather on a line": ("line_all_gather", [(2, 3)] * 2, (0,), {}),
    "scatter unequal": ("reduce_scatter", [(2, 5)] * 4, (1,), {"math_op": ttnn.ReduceType.Max}),
    "scatter rows": ("reduce_scatter", [(3,), (3,), (4,), (4,)], (0,), {"cluster_axis": 1}),
    "reduce": ("all_reduce", [(2, 3)] * 3, (), {"math_op": ttnn.ReduceType.Mean, **RING}),
    "reduce scalars": ("all_reduce", [()] * 2, (), {"strategy": ttnn.AllReduceStrategy.TWOSHOT}),
}


@pytest.mark.parametrize("case", COLLECTIVES)
def test_collectives(backend, case):
    name, shapes, arguments, options = COLLECTIVES[case]
    function, operator, shards = getattr(ttnn, name), getattr(ops, name), draw(backend, *shapes)
    plain = {key: getattr(value, "name", value) for key, value in options.items()}
    with ttnn.create_mesh_device((2, 2), backend=backend) as mesh:
        if "cluster_axis" in options:
            options, plain = options | {"mesh_device": mesh}, plain | {"mesh_shape": [2, 2]}
        expected = function(shards, *arguments, **options)
        traced = compiled(lambda shards: function(shards, *arguments, **options))
        assert_same_bits(traced(shards), expected)
    assert_same_bits(operator(shards, *arguments, **plain), expected)
    assert_fake_is_exact(operator, shards, *arguments, **plain)
    torch.library.opcheck(operator, (shards, *arguments), plain)


def fused_operands(place, shape):
    """x, residual and norm_weight, for two devices."""
    return [draw(place, each, each, dtype=torch.float16) for each in (shape, shape, shape[-1:])]


@pytest.mark.parametrize("op", Op, ids=lambda op: op.name)
def test_every_fused_pattern(backend, op):
    for shape in [(2, 65, 80), (0, 32), (16,)]:
        x, residual, weight = fused_operands(backend, shape)
        for layout in ("swizzled", "linear"):
            options = {"scale": 0.7, "eps": 0.25, "scale_layout": layout}
            expected = ttnn.all_reduce_fused(
                x, op, residual=residual, norm_weight=weight, **options
            )
            arguments = x, op.name, residual, weight
            assert_same_bits(ops.all_reduce_fused(*arguments, **options), flat(expected))
            assert_fake_is_exact(ops.all_reduce_fused, *arguments, **options)


@pytest.mark.parametrize("op", [FP8, NVFP4], ids=lambda op: op.name)
@pytest.mark.parametrize("overload", ["default", "tensor_scale"])
def test_the_fused_op_passes_opcheck(backend, op, overload):
    x, residual, weight = fused_operands(backend, (3, 32))
    scale = 0.7 if overload == "default" else [torch.tensor(0.7, device=backend)]
    operator, options = getattr(ops.all_reduce_fused, overload), {"bias": weight, "scale": scale}
    results = torch.library.opcheck(operator, (x, op.name, residual, weight[:1]), options)
    assert set(results.values()) == {"SUCCESS"}


@pytest.mark.parametrize("scale_form", ["number", "shared", "own"])
def test_one_graph_serves_any_number_of_rows(backend, scale_form):
    own = [torch.tensor(each, device=backend) for each in (0.7, 3.0)]
    scale = {"number": 0.7, "shared": own[0], "own": own}[scale_form]

    def step(x, residual, weight):
        return ttnn.all_reduce_fused(x, NVFP4, residual=residual, norm_weight=weight, scale=scale)

    traced = compiled(step, dynamic=True)
    for rows, stance in [(3, "default"), (130, "fail_on_recompile"), (7, "fail_on_recompile")]:
        x, residual, weight = fused_operands(backend, (rows, 48))
        with torch.compiler.set_stance(stance):
            results = traced(x, residual, weight[0])
        assert [type(each) for each in results] == [list] * 4
        assert_same_bits(flat(results), flat(step(x, residual, weight[0])))


def test_a_changed_number_is_not_served_by_the_old_graph():
    def step(scale, eps):
        return ttnn.all_reduce_fused(x, FP8, residual=x, norm_weight=weight, scale=scale, eps=eps)

    x, _, weight = fused_operands("cpu", (3, 32))
    traced = compiled(step)
    for numbers in [(0.7, 0.5), (0.2, 0.5), (0.3, 4.0)]:
        assert_same_bits(flat(traced(*numbers)), flat(step(*numbers)))


def test_symbolic_slices_may_be_short_or_empty(backend):
    def step(shards):
        slices = ttnn.reduce_scatter(shards, 1)
        # Made from the traced shapes, so a wrong one shows.
        return [each.new_ones(each.shape) for each in slices] + ttnn.all_gather(slices, 1)

    traced = compiled(step, dynamic=True)
    for size in (12, 11, 7, 4, 2):
        shards = draw(backend, *[(5, size)] * 3)
        assert_same_bits(traced(shards), step(shards))


def test_inductor(backend):
    def step(x, residual, weight):
        if backend == "cuda":  # A generated kernel for the CPU takes half a minute to compile.
            x = [(each.T * 2).contiguous().T for each in x]
        x = ttnn.all_gather(ttnn.reduce_scatter(x, 0), 0)
        return flat(ttnn.all_reduce_fused(x, FP8, residual=residual, norm_weight=weight, scale=0.7))

    operands = fused_operands(backend, (3, 33))
    traced = compiled(step, backend="inductor", options={"compile_threads": 1})
    assert_same_bits(traced(*operands), step(*operands))


def test_export(backend):
    class Sum(torch.nn.Module):
        def forward(self, shards):
            return ttnn.all_reduce(shards)

    shards = draw(backend, (4,), (4,))
    program = torch.export.export(Sum(), (shards,))
    assert ops.all_reduce.default in [node.target for node in program.graph.nodes]
    assert_same_bits(program.module()(shards), ttnn.all_reduce(shards))


def test_a_compiled_call_writes_its_output_tensor(backend):
    shards = draw(backend, (4,), (4,))
    expected = ttnn.all_reduce(shards)
    traced = compiled(lambda shards, into: ttnn.all_reduce(shards, output_tensor=into))
    assert_same_bits(traced(shards, shards), expected)
    assert_same_bits(shards, expected)
    with pytest.raises(RuntimeError, match=r"output_tensor is torch.float32 \[2, 4\] on device 0"):
        traced(shards, draw(backend, (2, 4), (2, 4)))


@pytest.mark.parametrize("compiler", ["aot_eager", "inductor"])
def test_a_compiled_call_refuses_outputs_that_overlap(compiler):
    def reduce_into(shards, buffer, start):
        ttnn.all_reduce(shards, output_tensor=[buffer[0:4:2], buffer[start : start + 4 : 2]])

    traced = torch.compile(reduce_into, backend=compiler, fullgraph=True, dynamic=False)
    shards, buffer = [torch.tensor([1.0, 2.0])] * 2, torch.zeros(6)
    traced(shards, buffer, 1)
    assert buffer.tolist() == [2, 2, 4, 4, 0, 0]
    with pytest.raises(ttnn.ArgumentError, match="shard 0 overlaps its shard 1"):
        traced(shards, buffer, 2)
    assert buffer.tolist() == [2, 2, 4, 4, 0, 0]


def test_results_have_storages_of_their_own(backend):
    x, residual, weight = fused_operands(backend, (3, 32))
    tensors = x + ops.all_reduce(x) + ops.all_reduce_fused(x, FP8.name, residual, weight, scale=1.0)
    assert len({each.untyped_storage().data_ptr() for each in tensors}) == len(tensors)


def test_an_input_that_requires_grad_is_refused_unless_grad_is_off(backend):
    x, _, weight = fused_operands(backend, (3, 32))
    weight = torch.nn.Parameter(weight[0])

    def direct():
        return ops.all_reduce_fused(x, "RMS_NORM", norm_weight=[weight])

    def routed():
        return ttnn.all_reduce_fused(x, Op.RMS_NORM, norm_weight=weight)[0]

    for call in (direct, compiled(routed)):
        with pytest.raises(RuntimeError, match="all_reduce_fused: norm_weight requires grad"):
            call()
        for mode in (torch.no_grad, torch.inference_mode):
            with mode():
                assert_same_bits(call(), routed())


BAD_CALLS = {
    "all_reduce: the list is empty": lambda x: ops.all_reduce([]),
    "math_op is 'sum'; use one of 'Sum', 'Mean'": lambda x: ops.all_reduce(x, "sum"),
    "topology is 'Star'": lambda x: ops.all_gather(x, 0, topology="Star"),
    "strategy is 'FAST'": lambda x: ops.all_reduce(x, strategy="FAST"),
    r"line_all_gather: dim 2 is out of range for shape \[3, 8\]": lambda x: ops.line_all_gather(
        x, 2
    ),
    "reduce_scatter: dim -3 is out of range": lambda x: ops.reduce_scatter(x, -3),
    "the same number of dims": lambda x: ops.all_gather([x[0], x[1][0]], 0),
    "may differ only on dim 1": lambda x: ops.all_gather([x[0], x[1][:2]], -1),
    r"device 1 has shape \[8\] .* must be equal": lambda x: ops.all_reduce([x[0], x[1][0]]),
    "cluster_axis needs a mesh; give mesh_shape": lambda x: ops.all_gather(x, 0, 1),
    "cluster_axis 2 is out of range for a 1x2 mesh": lambda x: ops.all_gather(x, 0, 2, [1, 2]),
    "has 2 shards; give one for each of the 4": lambda x: ops.all_gather(x, 0, 1, [2, 2]),
    r"mesh shape \[1, 1, 2\] has 3 axes": lambda x: ops.all_gather(x, 0, 1, [1, 1, 2]),
    "fusion_op is 'NORM'": lambda x: ops.all_reduce_fused(x, "NORM"),
    "scale_layout is 'tiled'": lambda x: ops.all_reduce_fused(x, "NONE", scale_layout="tiled"),
    "the input is a scalar": lambda x: ops.all_reduce_fused([x[0][0, 0]], "NONE"),
    "H is 8 .* NVFP4 needs a multiple of 16": lambda x: ops.all_reduce_fused(x, NVFP4.name),
}


@pytest.mark.parametrize("place", ["cpu", "meta"])
@pytest.mark.parametrize("message", BAD_CALLS)
def test_real_and_fake_calls_refuse_alike(place, message):
    with pytest.raises(ttnn.ArgumentError, match=message):
        BAD_CALLS[message](draw(place, (3, 8), (3, 8)))


def test_what_no_shape_depends_on_is_checked_when_the_graph_runs():
    traced = compiled(lambda x: ttnn.all_reduce_fused(x, Op.RMS_NORM))
    with pytest.raises(ttnn.ArgumentError, match="norm_weight is missing; RMS_NORM needs one"):
        traced(draw("cpu", (3, 8), (3, 8)))


def test_neither_the_import_nor_a_call_loads_the_compiler():
    script = (
        "import sys, torch, ttnn_ccl; torch.ops.ttnn_ccl.all_reduce([torch.ones(1)]);"
        "print('torch._dynamo' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
