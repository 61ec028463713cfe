"""What one would write without a reducer: an all_reduce and an add for each update."""

from collections.abc import Sequence

import torch

import ttnn_ccl
from ttnn_ccl import MeshDevice, Tensor
from ttnn_ccl._bench.cases.reducer import ReducerCase
from ttnn_ccl._bench.settings import Peer
from ttnn_ccl._bench.tensors import stack_of
from ttnn_ccl._bench.timing import Calls


def _flat(tensor: Tensor) -> torch.Tensor:
    """All shards, with any padding between them: torch's fastest loops need one dense run."""
    stack = stack_of(tensor)
    if stack.is_contiguous():
        return stack
    devices, count = stack.shape
    return stack.as_strided([(devices - 1) * stack.stride(0) + count], [1])


def formulations(
    case: ReducerCase, inputs: list[Tensor], peers: Sequence[Peer], mesh: MeshDevice
) -> dict[str, Calls]:
    first, *rest = inputs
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

    return {Peer.PER_UPDATE: {"into outputs": into_outputs, "allocating": allocating}}
