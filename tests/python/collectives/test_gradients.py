"""The collectives on lists carry gradients, and a call that cannot says so."""

import math

import pytest
import reference
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from targets import TOPOLOGIES
from torch.autograd import forward_ad

import ttnn_ccl as ttnn
from ttnn_ccl import ReduceType

FUSION = ttnn.AllReduceFusionOp


def test_a_result_and_another_path_add_up(backend):
    w = torch.ones(2, requires_grad=True, device=backend)
    y = ttnn.all_reduce([w * 2, w * 3])[0]
    (y.sum() + w.sum()).backward()
    assert w.grad.tolist() == [6, 6]


def leaves(place, shapes, dtype=torch.float64):
    generator = torch.Generator().manual_seed(0)
    values = [torch.randn(shape, dtype=dtype, generator=generator) for shape in shapes]
    return [each.to(place).requires_grad_() for each in values]


# The arguments of each op, and the shapes of three devices' inputs.
CASES = {
    "all_gather": ((1,), [(2, 3), (2, 0), (2, 1)]),
    "line_all_gather": ((0,), [(1, 2), (3, 2), (2, 2)]),
    "reduce_scatter": ((-1, ReduceType.Mean), [(2, 4)] * 3),
    "all_reduce": ((ReduceType.Mean,), [(2, 2)] * 3),
    "all_to_all": ((0, 1), [(4, 1), (4, 3), (4, 2)]),
}


@pytest.mark.parametrize("name", CASES)
def test_gradcheck_in_both_modes_and_twice(backend, name):
    arguments, shapes = CASES[name]

    def op(*tensors):
        return tuple(getattr(ttnn, name)(tensors, *arguments))

    assert torch.autograd.gradcheck(op, leaves(backend, shapes), check_forward_ad=True)
    assert torch.autograd.gradgradcheck(op, leaves(backend, shapes), fast_mode=True)


def by_torch(name, shards, *arguments):
    if name.endswith("all_gather"):
        return reference.all_gather(shards, *arguments)
    if name == "all_to_all":
        return reference.all_to_all(shards, *arguments)
    total = sum(shards) / (len(shards) if arguments[-1] is ReduceType.Mean else 1)
    totals = [total] * len(shards)
    return totals if name == "all_reduce" else reference.mesh_partition(totals, arguments[0])


@st.composite
def calls(draw):
    name, mesh_shape = (
        draw(st.sampled_from(list(CASES))),
        draw(st.sampled_from([(1,), (3,), (2, 3)])),
    )
    shape = draw(st.lists(st.integers(0, 7), min_size=1, max_size=3))
    dims = st.integers(-len(shape), len(shape) - 1)
    dim, math_op = draw(dims), draw(st.sampled_from([ReduceType.Sum, ReduceType.Mean]))
    shapes = [list(shape) for _ in range(math.prod(mesh_shape))]
    for own in shapes if "reduce" not in name else []:
        own[dim] = draw(st.integers(0, 5))
    arguments = {"all_reduce": (math_op,), "reduce_scatter": (dim, math_op)}.get(name, (dim,))
    if name == "all_to_all":
        arguments = (draw(dims), dim)
    options = {"cluster_axis": draw(st.sampled_from([None, *range(len(mesh_shape))]))}
    if name != "line_all_gather":
        options["topology"] = draw(st.sampled_from(TOPOLOGIES))
    is_complex = "reduce" not in name and draw(st.booleans())
    return name, mesh_shape, shapes, arguments, options, is_complex


@settings(max_examples=3 * settings().max_examples)
@given(calls())
def test_gradients_equal_those_of_torch_by_hand(backend, call):
    name, mesh_shape, shapes, arguments, options, is_complex = call
    inputs = leaves(backend, shapes, torch.complex128 if is_complex else torch.float64)
    expected = reference.per_group(
        lambda group: by_torch(name, group, *arguments), inputs, mesh_shape, options["cluster_axis"]
    )
    torch.manual_seed(1)
    upstream = [torch.randn_like(each) for each in expected]
    with ttnn.create_mesh_device(mesh_shape, backend=backend) as mesh:
        results = getattr(ttnn, name)(inputs, *arguments, mesh_device=mesh, **options)
        grads = torch.autograd.grad(results, inputs, upstream)
    torch.testing.assert_close(grads, torch.autograd.grad(expected, inputs, upstream))


def test_the_backward_pass_has_the_bits_of_the_collectives(backend):
    inputs = leaves(backend, [(300,)] * 5, torch.bfloat16)
    upstream = [each.detach() * 3 for each in inputs]
    grads = torch.autograd.grad(ttnn.all_reduce(inputs), inputs, upstream)
    reference.assert_same_bits(grads, reference.all_reduce([each.cpu() for each in upstream]))


def test_one_input_suffices_and_a_result_may_be_written(backend):
    (w,) = leaves(backend, [(2,)])
    ttnn.all_gather([w.detach(), w, w], 0)[1].mul_(2).sum().backward()
    assert w.grad.tolist() == [4, 4]


def test_torch_func_sees_through():
    def total(w):
        return ttnn.all_reduce([w * 2, w * 3])[0].sum()

    assert torch.func.grad(total)(torch.ones(2)).tolist() == [5, 5]
    assert torch.func.jvp(total, (torch.ones(2),), (torch.ones(2),))[1] == 10


@pytest.mark.parametrize("name", [name for name in CASES if name != "all_to_all"])
def test_compiled_calls_carry_gradients_too(backend, name):
    arguments, shapes = CASES[name]

    def loss(tensors):
        results = getattr(ttnn, name)([*tensors, tensors[0]], *arguments)
        return sum((rank + 1) * each.square().sum() for rank, each in enumerate(results))

    torch.compiler.reset()
    inputs = leaves(backend, shapes)
    grads = torch.autograd.grad(
        torch.compile(loss, backend="aot_eager", fullgraph=True)(inputs), inputs
    )
    torch.testing.assert_close(grads, torch.autograd.grad(loss(inputs), inputs))


def update(x, **options):
    with ttnn.create_mesh_device((2,), backend="cpu") as mesh:
        ttnn.alloc_reducer([16], ttnn.float32, mesh_device=mesh, **options).update(x)


def fused_on_a_mesh(weight):
    with ttnn.create_mesh_device((2,), backend="cpu") as mesh:
        x = ttnn.from_torch(torch.ones(16), device=mesh)
        ttnn.all_reduce_fused(x, FUSION.RMS_NORM, norm_weight=weight)


# Each takes a tensor that autograd follows, and one that it does not.
CUTTING = {
    "Max": lambda w, x: ttnn.all_reduce([w, x], ReduceType.Max),
    "Prod": lambda w, x: ttnn.reduce_scatter([x, w], 0, ReduceType.Prod),
    "into an output": lambda w, x: ttnn.all_reduce([w, x], output_tensor=[x + 1, x + 2]),
    "over an output": lambda w, x: ttnn.all_reduce([x, x], output_tensor=[x + 1, w]),
    "broadcast": lambda w, x: ttnn.broadcast([w, x], 0),
    "all_broadcast": lambda w, x: ttnn.all_broadcast([w, x]),
    "point_to_point": lambda w, x: ttnn.point_to_point([w, x], 0, 1),
    "mesh_partition": lambda w, x: ttnn.mesh_partition([w, x], 0),
    "fused input": lambda w, x: ttnn.all_reduce_fused([x, w], FUSION.NONE),
    "fused bias": lambda w, x: ttnn.all_reduce_fused([x, x], FUSION.NONE, bias=w),
    "fused residual": lambda w, x: ttnn.all_reduce_fused(
        [x, x], FUSION.RESIDUAL_RMS_NORM, residual=[x, w], norm_weight=x
    ),
    "fused weight": lambda w, x: fused_on_a_mesh(w),
    "update": lambda w, x: update([x, w]),
    "init": lambda w, x: update([x, x], init=w),
}


@pytest.mark.parametrize("name", CUTTING)
def test_a_call_that_would_cut_a_gradient_raises(name):
    x, w = torch.ones(16), torch.ones(16, requires_grad=True) * 2
    with pytest.raises(ttnn.ArgumentError, match=r"requires grad, but .* has no derivative"):
        CUTTING[name](w, x)
    with forward_ad.dual_level(), pytest.raises(ttnn.ArgumentError, match="has no derivative"):
        CUTTING[name](forward_ad.make_dual(x.clone(), x), x)
    assert w.tolist() == [2] * 16
    with torch.no_grad():
        CUTTING[name](w, x)


def test_from_torch_copies_a_value_out_of_autograd():
    copied = ttnn.to_torch(ttnn.from_torch(torch.ones(2, requires_grad=True)))
    assert (copied.tolist(), copied.requires_grad) == ([1, 1], False)
