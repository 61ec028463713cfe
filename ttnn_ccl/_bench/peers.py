"""The collectives as one would write them in torch, given every advantage.

Outputs, scratch and views are all made beforehand. But every device's output is really written.
`inputs` and `outputs` are stacks: they have a leading device axis.
"""

from collections.abc import Callable, Sequence
from functools import partial

import torch

from ttnn_ccl import ReduceType
from ttnn_ccl._bench.case import COLLECTIVES, FUSED, REDUCER, Case
from ttnn_ccl._bench.reference import COMBINE
from ttnn_ccl._bench.timing import Call

BY_HAND, STACKED = "torch by hand", "torch stacked"
COMPILED_BY_HAND, COMPILED_STACKED = "compiled by hand", "compiled stacked"
JAX = "JAX"
PLAIN = "ours, direct on dim 0"
PER_UPDATE = "all_reduce and add"
GLOO, OPEN_MPI = "gloo", "Open MPI"  # Only across processes.
OPS_OF_PEER: dict[str, tuple[str, ...]] = {  # On a mesh.
    BY_HAND: (*COLLECTIVES, FUSED),
    STACKED: (*COLLECTIVES, FUSED),
    COMPILED_BY_HAND: (FUSED,),
    COMPILED_STACKED: (FUSED,),
    JAX: COLLECTIVES,
    PLAIN: COLLECTIVES,
    PER_UPDATE: (REDUCER,),
}

_REDUCE: dict[ReduceType, Callable[..., torch.Tensor]] = {
    ReduceType.Sum: torch.sum,
    ReduceType.Mean: torch.mean,
    ReduceType.Max: torch.amax,
    ReduceType.Min: torch.amin,
    ReduceType.Prod: torch.prod,
}


def in_turn(steps: Sequence[Call]) -> Call:
    def call() -> None:
        for step in steps:
            step()

    return call


def chain(math_op: ReduceType, shards: Sequence[torch.Tensor], out: torch.Tensor) -> list[Call]:
    if len(shards) == 1:
        return [partial(out.copy_, shards[0])]
    steps: list[Call] = [partial(COMBINE[math_op], shards[0], shards[1], out=out)]
    steps += [partial(COMBINE[math_op], out, shard, out=out) for shard in shards[2:]]
    if math_op is ReduceType.Mean:
        steps.append(partial(out.div_, len(shards)))
    return steps


def _copies(sources: Sequence[torch.Tensor], targets: Sequence[torch.Tensor]) -> list[Call]:
    return [partial(target.copy_, source) for source, target in zip(sources, targets, strict=True)]


def by_hand(case: Case, inputs: torch.Tensor, outputs: torch.Tensor) -> dict[str, Call]:
    """`cat`, `add` and `copy_` on a tensor for each device."""
    shards, outs = inputs.unbind(), outputs.unbind()
    hand_out = _copies([outs[0]] * (case.devices - 1), outs[1:])
    ways: dict[str, list[Call]]
    if case.op == "all_gather":
        cats: list[Call] = [partial(torch.cat, shards, -1, out=out) for out in outs]
        ways = {"cat for each": cats, "cat once, copy": [cats[0], *hand_out]}
    elif case.op == "reduce_scatter":
        slices = zip(*(shard.chunk(case.devices, -1) for shard in shards), strict=True)
        chains = map(partial(chain, case.math_op), slices, outs)
        total = torch.empty_like(shards[0])
        scatter = _copies(total.chunk(case.devices, -1), outs)
        ways = {
            "add for each": [step for steps in chains for step in steps],
            "add once, copy": [*chain(case.math_op, shards, total), *scatter],
        }
    else:
        ways = {"add once, copy": [*chain(case.math_op, shards, outs[0]), *hand_out]}
    return {name: in_turn(steps) for name, steps in ways.items()}


def stacked(case: Case, inputs: torch.Tensor, outputs: torch.Tensor) -> dict[str, Call]:
    """One or two batched ops, which only devices that share an allocation allow."""
    parts = (case.devices, case.part_shape[-1])
    reduce = _REDUCE[case.math_op]
    if case.op == "all_gather":
        return {"copy": partial(outputs.unflatten(-1, parts).copy_, inputs.movedim(0, -2))}
    if case.op == "reduce_scatter":
        return {"sum": partial(reduce, inputs.unflatten(-1, parts), 0, out=outputs.movedim(0, -2))}
    steps = [partial(reduce, inputs, 0, out=outputs[0]), partial(outputs[1:].copy_, outputs[0])]
    return {"sum, copy": in_turn(steps)}


# Each gives its formulations by name. The fastest at a size stands for the peer.
PEERS = {BY_HAND: by_hand, STACKED: stacked}
