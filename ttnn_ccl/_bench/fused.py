"""Sets up one case of all_reduce_fused."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial
from typing import Any

import torch

import ttnn_ccl
from ttnn_ccl import AllReduceFusionOp, AllReduceStrategy, Tensor
from ttnn_ccl._bench import fused_peers, reference
from ttnn_ccl._bench.case import FusedCase
from ttnn_ccl._bench.contest import Contest, check_fits, shards_of, stack_of
from ttnn_ccl._bench.fused_reference import EPS, SCALE, Inputs, expected_outputs
from ttnn_ccl._bench.hardware import Hardware
from ttnn_ccl._bench.timing import Call


def make_inputs(case: FusedCase, hardware: Hardware) -> list[Tensor]:
    """x, the residual and the weight, all different on each device."""
    draws = reference.make_inputs(replace(case, devices=3 * case.devices), hardware.place)
    shards = draws[0::3], draws[1::3], [draw[0] for draw in draws[2::3]]
    return [ttnn_ccl.from_callback(each.__getitem__, device=hardware.mesh) for each in shards]


def _our_calls(case: FusedCase, tensors: list[Tensor]) -> dict[AllReduceStrategy, Call]:
    operands: list[Any] = [list(shards_of(each)) if case.as_list else each for each in tensors]
    x, residual, weight = operands
    options: dict[str, Any] = {"norm_weight": weight, "eps": EPS, "scale": SCALE}
    if case.as_list:
        options["mesh_device"] = tensors[0].device()
    call = partial(ttnn_ccl.all_reduce_fused, x, case.fusion, residual=residual, **options)
    return {each: partial(call, strategy=each) for each in case.strategies}


def _our_norms(case: FusedCase, tensors: list[Tensor]) -> list[torch.Tensor]:
    """The norm, which a pattern may quantise without returning it."""
    if case.fusion is AllReduceFusionOp.NONE:
        return []
    if "residual" in case.outputs:
        case = replace(case, fusion=AllReduceFusionOp.RESIDUAL_RMS_NORM)
    call, *_ = _our_calls(case, tensors).values()
    return list(shards_of(call())[: case.devices])


def check_runs(case: FusedCase, hardware: Hardware, peers: Collection[str]) -> None:
    """Raises now, and not at the end of a long run, if the case cannot be measured."""
    # Outputs: the expected, the eager peers', and one set in flight or one in each graph.
    graphs = len(case.strategies) + len(peers) if hardware.mesh.backend == "cuda" else 0
    needed = 2 * case.devices * case.size + (3 + graphs) * case.output_bytes
    needed += fused_peers.scratch_bytes(case, peers)
    check_fits(case, needed, hardware.place, "--rows, or drop --peers")
    tiny = replace(case, shape=(1, case.hidden))
    for call in _our_calls(tiny, make_inputs(tiny, hardware)).values():
        call()


def set_up(case: FusedCase, hardware: Hardware, peers: Collection[str]) -> Contest:
    tensors = make_inputs(case, hardware)
    inputs = Inputs(*map(stack_of, tensors))
    expected, wrong_norms = expected_outputs(case, inputs, _our_norms(case, tensors))
    calls = fused_peers.make_calls(case, inputs, hardware, peers)
    return Contest(_our_calls(case, tensors), calls, expected, wrong_norms)
