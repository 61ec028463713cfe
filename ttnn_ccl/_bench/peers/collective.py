"""The collectives as one would write them in torch."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import torch

from ttnn_ccl import MeshDevice, ReduceType, Tensor, Topology
from ttnn_ccl._bench.cases.collective import CollectiveCase
from ttnn_ccl._bench.cases.reference import COMBINE
from ttnn_ccl._bench.settings import Peer
from ttnn_ccl._bench.tensors import empty_stack, stack_of, to_mesh
from ttnn_ccl._bench.timing import Call, Calls

_REDUCE: dict[ReduceType, Callable[..., torch.Tensor]] = {
    ReduceType.Sum: torch.sum,
    ReduceType.Mean: torch.mean,
    ReduceType.Max: torch.amax,
    ReduceType.Min: torch.amin,
    ReduceType.Prod: torch.prod,
}


def in_sequence(steps: Sequence[Call]) -> Call:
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


def _by_hand(case: CollectiveCase, inputs: torch.Tensor, outputs: torch.Tensor) -> Calls:
    """`cat`, `add` and `copy_` on a tensor for each device."""
    shards, outs = inputs.unbind(), outputs.unbind()
    broadcast = _copies([outs[0]] * (case.devices - 1), outs[1:])
    ways: dict[str, list[Call]]
    if case.op == "all_gather":
        cats: list[Call] = [partial(torch.cat, shards, -1, out=out) for out in outs]
        ways = {"cat for each": cats, "cat once, copy": [cats[0], *broadcast]}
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
        ways = {"add once, copy": [*chain(case.math_op, shards, outs[0]), *broadcast]}
    return {name: in_sequence(steps) for name, steps in ways.items()}


def _stacked(case: CollectiveCase, inputs: torch.Tensor, outputs: torch.Tensor) -> Calls:
    """One or two batched ops, which only devices that share an allocation allow."""
    parts = (case.devices, case.part_shape[-1])
    reduce = _REDUCE[case.math_op]
    if case.op == "all_gather":
        return {"copy": partial(outputs.unflatten(-1, parts).copy_, inputs.movedim(0, -2))}
    if case.op == "reduce_scatter":
        return {"sum": partial(reduce, inputs.unflatten(-1, parts), 0, out=outputs.movedim(0, -2))}
    steps = [partial(reduce, inputs, 0, out=outputs[0]), partial(outputs[1:].copy_, outputs[0])]
    return {"sum, copy": in_sequence(steps)}


def formulations(
    case: CollectiveCase, inputs: list[Tensor], peers: Sequence[Peer], mesh: MeshDevice
) -> dict[str, Calls]:
    x, outputs = stack_of(inputs[0]), empty_stack(case.output_shape, case.dtype, mesh)
    in_torch = {Peer.BY_HAND: _by_hand, Peer.STACKED: _stacked}
    calls = {peer.value: in_torch[peer](case, x, outputs) for peer in peers if peer in in_torch}
    if Peer.PLAIN in peers:
        plain = replace(case, shape=(case.count,), topology=Topology.Direct)
        calls[Peer.PLAIN] = plain.our_calls([to_mesh(x.flatten(1).unbind(), mesh)], mesh)
    return calls
