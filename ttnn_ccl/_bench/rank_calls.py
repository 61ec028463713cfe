"""One rank's calls of a collective: through torch.distributed, and through Open MPI."""

from collections.abc import Collection
from functools import partial

import torch
import torch.distributed as dist

from ttnn_ccl import AllReduceStrategy, ReduceType
from ttnn_ccl._bench import reference
from ttnn_ccl._bench.case import Case
from ttnn_ccl._bench.contest import Contest
from ttnn_ccl._bench.peers import GLOO, OPEN_MPI
from ttnn_ccl._bench.timing import Call
from ttnn_ccl._bench.workers import mpi_worker

_TORCH_OPS = {
    ReduceType.Sum: dist.ReduceOp.SUM,
    ReduceType.Mean: dist.ReduceOp.AVG,
    ReduceType.Max: dist.ReduceOp.MAX,
    ReduceType.Min: dist.ReduceOp.MIN,
    ReduceType.Prod: dist.ReduceOp.PRODUCT,
}


def why_peer_cannot(peer: str, case: Case) -> str:
    """Empty if it can run the case."""
    if peer == GLOO:
        return "it has no int16" if case.dtype == torch.int16 else ""
    if case.reduces and case.math_op is ReduceType.Mean:
        return "it has no mean"
    if case.reduces and case.dtype in (torch.float16, torch.bfloat16):
        return f"it does not reduce {case.type}"
    return ""


class Operands:
    """The two tensors that every call of a case works on. For all_reduce they are one,
    and all_gather's input is its place in the output, as FSDP has it.
    """

    def __init__(self, case: Case, rank: int, place: torch.device) -> None:
        self._case = case
        # On the CPU, where every process draws the same numbers whatever its GPU.
        inputs = reference.make_inputs(case, torch.device("cpu"))
        self._values = inputs[rank]
        self.expected = reference.expected_outputs(case, inputs)[rank]
        self.input = self.output = self._values.to(place, copy=True)
        if not case.is_all_reduce:
            self.output = self.input.new_zeros(case.output_shape)
        self.source = self.input  # For a gather that is not in place.
        if not case.reduces:
            self.input = self.output.chunk(case.devices)[rank].copy_(self.input)

    def prepare_for_timing(self) -> None:
        """Of finite numbers, only zeros stay as they are when summed in place again and again."""
        if self._case.reduces:
            self.input.zero_()

    def count_wrong(self, call: Call) -> int:
        self.output.copy_(self.expected)
        reference.poison([self.output])
        self.input.copy_(self._values)
        call()
        return reference.count_wrong([self.output.cpu()], [self.expected])


def _through_torch(case: Case, operands: Operands, group: dist.ProcessGroup | None) -> Call:
    x, out, op = operands.input, operands.output, _TORCH_OPS[case.math_op]
    if case.is_all_reduce:
        return partial(dist.all_reduce, x, op, group)
    # torch 2.13 renamed these two, and warns of the old names.
    if case.reduces:
        scatter = getattr(dist, "reduce_scatter_single", None) or dist.reduce_scatter_tensor
        return partial(scatter, out, x, op, group)
    gather = getattr(dist, "all_gather_single", None) or dist.all_gather_into_tensor
    return partial(gather, out, x, group)


def _through_mpi(case: Case, operands: Operands) -> dict[str, Call]:
    x, out = operands.source, operands.output
    if case.is_all_reduce:
        out = torch.zeros_like(x)
    if not case.reduces:
        x, out = x.view(torch.uint8), out.view(torch.uint8)
    return mpi_worker.make_calls(case.op, case.math_op.name.lower(), x.numpy(), out.numpy())


def set_up(
    case: Case, operands: Operands, peers: Collection[str], gloo: dist.ProcessGroup
) -> Contest:
    """Ours is the default group."""
    calls = {}
    if GLOO in peers:
        calls[GLOO] = {"tensor": _through_torch(case, operands, gloo)}
    if OPEN_MPI in peers:
        calls[OPEN_MPI] = _through_mpi(case, operands)
    ours = {AllReduceStrategy.AUTO: _through_torch(case, operands, None)}
    return Contest(ours, calls, [operands.expected])
