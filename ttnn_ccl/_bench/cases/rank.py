"""One rank's part of a collective across processes."""

from functools import partial

import torch
import torch.distributed as dist

from ttnn_ccl import ReduceType, distributed
from ttnn_ccl._bench.cases.collective import CollectiveCase
from ttnn_ccl._bench.cases.reference import count_wrong, poison
from ttnn_ccl._bench.timing import Call
from ttnn_ccl.distributed._direct import torch_all_gather, torch_reduce_scatter

_TORCH_OPS = {
    ReduceType.Sum: dist.ReduceOp.SUM,
    ReduceType.Mean: dist.ReduceOp.AVG,
    ReduceType.Max: dist.ReduceOp.MAX,
    ReduceType.Min: dist.ReduceOp.MIN,
    ReduceType.Prod: dist.ReduceOp.PRODUCT,
}


class Operands:
    """The input and the output that our call and the peers' calls all work on.

    For all_reduce they are one tensor. all_gather's input is its place in the output, as in FSDP.
    """

    def __init__(
        self, case: CollectiveCase, rank: int, place: torch.device, is_shared: bool
    ) -> None:
        self._case = case
        empty = partial(
            distributed.empty if is_shared else torch.empty, dtype=case.dtype, device=place
        )
        # On the CPU, where every process draws the same numbers whatever its GPU.
        shards = case.random_shards(case.devices, torch.device("cpu"))
        self._values, self._expected = shards[rank], case.reference(shards)[rank]
        self.input = self.output = empty(self._values.shape).copy_(self._values)
        if not case.is_all_reduce:
            self.output = empty(case.output_shape).zero_()
        self.source = self.input  # For a gather that is not in place.
        if case.reduces:  # Only zeros stay as they are when summed in place again and again.
            self.input.zero_()
        else:
            self.input = self.output.chunk(case.devices)[rank].copy_(self.input)

    def call_on(self, group: dist.ProcessGroup | None, is_direct: bool = False) -> Call:
        x, out, op = self.input, self.output, _TORCH_OPS[self._case.math_op]
        if self._case.is_all_reduce:
            return partial(distributed.all_reduce if is_direct else dist.all_reduce, x, op, group)
        if self._case.reduces:
            scatter = distributed.reduce_scatter_tensor if is_direct else torch_reduce_scatter
            return partial(scatter, out, x, op, group)
        gather = distributed.all_gather_into_tensor if is_direct else torch_all_gather
        return partial(gather, out, x, group)

    def count_wrong(self, call: Call) -> int:
        """Calls it on random values, and so must follow the timing."""
        poison([self.output.copy_(self._expected)])
        self.input.copy_(self._values)
        call()
        return count_wrong([self.output.cpu()], [self._expected])
