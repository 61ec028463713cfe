"""The compute ops and Tensor methods that model code uses beside those of test_compute.py."""

import numpy as np
import pytest
import torch
from shards import assert_holds, fetch, place, random_shards
from torch.nn import functional

import ttnn_ccl as ttnn

GELU, RELU = ttnn.UnaryOpType.GELU, ttnn.UnaryOpType.RELU


def tanh_gelu(x):
    return functional.gelu(x, approximate="tanh")


# Each takes two tensors of [N, 4, 4]. A lone function serves as its own reference.
CASES = {
    "operators": [lambda a, b: (a + b) * a - b / 2 + -a @ b],
    "reflected operators": [lambda a, b: 1 + 2 * (3 - a) + 5 / b],
    "index": [lambda a, b: a[-1, 1:, ::2]],
    "index after an ellipsis": [lambda a, b: a[..., None, 2]],
    "div": [ttnn.div, torch.div],
    "binary activations": [
        lambda a, b: ttnn.sub(a, b, input_tensor_b_activations=[GELU], activations=[RELU]),
        lambda a, b: (a - functional.gelu(b)).relu(),
    ],
    "activation by name": [
        lambda a, b: ttnn.linear(a, b, bias=a, activation="silu"),
        lambda a, b: functional.silu(a @ b + a),
    ],
    "activation in a pair": [
        lambda a, b: ttnn.matmul(a, b, activation=(GELU, True)),
        lambda a, b: tanh_gelu(a @ b),
    ],
    "activation with a parameter": [
        lambda a, b: ttnn.add(a, b, activations=[ttnn.UnaryWithParam(GELU, 1)]),
        lambda a, b: tanh_gelu(a + b),
    ],
    "sum": [lambda a, b: ttnn.sum(a), lambda a, b: a.sum()],
    "sum of a scalar": [lambda a, b: ttnn.sum(a[0, 0, 0]), lambda a, b: a[0, 0, 0]],
    "mean": [lambda a, b: ttnn.mean(a, [0, -1]), lambda a, b: a.mean([0, -1])],
    "max": [lambda a, b: ttnn.max(a, 0, keepdim=True), lambda a, b: a.amax(0, keepdim=True)],
    "min": [lambda a, b: ttnn.min(a, dim=-1), lambda a, b: a.amin(-1)],
    "fast_reduce_nc": [
        lambda a, b: ttnn.experimental.fast_reduce_nc(a, dims=[0, 1], output=None),
        lambda a, b: a.sum([0, 1], keepdim=True),
    ],
    "layer_norm": [
        lambda a, b: ttnn.layer_norm(a, epsilon=0.1, weight=b[0, 0], bias=b[0, 1]),
        lambda a, b: functional.layer_norm(a, [4], b[0, 0], b[0, 1], 0.1),
    ],
    "rms_norm with a residual": [
        lambda a, b: ttnn.rms_norm(a, epsilon=0.1, residual_input_tensor=b),
        lambda a, b: functional.rms_norm(a + b, [4], eps=0.1),
    ],
    "pad": [
        lambda a, b: ttnn.pad(a, [(1, 0), (2, 3)], value=7),
        lambda a, b: functional.pad(a, [2, 3, 1, 0], value=7),
    ],
    "unsqueeze_to_4D": [lambda a, b: ttnn.unsqueeze_to_4D(a), lambda a, b: a[None]],
    "clone": [lambda a, b: ttnn.clone(a, dtype=ttnn.float64), lambda a, b: a.double()],
    "copy": [ttnn.copy, lambda a, b: a],
}


@pytest.mark.parametrize("sizes", [[2] * 8, [1, 2, 3, 1] * 2], ids=["equal", "unequal"])
@pytest.mark.parametrize("name", CASES)
def test_op_matches_torch(mesh, name, sizes):
    op, reference = CASES[name][0], CASES[name][-1]
    torch.manual_seed(0)
    a, b = ([torch.randn(size, 4, 4) for size in sizes] for _ in range(2))
    assert_holds(op(place(mesh, a), place(mesh, b)), map(reference, a, b), 1e-4)


def test_copy_writes_in_place_and_converts(mesh):
    shards = random_shards(4)
    target = ttnn.from_torch(torch.zeros(4), ttnn.bfloat16, device=mesh)
    view = ttnn.get_device_tensors(target)[3]
    assert ttnn.copy(place(mesh, shards), target) is target
    assert view.to_list() == shards[3].tolist()
    assert_holds(ttnn.all_reduce(target), [sum(shards).bfloat16()] * 8)


def test_a_trace_replays_copy(mesh):
    state = ttnn.from_torch(torch.zeros(2), device=mesh)
    trace = ttnn.begin_trace_capture(mesh)
    ttnn.copy(state + 1, state)
    ttnn.end_trace_capture(mesh, trace)
    before = fetch(state)
    for _ in range(3):
        ttnn.execute_trace(mesh, trace)
    assert_holds(state, [shard + 3 for shard in before])


def test_fast_reduce_nc_writes_its_output(mesh):
    shards, output = random_shards(3, 2), place(mesh, random_shards(1, 2))
    assert ttnn.experimental.fast_reduce_nc(place(mesh, shards), [0], output=output) is output
    assert_holds(output, [shard.sum(0, keepdim=True) for shard in shards])


def test_to_layout_changes_only_the_padded_shape(mesh):
    shards = random_shards(3, 40)
    tiled = ttnn.to_layout(place(mesh, shards), ttnn.TILE_LAYOUT)
    assert (tiled.layout, tiled.padded_shape) == (ttnn.TILE_LAYOUT, [32, 64])
    assert_holds(tiled, shards)


def test_a_host_tensor_can_be_shaped(mesh):
    tokens = torch.arange(16, dtype=torch.int32)
    host = ttnn.from_torch(tokens, mesh_mapper=ttnn.ShardTensorToMesh(mesh, 0))
    host = ttnn.typecast(ttnn.unsqueeze_to_4D(host), ttnn.int64)
    assert host.device() is None
    assert_holds(ttnn.to_device(host, mesh), tokens.long().view(8, 1, 1, 1, 2))


def test_tensor_methods(mesh):
    whole = torch.arange(24.0).view(8, 3)
    x = ttnn.from_torch(
        whole, ttnn.bfloat16, device=mesh, mesh_mapper=ttnn.ShardTensorToMesh(mesh, 0)
    )
    assert (x.volume(), x.element_size()) == (3, 2)
    assert x.to_list(ttnn.ConcatMeshToTensor(mesh, 0)) == whole.tolist()
    array = ttnn.get_device_tensors(x)[1].to_numpy()
    assert (array.dtype, array.tolist()) == (np.float32, [[3, 4, 5]])
    with pytest.raises(TypeError, match="not iterable"):
        list(x)


@pytest.mark.parametrize("width", [256, 250], ids=["equal", "unequal"])
@pytest.mark.parametrize("axis", [None, 0, 1])
def test_distributed_norm_matches_the_whole_norm(mesh, axis, width):
    def split(tensor):
        grid, dims = {None: ([8], [-1]), 0: ([2, 4], [-1, None]), 1: ([2, 4], [None, -1])}[axis]
        return ttnn.from_torch(
            tensor, device=mesh, mesh_mapper=ttnn.ShardTensor2dMesh(mesh, grid, dims)
        )

    torch.manual_seed(0)
    x, (weight, bias) = torch.randn(1, 3, width), torch.randn(2, width)
    stats = ttnn.rms_norm_pre_all_gather(split(x), dtype=ttnn.float32)
    stats = ttnn.all_gather(stats, -1, cluster_axis=axis)
    result = ttnn.rms_norm_post_all_gather(
        split(x), stats, epsilon=0.1, weight=split(weight), bias=split(bias)
    )
    assert_holds(result, fetch(split(functional.rms_norm(x, [width], weight, 0.1) + bias)), 1e-5)


def test_norm_statistics(mesh):
    shards = random_shards(2, 64)
    x = place(mesh, shards, ttnn.bfloat16)
    stats = ttnn.rms_norm_pre_all_gather(x, residual_input_tensor=x)
    squares = [(2 * shard).square().sum(-1, keepdim=True).bfloat16() for shard in shards]
    assert_holds(stats, [functional.pad(each, [0, 31]) for each in squares])

    weight = ttnn.from_torch(torch.ones(1, 1, 2, 32), device=mesh)
    result = ttnn.rms_norm_post_all_gather(x + x, stats, weight=weight)
    assert_holds(result, [functional.rms_norm(each, [64]).bfloat16() for each in shards], 0.02)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: x[[0, 1]], r"an index is \[0, 1\]"),
        (lambda x: x[4], "index 4 is out of bounds"),
        (lambda x: 2 @ x, "matmul: got a int"),
        (lambda x: ttnn.sum(x, [0, -2]), "must name no dim twice"),
        (lambda x: ttnn.pad(x, [(0, -1)]), "none negative"),
        (lambda x: ttnn.copy(x[0], x), "must have the same shape"),
        (lambda x: ttnn.unsqueeze_to_4D(x[None, None, None]), "at most four dims"),
        (lambda x: ttnn.linear(x, x, activation="mish"), "the activation is 'mish'"),
        (lambda x: ttnn.rms_norm_post_all_gather(x, x), "32 columns for each device"),
        (lambda x: ttnn.to_layout(x, ttnn.ROW_MAJOR_LAYOUT, ttnn.bfloat8_b), "needs TILE_LAYOUT"),
    ],
)
def test_refusals(mesh, call, message):
    with pytest.raises(ttnn.ArgumentError, match=message):
        call(place(mesh, random_shards(4, 4)))
