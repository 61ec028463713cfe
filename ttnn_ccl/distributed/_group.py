"""torch's ProcessGroup in terms of a transport. What is not here goes to gloo or NCCL."""

# torch's stubs have overloads that no subclass can match.
# mypy: disable-error-code="override, assignment, attr-defined"

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import Store

from ttnn_ccl._base import _core
from ttnn_ccl._base.errors import ArgumentError
from ttnn_ccl._base.overlap import check_disjoint
from ttnn_ccl.distributed._operands import Parts, check_operands
from ttnn_ccl.distributed._queue import CallQueue
from ttnn_ccl.distributed._reductions import Operator, Reductions, direct_operator
from ttnn_ccl.distributed._work import Arrival

Tensors: TypeAlias = list[torch.Tensor]


def _counts(
    op: str, tensor: torch.Tensor, sizes: Sequence[int] | None, ranks: int
) -> list[int] | None:
    """The elements in slices of dim 0 of these `sizes`."""
    if sizes:
        return [size * math.prod(tensor.shape[1:]) for size in sizes]
    if tensor.ndim == 0 or len(tensor) % ranks:
        raise ArgumentError(
            f"{op}: dim 0 of shape {list(tensor.shape)} does not divide among {ranks} ranks"
        )
    return None


class Group(dist.ProcessGroup):
    """torch 2.13 renamed several methods, so those have both names."""

    def __init__(
        self, rank: int, size: int, transport: _core.ProcessGroup, shares_memory: bool, store: Store
    ) -> None:
        super().__init__(rank, size)  # type: ignore[call-arg]
        self.transport = transport
        self.calls = CallQueue(transport)
        self.shares_memory = shares_memory
        self._run = self.calls.run
        self._reductions = Reductions(transport, rank, size)
        self._store = store

    def getBackendName(self) -> str:
        return "ttnn_ccl"

    def get_group_store(self) -> Store:
        return self._store

    def allreduce(self, tensors: Any, opts: Any = None) -> Any:
        if type(opts) is not dist.AllreduceOptions:  # The short forms, which end up here again.
            options = dist.AllreduceOptions()
            options.reduceOp = dist.ReduceOp.SUM if opts is None else opts
            return self.allreduce(
                [tensors] if isinstance(tensors, torch.Tensor) else tensors, options
            )
        tensor = self._only("all_reduce", tensors)
        if tensor.is_sparse:
            self.calls.drain()
            return self._get_backend(tensor.device).allreduce(tensors, opts)
        ours = direct_operator(opts.reduceOp)
        if ours is None or tensor.is_complex():
            return self.allreduce_coalesced(tensors, opts)
        return self._run(opts, tensors, self.transport.all_reduce, tensor, ours)

    def allreduce_coalesced(self, tensors: Tensors, opts: Any = None) -> Any:
        opts = opts or dist.AllreduceCoalescedOptions()
        return self._run(opts, tensors, self._reductions.all_reduce, tensors, Operator.of(opts))

    def reduce(self, tensors: Any, opts: Any = None, op: Any = dist.ReduceOp.SUM) -> Any:
        if isinstance(tensors, torch.Tensor):  # The short form, with a root for options.
            root, opts, tensors = opts, dist.ReduceOptions(), [tensors]
            opts.rootRank, opts.reduceOp = root, op
        opts = opts or dist.ReduceOptions()
        tensor = self._only("reduce", tensors)
        return self._run(
            opts, tensors, self._reductions.reduce, tensor, opts.rootRank, Operator.of(opts)
        )

    def broadcast(self, tensors: Any, opts: Any = None) -> Any:
        if isinstance(tensors, torch.Tensor):  # The short form, with a root for options.
            return self._run(None, tensors, self.transport.broadcast, tensors, opts)
        opts = opts or dist.BroadcastOptions()
        return self._run(
            opts, tensors, self.transport.broadcast, self._only("broadcast", tensors), opts.rootRank
        )

    def allgather(self, outputs: Any, inputs: Any, opts: Any = None) -> Any:
        if not isinstance(inputs, torch.Tensor):
            outputs, inputs = self._only("all_gather", outputs), self._only("all_gather", inputs)
        self._check_disjoint("all_gather", outputs)
        return self.all_gather_single(outputs, inputs, opts)

    def all_gather_single(self, output: Parts, tensor: torch.Tensor, opts: Any = None) -> Any:
        return self._run(opts, output, self.transport.all_gather, output, tensor)

    def all_gather_single_coalesced(
        self, outputs: Sequence[Parts], inputs: Tensors, opts: Any = None
    ) -> Any:
        return self._run(opts, outputs, _each, self.transport.all_gather, outputs, inputs)

    def allgather_coalesced(self, outputs: list[Tensors], inputs: Tensors, opts: Any = None) -> Any:
        """Here `outputs` runs by rank, and then by input."""
        self._check_disjoint("all_gather", [each for parts in outputs for each in parts])
        return self.all_gather_single_coalesced(list(zip(*outputs, strict=True)), inputs, opts)

    def reduce_scatter(self, outputs: Any, inputs: Any, opts: Any = None) -> Any:
        if isinstance(outputs, torch.Tensor):  # The short form, with an operator for options.
            options = dist.ReduceScatterOptions()
            options.reduceOp = dist.ReduceOp.SUM if opts is None else opts
            return self.reduce_scatter_single(outputs, inputs, options)
        return self.reduce_scatter_single(
            self._only("reduce_scatter", outputs), self._only("reduce_scatter", inputs), opts
        )

    def reduce_scatter_single(self, output: torch.Tensor, inputs: Parts, opts: Any = None) -> Any:
        opts = opts or dist.ReduceScatterOptions()
        ours = direct_operator(opts.reduceOp)
        if ours is None or output.is_complex():
            return self.reduce_scatter_single_coalesced([output], [inputs], opts)
        return self._run(opts, output, self.transport.reduce_scatter, output, inputs, ours)

    def reduce_scatter_single_coalesced(
        self, outputs: Tensors, inputs: Sequence[Parts], opts: Any = None
    ) -> Any:
        opts = opts or dist.ReduceScatterOptions()
        call, operator = self._reductions.reduce_scatter, Operator.of(opts)
        return self._run(opts, outputs, _each, call, outputs, inputs, operator)

    def alltoall(self, outputs: Tensors, inputs: Tensors, opts: Any = None) -> Any:
        self._check_disjoint("all_to_all", outputs)
        return self._run(opts, outputs, self.transport.all_to_all, outputs, inputs, None, None)

    def all_to_all_single(
        self,
        output: torch.Tensor,
        tensor: torch.Tensor,
        output_sizes: Sequence[int],
        input_sizes: Sequence[int],
        opts: Any = None,
    ) -> Any:
        return self._run(opts, output, self._all_to_all, output, tensor, output_sizes, input_sizes)

    def barrier(self, opts: Any = None) -> Any:
        if opts is None or opts.asyncOp or opts.timeout.total_seconds() <= 0:
            return self._run(opts, (), self._barrier)
        work = self._run(None, (), self._barrier)
        if not work.join(opts.timeout.total_seconds()):
            self.transport.poison(f"barrier: not all ranks came within {opts.timeout}")
        work.wait()
        return work

    def send(self, tensors: Tensors, peer: int, tag: int) -> Any:
        tensor = self._readable(self._only("send", tensors))
        return self._get_backend(tensor.device).send([tensor], peer, tag)

    def recv(self, tensors: Tensors, peer: int, tag: int) -> Any:
        return self._receive("recv", tensors, lambda backend, into: backend.recv(into, peer, tag))

    def recv_anysource(self, tensors: Tensors, tag: int) -> Any:
        return self._receive(
            "recv", tensors, lambda backend, into: backend.recv_anysource(into, tag)
        )

    def gather(self, outputs: Any, inputs: Any, opts: Any = None) -> Any:
        if isinstance(inputs, torch.Tensor):  # The short form, with a root for options.
            root, opts = opts, dist.GatherOptions()
            opts.rootRank, outputs, inputs = root, [outputs] if outputs else [], [inputs]
        self._drain_for_backend()
        opts = opts or dist.GatherOptions()
        own = self._readable(self._only("gather", inputs))
        if not outputs:
            return self._get_backend(own.device).gather([], [own], opts)
        targets = self._only("gather", outputs)
        check_disjoint("gather", "the output list", targets)
        return self._receive("gather", targets, lambda on, into: on.gather([into], [own], opts))

    def scatter(self, outputs: Any, inputs: Any, opts: Any = None) -> Any:
        if isinstance(outputs, torch.Tensor):  # The short form, with a root for options.
            root, opts = opts, dist.ScatterOptions()
            opts.rootRank, outputs, inputs = root, [outputs], [inputs] if inputs else []
        self._drain_for_backend()
        opts = opts or dist.ScatterOptions()
        parts = [list(map(self._readable, each)) for each in inputs]
        return self._receive("scatter", outputs, lambda on, into: on.scatter(into, parts, opts))

    def _place_for_backend(self, tensor: torch.Tensor) -> torch.device:
        """gloo sends and receives only the host's memory."""
        is_gloo = self._get_backend(tensor.device).name() == "gloo"
        return torch.device("cpu") if is_gloo else tensor.device

    def _is_plain(self, tensor: torch.Tensor) -> bool:
        """gloo and NCCL take a tensor's memory as it lies, whatever its strides and flags say."""
        is_dense = tensor.is_contiguous() and not (tensor.is_conj() or tensor.is_neg())
        return is_dense and tensor.device == self._place_for_backend(tensor)

    def _readable(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor if self._is_plain(tensor) else self._stand_in(tensor).copy_(tensor.detach())

    def _stand_in(self, tensor: torch.Tensor) -> torch.Tensor:
        return torch.empty(tensor.shape, dtype=tensor.dtype, device=self._place_for_backend(tensor))

    def _receive(self, op: str, targets: Tensors, start: Callable[[Any, Tensors], Any]) -> Any:
        """`start(backend, tensors)` has the backend write those, which stand in for `targets`."""
        check_operands(op, [], targets)
        into = [each if self._is_plain(each) else self._stand_in(each) for each in targets]
        work = start(self._get_backend(into[0].device), into)
        copies = [pair for pair in zip(targets, into, strict=True) if pair[0] is not pair[1]]
        return Arrival(work, targets, copies) if copies else work

    def monitored_barrier(self, *arguments: Any, **options: Any) -> None:
        self._drain_for_backend()
        dist.ProcessGroup.monitored_barrier(self, *arguments, **options)

    _allgather_base = all_gather_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    _reduce_scatter_base = reduce_scatter_single
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single

    # `_coalescing_manager(device=...)` calls these, which gloo refuses. The calls between them are
    # collected by torch itself, and the Work of the last is that of all.
    def _start_coalescing(self, device: torch.device) -> None:
        self.calls.keep_latest()

    def _end_coalescing(self, device: torch.device) -> Any:
        return self.calls.take_latest()

    def abort(self) -> None:
        self.transport.poison(f"rank {self.rank()} has aborted the group")
        self.shutdown()

    def shutdown(self) -> None:
        self.calls.close()
        self.transport.close()
        super().shutdown()

    def _barrier(self) -> None:
        if not self.shares_memory and torch.cuda.is_initialized():  # NCCL only queues its calls.
            torch.cuda.current_stream().synchronize()
        self.transport.barrier()

    def _drain_for_backend(self) -> None:
        """gloo numbers its calls, so one must not overtake ours, which may go there too."""
        if not self.shares_memory:
            self.calls.drain()

    def _only(self, op: str, tensors: Sequence[Any]) -> Any:
        if len(tensors) != 1:
            self.calls.refuse(f"{op}: got a list of {len(tensors)}; each process has one device")
        return tensors[0]

    def _check_disjoint(self, op: str, outputs: Tensors) -> None:
        try:
            check_disjoint(op, "the output list", outputs)
        except ArgumentError as error:
            self.calls.refuse(str(error))

    def _all_to_all(
        self,
        output: torch.Tensor,
        tensor: torch.Tensor,
        output_sizes: Sequence[int],
        input_sizes: Sequence[int],
    ) -> None:
        self.transport.all_to_all(
            output,
            tensor,
            _counts("all_to_all", output, output_sizes, self.size()),
            _counts("all_to_all", tensor, input_sizes, self.size()),
        )


def _each(
    call: Callable[..., None], outputs: Sequence[Any], inputs: Sequence[Any], *rest: Any
) -> None:
    if len(outputs) != len(inputs):
        raise ArgumentError(f"a coalesced call has {len(outputs)} outputs for {len(inputs)} inputs")
    for output, tensor in zip(outputs, inputs, strict=True):
        call(output, tensor, *rest)
