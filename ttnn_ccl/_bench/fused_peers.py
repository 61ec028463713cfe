"""The fused all-reduce as one would write it in torch, eager or compiled.

The sum is taken once. Then each device's own residual and weight give its own outputs, which
are really written. Every call returns them as the op does: for each output, a tensor a device.
"""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

import torch

from ttnn_ccl import Error, ReduceType
from ttnn_ccl._bench.case import FusedCase
from ttnn_ccl._bench.fused_reference import (
    EPS,
    FP8_FACTOR,
    FP8_MAX,
    Inputs,
    quantize,
    tree_sum,
)
from ttnn_ccl._bench.hardware import Hardware
from ttnn_ccl._bench.peers import (
    BY_HAND,
    COMPILED_BY_HAND,
    COMPILED_STACKED,
    STACKED,
    chain,
    in_turn,
)
from ttnn_ccl._bench.timing import Call

_Buffers = dict[str, torch.Tensor]  # The outputs by name, and scratch.


def _norm_in_place(z: torch.Tensor, weight: torch.Tensor, buffers: _Buffers) -> torch.Tensor:
    wide = buffers["wide"].copy_(z)
    length = torch.linalg.vector_norm(wide, dim=-1, keepdim=True)
    factor = length.square_().div_(z.shape[-1]).add_(EPS).rsqrt_()
    return buffers["norm"].copy_(wide.mul_(factor).mul_(weight))


def _rms_norm(z: torch.Tensor, weight: torch.Tensor, buffers: _Buffers) -> torch.Tensor:
    """One kernel on CUDA, but it allocates its result and takes only one weight."""
    return torch.nn.functional.rms_norm(z, weight.shape, weight, EPS)


def _finish_eagerly(
    outputs: Sequence[str],
    norm: Callable[[torch.Tensor, torch.Tensor, _Buffers], torch.Tensor],
    total: torch.Tensor,
    residual: torch.Tensor,
    weight: torch.Tensor,
    buffers: _Buffers,
) -> list[torch.Tensor]:
    """All that follows the sum, for one device or for a stack of them, into `buffers`."""
    if "sum" in outputs:
        return [buffers["sum"].copy_(total)]
    z = torch.add(total, residual, out=buffers["residual"]) if "residual" in outputs else total
    y = norm(z, weight, buffers)
    results = {"residual": z, "norm": y}
    if "fp8" in outputs:
        scaled = buffers["wide"].copy_(y).mul_(FP8_FACTOR)
        results["fp8"] = buffers["fp8"].copy_(scaled.clamp_(-FP8_MAX, FP8_MAX))
    else:
        results |= quantize(outputs, y)
    return [results[name] for name in outputs]


def _eager_by_hand(case: FusedCase, inputs: Inputs, stacks: _Buffers) -> dict[str, Call]:
    total = torch.empty_like(inputs.x[0])
    # As many adds as in a tree, and without float32 temporaries.
    add_up = in_turn(chain(ReduceType.Sum, inputs.x.unbind(), total))
    wide = torch.empty_like(total, dtype=torch.float32)
    # The devices take turns in one scratch, which may then stay in the cache.
    buffers = [
        {name: stack[device if name in case.outputs else 0] for name, stack in stacks.items()}
        | {"wide": wide}
        for device in range(case.devices)
    ]

    def call(norm: Any, devices: Sequence[Any]) -> object:
        add_up()
        results = [_finish_eagerly(case.outputs, norm, total, *own) for own in devices]
        return list(zip(*results, strict=True))

    def devices(weights: torch.Tensor) -> list[Any]:
        return list(zip(inputs.residual, weights, buffers, strict=True))

    return {
        "in place": partial(call, _norm_in_place, devices(inputs.weight.float())),
        "rms_norm": partial(call, _rms_norm, devices(inputs.weight)),
    }


def _eager_stacked(case: FusedCase, inputs: Inputs, stacks: _Buffers) -> dict[str, Call]:
    total = torch.empty_like(inputs.x[0])
    buffers = stacks | {"wide": torch.empty_like(inputs.x, dtype=torch.float32)}
    operands = inputs.residual, inputs.weight.float().unsqueeze(1), buffers

    def call() -> object:
        torch.sum(inputs.x, 0, out=total)  # It accumulates in float32.
        return _finish_eagerly(case.outputs, _norm_in_place, total, *operands)

    return {"in place": call}


def _finish(
    outputs: Sequence[str], total: torch.Tensor, residual: torch.Tensor, weight: torch.Tensor
) -> list[torch.Tensor]:
    """As `_finish_eagerly`, but pure: a compiler would have to write any scratch it was given."""
    if "sum" in outputs:
        return [total.expand_as(residual).clone()]
    z = total + residual if "residual" in outputs else total
    wide = z.float()
    factor = torch.rsqrt((wide * wide).mean(-1, keepdim=True) + EPS)
    y = (wide * factor * weight.float()).to(z.dtype)
    results = {"residual": z, "norm": y, **quantize(outputs, y)}
    return [results[name] for name in outputs]


def _on_stacks(
    outputs: Sequence[str], x: torch.Tensor, residual: torch.Tensor, weight: torch.Tensor
) -> object:
    return _finish(outputs, tree_sum(x.unbind()), residual, weight.unsqueeze(1))


def _on_lists(
    outputs: Sequence[str],
    x: Sequence[torch.Tensor],
    residual: Sequence[torch.Tensor],
    weight: Sequence[torch.Tensor],
) -> object:
    total = tree_sum(x)
    if "sum" in outputs:  # Given clones, the compiler would return one tensor for all devices.
        return [torch.stack([total] * len(x)).unbind()]
    results = [_finish(outputs, total, residual[i], weight[i]) for i in range(len(x))]
    return [[own[k] for own in results] for k in range(len(outputs))]


def _compiled(function: Callable[..., object], *arguments: object) -> dict[str, Call]:
    from torch._dynamo.exc import TorchDynamoException  # Importing it takes seconds.

    call = partial(torch.compile(function, fullgraph=True, dynamic=False), *arguments)
    try:
        call()  # Compiling and tuning must be over before a graph is captured.
    except TorchDynamoException as error:
        reason = str(error).strip().partition("\n")[0]
        raise Error(
            f"bench: torch.compile failed ({reason}); leave the compiled peers out of --peers"
        ) from error
    return {"inductor": call}


def scratch_bytes(case: FusedCase, peers: Collection[str]) -> int:
    """Roughly, what the peers need beside their outputs."""
    shards = (case.devices if STACKED in peers else 0) + (3 if peers else 0)
    # A norm and a float32 copy of it, and several more to encode FP4.
    return shards * (case.size + (5 if "fp4" in case.outputs else 1) * 4 * case.count)


def make_calls(
    case: FusedCase, inputs: Inputs, hardware: Hardware, peers: Collection[str]
) -> dict[str, dict[str, Call]]:
    """The formulations of each of `peers`."""
    stacks: _Buffers = {}
    if BY_HAND in peers or STACKED in peers:
        dtypes = dict.fromkeys(("sum", "norm", "residual"), case.dtype)
        dtypes["fp8"] = torch.float8_e4m3fn
        names = dtypes.keys() & {"norm", *case.outputs}
        stacks = {name: hardware.empty_stack(case.shape, dtypes[name]) for name in names}
    if COMPILED_BY_HAND in peers or COMPILED_STACKED in peers:
        torch.compiler.reset()  # Earlier shapes would add guards, and reach the recompile limit.
    lists = [stack.unbind() for stack in inputs]
    makers: dict[str, Callable[[], dict[str, Call]]] = {
        BY_HAND: partial(_eager_by_hand, case, inputs, stacks),
        STACKED: partial(_eager_stacked, case, inputs, stacks),
        COMPILED_BY_HAND: partial(_compiled, _on_lists, case.outputs, *lists),
        COMPILED_STACKED: partial(_compiled, _on_stacks, case.outputs, *inputs),
    }
    return {name: makers[name]() for name in peers}
