"""The fused all-reduce as one would write it in torch, eager or compiled.

The sum is taken once. Then each device's own residual and weight give its own outputs. Every call
returns them as the op does: for each output, a tensor for each device.
"""

from collections.abc import Callable, Sequence
from functools import partial

import torch

from ttnn_ccl import Error, MeshDevice, ReduceType, Tensor
from ttnn_ccl._bench.cases.fused import FusedCase
from ttnn_ccl._bench.cases.reference import EPS, FP8_FACTOR, FP8_MAX, quantize, tree_sum
from ttnn_ccl._bench.peers.collective import chain, in_sequence
from ttnn_ccl._bench.settings import Peer
from ttnn_ccl._bench.tensors import empty_stack, stack_of
from ttnn_ccl._bench.timing import Call, Calls

_Tensors = Sequence[torch.Tensor]
_Buffers = dict[str, torch.Tensor]  # The outputs by name, and scratch.
_Norm = Callable[[torch.Tensor, torch.Tensor, _Buffers], torch.Tensor]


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
    norm: _Norm,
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


def _eager_by_hand(case: FusedCase, stacks: _Tensors, outputs: _Buffers) -> Calls:
    x, residual, weight = stacks
    total = torch.empty_like(x[0])
    # As many adds as in a tree, and without float32 temporaries.
    add_up = in_sequence(chain(ReduceType.Sum, x.unbind(), total))
    wide = torch.empty_like(total, dtype=torch.float32)
    # The devices take turns in one scratch, which may then stay in the cache.
    buffers = [
        {name: stack[device if name in case.outputs else 0] for name, stack in outputs.items()}
        | {"wide": wide}
        for device in range(case.devices)
    ]

    def formulation(norm: _Norm, weights: torch.Tensor) -> Call:
        devices = list(zip(residual, weights, buffers, strict=True))

        def call() -> object:
            add_up()
            results = [_finish_eagerly(case.outputs, norm, total, *own) for own in devices]
            return list(zip(*results, strict=True))

        return call

    in_place = formulation(_norm_in_place, weight.float())
    return {"in place": in_place, "rms_norm": formulation(_rms_norm, weight)}


def _eager_stacked(case: FusedCase, stacks: _Tensors, outputs: _Buffers) -> Calls:
    x, residual, weight = stacks
    total = torch.empty_like(x[0])
    buffers = outputs | {"wide": torch.empty_like(x, dtype=torch.float32)}
    operands = residual, weight.float().unsqueeze(1), buffers

    def call() -> object:
        torch.sum(x, 0, out=total)  # It accumulates in float32.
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


def _on_lists(outputs: Sequence[str], x: _Tensors, residual: _Tensors, weight: _Tensors) -> object:
    total = tree_sum(x)
    if "sum" in outputs:  # Given clones, the compiler would return one tensor for all devices.
        return [torch.stack([total] * len(x)).unbind()]
    results = [_finish(outputs, total, residual[i], weight[i]) for i in range(len(x))]
    return [[own[k] for own in results] for k in range(len(outputs))]


def _compiled(function: Callable[..., object], *arguments: object) -> Calls:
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


def formulations(
    case: FusedCase, inputs: list[Tensor], peers: Sequence[Peer], mesh: MeshDevice
) -> dict[str, Calls]:
    outputs: _Buffers = {}
    if Peer.BY_HAND in peers or Peer.STACKED in peers:
        for name in {"norm", *case.outputs} - {"fp4", "scales"}:  # `quantize` allocates those.
            dtype = torch.float8_e4m3fn if name == "fp8" else case.dtype
            outputs[name] = empty_stack(case.shape, dtype, mesh)
    if Peer.COMPILED_BY_HAND in peers or Peer.COMPILED_STACKED in peers:
        torch.compiler.reset()  # Earlier shapes would add guards, and reach the recompile limit.
    stacks = [stack_of(tensor) for tensor in inputs]
    lists = [stack.unbind() for stack in stacks]
    makers: dict[Peer, Callable[[], Calls]] = {
        Peer.BY_HAND: partial(_eager_by_hand, case, stacks, outputs),
        Peer.STACKED: partial(_eager_stacked, case, stacks, outputs),
        Peer.COMPILED_BY_HAND: partial(_compiled, _on_lists, case.outputs, *lists),
        Peer.COMPILED_STACKED: partial(_compiled, _on_stacks, case.outputs, *stacks),
    }
    return {peer: makers[peer]() for peer in peers}
