"""The numeric contract, on values worked out by hand."""

import math

import pytest
import torch
from reference import assert_same_bits
from targets import TOPOLOGIES, distribute, shards_of

import ttnn_ccl as ttnn
from ttnn_ccl import ReduceType


def reduced(target, values, dtype, op=ReduceType.Sum, **options):
    """What an all_reduce makes of one value from each device, which must hold at all positions."""
    with target.open((1, len(values))) as mesh:
        shards = [torch.tensor([value] * 1000, dtype=torch.float64).to(dtype) for value in values]
        result = torch.stack(shards_of(ttnn.all_reduce(distribute(shards, mesh), op, **options)))
    assert_same_bits([result], [result[0, 0].expand_as(result)], any_nan=True)
    return result[0, 0].item()


@pytest.mark.parametrize("topology", TOPOLOGIES)
def test_sixteen_bit_sums_are_rounded_once(target, topology):
    # A running bfloat16 sum would stay at 256. 263 lies between 262 and 264, and 264 is even.
    assert reduced(target, [256] + [1] * 7, torch.bfloat16, topology=topology) == 264
    assert reduced(target, [6e4] * 4 + [-6e4] * 3, torch.float16, topology=topology) == 6e4


def test_direct_order_is_a_tree(target):
    # (2^24 + 1) loses its 1, but the next pair brings 2 at once. A running sum would give 0.
    assert reduced(target, [2**24, 1, 1, 1, -(2**24)], torch.float32) == 2


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16, torch.float64])
def test_max_and_min_of_nan_and_zeros(target, dtype):
    for values in ([0.0, -0.0, -0.0], [-0.0, 0.0, 0.0], [-0.0, -0.0, 0.0]):
        assert math.copysign(1, reduced(target, values, dtype, ReduceType.Max)) == 1
        assert math.copysign(1, reduced(target, values, dtype, ReduceType.Min)) == -1
    for values in ([math.nan, 1, math.inf], [1, math.nan, -math.inf], [1, 2, math.nan]):
        assert math.isnan(reduced(target, values, dtype, ReduceType.Max))
        assert math.isnan(reduced(target, values, dtype, ReduceType.Min))
    assert math.copysign(1, reduced(target, [-0.0] * 3, dtype)) == -1


def test_integers_wrap_and_float8_saturates(target):
    assert reduced(target, [100, 100], torch.int8) == -56
    assert reduced(target, [2**16, 2**16 + 1], torch.int32, ReduceType.Prod) == 2**16
    assert reduced(target, [448, 448], torch.float8_e4m3fn) == 448


def test_mean_divides_before_rounding(target):
    assert reduced(target, [6e4] * 3, torch.float16, ReduceType.Mean) == 6e4


def test_subnormals_survive_torch_flushing_them(target):
    shards = [torch.tensor([1], dtype=torch.int32).view(torch.float32)] * 3
    with target.open((1, 3)) as mesh:
        tensor = distribute(shards, mesh)
        torch.set_flush_denormal(True)
        try:
            result = ttnn.all_reduce(tensor)
            assert (shards[0] * 1).view(torch.int32).item() == 0, "torch's setting is put back"
        finally:
            torch.set_flush_denormal(False)
        assert shards_of(result)[0].view(torch.int32).item() == 3


def test_bits_do_not_depend_on_size_or_threads(backend):
    torch.manual_seed(0)
    shards = [torch.randn(300, 1024, device=backend) for _ in range(6)]
    whole = ttnn.all_reduce(shards)
    assert_same_bits(ttnn.all_reduce([s[7, 5:20] for s in shards]), [w[7, 5:20] for w in whole])
    threads = torch.get_num_threads()
    torch.set_num_threads(threads + 1)
    try:
        assert_same_bits(ttnn.all_reduce(shards), whole)
    finally:
        torch.set_num_threads(threads)
