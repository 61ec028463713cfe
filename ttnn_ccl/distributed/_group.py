"""torch's ProcessGroup in terms of a transport. What is not here goes to the engine underneath."""

# torch's stubs have overloads that no subclass can match.
# mypy: disable-error-code="override, assignment, attr-defined"

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import Store

from ttnn_ccl._enums import ReduceType
from ttnn_ccl._errors import ArgumentError
from ttnn_ccl.distributed._engines import Parts
from ttnn_ccl.distributed._queue import CallQueue, Transport

Tensors: TypeAlias = list[torch.Tensor]

_SUM = ReduceType.Sum.value
_PREMUL_SUM = dist.ReduceOp.PREMUL_SUM.value
_REDUCTIONS = {
    dist.ReduceOp.SUM.value: _SUM,
    dist.ReduceOp.AVG.value: ReduceType.Mean.value,
    dist.ReduceOp.MAX.value: ReduceType.Max.value,
    dist.ReduceOp.MIN.value: ReduceType.Min.value,
    dist.ReduceOp.PRODUCT.value: ReduceType.Prod.value,
    _PREMUL_SUM: _SUM,
}


def _only(op: str, tensors: Sequence[Any]) -> Any:
    if len(tensors) != 1:
        raise ArgumentError(f"{op}: got a list of {len(tensors)}; each process has one device")
    return tensors[0]


def _real(parts: Any) -> Any:
    """Complex numbers as pairs of real ones, whose sums are the same."""
    if not isinstance(parts, torch.Tensor):
        return [_real(part) for part in parts]
    return torch.view_as_real(parts) if parts.is_complex() else parts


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

    def __init__(self, rank: int, size: int, transport: Transport, store: Store) -> None:
        super().__init__(rank, size)  # type: ignore[call-arg]
        self.transport = transport
        self.calls = CallQueue(transport)
        self.meshes: dict[torch.device, Any] = {}  # For all_reduce_fused.
        self._run = self.calls.run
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
        tensor = _only("all_reduce", tensors)
        kind = opts.reduceOp.op.__int__()
        if kind not in _REDUCTIONS or tensor.is_sparse:
            return self._engine(tensor).allreduce(tensors, opts)
        if kind == _PREMUL_SUM:
            return self._run(
                opts.asyncOp, tensors, self._all_reduce_each, tensors, *_reduction(opts)
            )
        return self._run(
            opts.asyncOp, tensors, self.transport.all_reduce, tensor, _REDUCTIONS[kind]
        )

    def allreduce_coalesced(self, tensors: Tensors, opts: Any = None) -> Any:
        opts = opts or dist.AllreduceCoalescedOptions()
        if int(opts.reduceOp.op) not in _REDUCTIONS:
            return self._engine(tensors[0]).allreduce_coalesced(tensors, opts)
        return self._run(opts.asyncOp, tensors, self._all_reduce_each, tensors, *_reduction(opts))

    def reduce(self, tensors: Tensors, opts: Any) -> Any:
        tensor = _only("reduce", tensors)
        if int(opts.reduceOp.op) not in _REDUCTIONS:
            return self._engine(tensor).reduce(tensors, opts)
        return self._run(
            opts.asyncOp, tensors, self._reduce, tensor, opts.rootRank, *_reduction(opts)
        )

    def broadcast(self, tensors: Any, opts: Any = None) -> Any:
        if isinstance(tensors, torch.Tensor):  # The short form, with a root for options.
            return self._run(True, tensors, self.transport.broadcast, tensors, opts)
        opts = opts or dist.BroadcastOptions()
        return self._run(
            opts.asyncOp,
            tensors,
            self.transport.broadcast,
            _only("broadcast", tensors),
            opts.rootRank,
        )

    def allgather(self, outputs: Any, inputs: Any, opts: Any = None) -> Any:
        if not isinstance(inputs, torch.Tensor):
            outputs, inputs = _only("all_gather", outputs), _only("all_gather", inputs)
        return self.all_gather_single(outputs, inputs, opts)

    def all_gather_single(self, output: Parts, tensor: torch.Tensor, opts: Any = None) -> Any:
        return self._run(
            opts is None or opts.asyncOp, output, self.transport.all_gather, output, tensor
        )

    def all_gather_single_coalesced(
        self, outputs: Sequence[Parts], inputs: Tensors, opts: Any = None
    ) -> Any:
        return self._run(
            opts is None or opts.asyncOp, outputs, _each, self.transport.all_gather, outputs, inputs
        )

    def allgather_coalesced(self, outputs: list[Tensors], inputs: Tensors, opts: Any = None) -> Any:
        """Here `outputs` runs by rank, and then by input."""
        return self.all_gather_single_coalesced(list(zip(*outputs, strict=True)), inputs, opts)

    def reduce_scatter(self, outputs: Tensors, inputs: list[Tensors], opts: Any = None) -> Any:
        return self.reduce_scatter_single(
            _only("reduce_scatter", outputs), _only("reduce_scatter", inputs), opts
        )

    def reduce_scatter_single(self, output: torch.Tensor, inputs: Parts, opts: Any = None) -> Any:
        opts = opts or dist.ReduceScatterOptions()
        kind = opts.reduceOp.op.__int__()
        if kind == _PREMUL_SUM or kind not in _REDUCTIONS or output.is_complex():
            return self.reduce_scatter_single_coalesced([output], [inputs], opts)
        return self._run(
            opts.asyncOp, output, self.transport.reduce_scatter, output, inputs, _REDUCTIONS[kind]
        )

    def reduce_scatter_single_coalesced(
        self, outputs: Tensors, inputs: Sequence[Parts], opts: Any = None
    ) -> Any:
        opts = opts or dist.ReduceScatterOptions()
        if int(opts.reduceOp.op) not in _REDUCTIONS:
            return self._run(
                opts.asyncOp, outputs, _each, self._scatter_bits, outputs, inputs, opts.reduceOp
            )
        return self._run(
            opts.asyncOp, outputs, _each, self._reduce_scatter, outputs, inputs, *_reduction(opts)
        )

    def alltoall(self, outputs: Tensors, inputs: Tensors, opts: Any = None) -> Any:
        return self._run(
            opts is None or opts.asyncOp,
            outputs,
            self.transport.all_to_all,
            outputs,
            inputs,
            None,
            None,
        )

    def all_to_all_single(
        self,
        output: torch.Tensor,
        tensor: torch.Tensor,
        output_sizes: Sequence[int],
        input_sizes: Sequence[int],
        opts: Any = None,
    ) -> Any:
        return self._run(
            opts is None or opts.asyncOp,
            output,
            self._all_to_all,
            output,
            tensor,
            output_sizes,
            input_sizes,
        )

    def barrier(self, opts: Any = None) -> Any:
        if opts is None or opts.asyncOp:
            return self._run(True, (), self.transport.barrier)
        if opts.timeout.total_seconds() <= 0:
            return self._run(False, (), self.transport.barrier)
        work = self._run(True, (), self.transport.barrier)
        if not work.join(opts.timeout.total_seconds()):
            self.transport.poison(f"barrier: not all ranks came within {opts.timeout}")
        work.wait()
        return work

    _allgather_base = all_gather_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    _reduce_scatter_base = reduce_scatter_single
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single

    # `_coalescing_manager(device=...)` calls these, which gloo refuses. The calls between them are
    # collected by torch itself, and the Work of the last is that of all.
    def _start_coalescing(self, device: torch.device) -> None:
        pass

    def _end_coalescing(self, device: torch.device) -> Any:
        return self.calls.latest()

    def abort(self) -> None:
        self.transport.poison(f"rank {self.rank()} has aborted the group")
        self.shutdown()

    def shutdown(self) -> None:
        self.calls.stop()
        self.meshes.clear()
        self.transport.close()
        super().shutdown()

    def _engine(self, tensor: torch.Tensor) -> Any:
        self.calls.drain()
        return self._get_backend(tensor.device)

    def _all_reduce_each(self, tensors: Tensors, op: int, factor: Any) -> None:
        for tensor in tensors:
            if factor is not None:
                tensor.detach().mul_(factor)
            self.transport.all_reduce(_real(tensor), op)

    def _reduce(self, tensor: torch.Tensor, root: int, op: int, factor: Any) -> None:
        if factor is not None:
            tensor = tensor.detach().mul_(factor) if root == self.rank() else tensor * factor
        self.transport.reduce(_real(tensor), op, root)

    def _reduce_scatter(self, output: torch.Tensor, inputs: Parts, op: int, factor: Any) -> None:
        if output.is_complex() and op not in (_SUM, ReduceType.Mean.value):
            raise ArgumentError("reduce_scatter: complex tensors can only be summed or averaged")
        if factor is not None:
            is_whole = isinstance(inputs, torch.Tensor)
            inputs = inputs * factor if is_whole else [part * factor for part in inputs]
        self.transport.reduce_scatter(_real(output), _real(inputs), op)

    def _scatter_bits(self, output: torch.Tensor, inputs: Parts, op: Any) -> None:
        """BAND, BOR and BXOR, for which we have no kernels."""
        parts = inputs.flatten().chunk(self.size()) if isinstance(inputs, torch.Tensor) else inputs
        whole = torch.cat([part.flatten() for part in parts])
        self._get_backend(whole.device).allreduce(whole, op).wait()
        own = whole.split([part.numel() for part in parts])[self.rank()]
        output.copy_(own.view(output.shape))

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


def _reduction(opts: Any) -> tuple[int, Any]:
    """Our operator, and what PREMUL_SUM multiplies by."""
    kind, factor = opts.reduceOp.__getstate__()
    return _REDUCTIONS[int(kind)], factor


def _each(
    call: Callable[..., None], outputs: Sequence[Any], inputs: Sequence[Any], *rest: Any
) -> None:
    if len(outputs) != len(inputs):
        raise ArgumentError(f"a coalesced call has {len(outputs)} outputs for {len(inputs)} inputs")
    for output, tensor in zip(outputs, inputs, strict=True):
        call(output, tensor, *rest)
