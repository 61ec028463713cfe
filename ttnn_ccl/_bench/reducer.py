"""Sets up one case of a reducer's whole life: allocating, the updates, and finalising."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial

import torch

import ttnn_ccl
from ttnn_ccl import AllReduceStrategy, Reducer, ReduceType, Tensor
from ttnn_ccl._bench import reference
from ttnn_ccl._bench.case import ReducerCase
from ttnn_ccl._bench.contest import Contest, check_fits, stack_of
from ttnn_ccl._bench.hardware import Hardware
from ttnn_ccl._bench.peers import PER_UPDATE
from ttnn_ccl._bench.timing import Call

_Updates = Sequence[Sequence[torch.Tensor]]  # For each update, a tensor for each device.


def _make_inputs(case: ReducerCase, hardware: Hardware) -> tuple[_Updates, list[Tensor]]:
    """The values, and mesh tensors that each have a copy of them in memory of their own."""
    draws = reference.make_inputs(
        replace(case, devices=case.updates * case.devices), hardware.place
    )
    updates = [draws[first : first + case.devices] for first in range(0, len(draws), case.devices)]
    tensors = [ttnn_ccl.from_callback(each.__getitem__, device=hardware.mesh) for each in updates]
    return updates, tensors


def _expected_outputs(case: ReducerCase, updates: _Updates) -> Sequence[torch.Tensor]:
    def running_sum(terms: Sequence[torch.Tensor]) -> torch.Tensor:
        total = torch.zeros_like(updates[0][0])
        for term in terms:
            total = (total + term).to(case.dtype)
        return total

    if case.replication == "none":
        total = running_sum([reference.tree(shards, ReduceType.Sum) for shards in updates])
        return total.chunk(case.devices)
    sums = [running_sum(own) for own in zip(*updates, strict=True)]
    return [reference.tree(sums, ReduceType.Sum).to(case.dtype)] * case.devices


def _accumulate(case: ReducerCase, hardware: Hardware, tensors: Sequence[Tensor]) -> Reducer:
    reducer = ttnn_ccl.alloc_reducer(
        case.shape, case.dtype, mesh_device=hardware.mesh, replication=case.replication
    )
    for tensor in tensors:
        reducer.update(tensor)
    return reducer


def _flat(tensor: Tensor) -> torch.Tensor:
    """All shards, with any padding between them: torch's fastest loops need one dense run."""
    stack = stack_of(tensor)
    if stack.is_contiguous():
        return stack
    devices, count = stack.shape
    return stack.as_strided([(devices - 1) * stack.stride(0) + count], [1])


def _per_update(tensors: Sequence[Tensor]) -> dict[str, Call]:
    first, *rest = tensors
    total, scratch = ttnn_ccl.all_reduce(first), ttnn_ccl.all_reduce(first)
    flat_total, flat_scratch = _flat(total).zero_(), _flat(scratch).zero_()

    def into_outputs() -> Tensor:
        ttnn_ccl.all_reduce(first, output_tensor=total)
        for tensor in rest:
            ttnn_ccl.all_reduce(tensor, output_tensor=scratch)
            flat_total.add_(flat_scratch)
        return total

    def allocating() -> Tensor:
        result = ttnn_ccl.all_reduce(first)
        flat_result = _flat(result)
        for tensor in rest:
            flat_result.add_(_flat(ttnn_ccl.all_reduce(tensor)))
        return result

    return {"into outputs": into_outputs, "allocating": allocating}


def check_runs(case: ReducerCase, hardware: Hardware) -> None:
    """Raises now, and not at the end of a long run, if the case cannot be measured."""
    # The peer's four stacks and ours, those in graphs, and the reference's float32 terms.
    stacks = 8 if hardware.mesh.backend == "cuda" else 5
    terms = (max(case.updates, case.devices) + 6) * max(case.size, 4 * case.count)
    needed = case.input_bytes + stacks * case.devices * case.size + terms
    check_fits(case, needed, hardware.place, "--updates, --max or --sizes")
    tiny = replace(case, shape=(case.devices,), updates=1)
    ttnn_ccl.finalize_reducer(_accumulate(tiny, hardware, _make_inputs(tiny, hardware)[1]))


def set_up(case: ReducerCase, hardware: Hardware, peers: Collection[str]) -> Contest:
    updates, tensors = _make_inputs(case, hardware)

    def whole_life() -> Tensor:
        return ttnn_ccl.finalize_reducer(_accumulate(case, hardware, tensors))

    return Contest(
        {AllReduceStrategy.AUTO: whole_life},
        {PER_UPDATE: _per_update(tensors)} if PER_UPDATE in peers else {},
        _expected_outputs(case, updates),
        hold=partial(_accumulate, case, hardware, tensors[:1]),
    )
