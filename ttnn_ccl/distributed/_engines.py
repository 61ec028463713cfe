"""The collectives of a group that shares no memory, over torch's own engines: gloo and NCCL.

Those only move bytes. Our kernels do all arithmetic, so the bits are the same as on one host.
"""

import functools
import json
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import torch
import torch.distributed as dist

from ttnn_ccl._base.enums import ReduceType
from ttnn_ccl._base.errors import ArgumentError, CommunicationError
from ttnn_ccl._collectives import plain
from ttnn_ccl._transfer.mappers import split_evenly

# One tensor of equal parts, or a list with a tensor for each rank.
Parts: TypeAlias = torch.Tensor | Sequence[torch.Tensor]

# Up to this many bytes from all ranks together, one exchange is quicker than two of less.
_MAX_ONE_SHOT_BYTES = 1 << 20
_SHORT_TEXT = 504


def _flat(tensor: torch.Tensor) -> torch.Tensor:
    return (
        tensor.detach()
        .resolve_conj()
        .resolve_neg()
        .contiguous()
        .as_strided((tensor.numel(),), (1,))
    )


def _bytes(tensor: torch.Tensor) -> torch.Tensor:
    return _flat(tensor).view(torch.uint8)


def fill(target: torch.Tensor, values: torch.Tensor) -> None:
    """Copies `values` into `target`, unless they were computed in place."""
    if values.data_ptr() != target.data_ptr():
        target.detach().copy_(values.view(target.shape))


def _listed(parts: Parts) -> Sequence[torch.Tensor]:
    return [parts] if isinstance(parts, torch.Tensor) else parts


def check_operands(op: str, inputs: Parts, outputs: Parts) -> None:
    tensors = [*_listed(inputs), *_listed(outputs)]
    for tensor in tensors:
        if tensor.layout != torch.strided or not (tensor.is_cpu or tensor.is_cuda):
            raise ArgumentError(
                f"{op}: a tensor is {tensor.layout} on {tensor.device}; "
                "use a strided one on the CPU or a GPU"
            )
        if (tensor.dtype, tensor.device) != (tensors[0].dtype, tensors[0].device):
            raise ArgumentError(
                f"{op}: one tensor is {tensors[0].dtype} on {tensors[0].device} and one "
                f"{tensor.dtype} on {tensor.device}; all must have one dtype and device"
            )
    for tensor in _listed(outputs):
        dims = zip(tensor.shape, tensor.stride(), strict=True)
        if tensor.numel() and any(length > 1 and stride == 0 for length, stride in dims):
            raise ArgumentError(
                f"{op}: an output overlaps itself; give each element memory of its own"
            )


def check_root(op: str, root: int, size: int) -> None:
    if not 0 <= root < size:
        raise ArgumentError(f"{op}: root {root} is out of range; use 0 to {size - 1}")


@functools.cache
def _check_reducible(op: str, dtype: torch.dtype, reduction: int) -> None:
    """Asks the kernels before anything is sent, and under the caller's name."""
    try:
        _reduced([torch.empty(0, dtype=dtype, device="cpu")], reduction)
    except ArgumentError as error:
        raise ArgumentError(f"{op}: {str(error).partition(': ')[2]}") from None


def _reduced(terms: Sequence[torch.Tensor], op: int) -> torch.Tensor:
    total = torch.empty_like(terms[0])
    slices = split_evenly(total, len(terms), 0)
    plain.reduce_scatter(list(terms), 0, ReduceType(op), output_tensor=slices)
    return total


class Engines:
    """Has the methods of `_core.Communicator`."""

    def __init__(self, rank: int, size: int, by_device: Mapping[str, Any]) -> None:
        self._rank = rank
        self._size = size
        self._by_device = by_device
        self._refusals = 0

    def all_reduce(self, tensor: torch.Tensor, op: int) -> None:
        check_operands("all_reduce", [], tensor)
        _check_reducible("all_reduce", tensor.dtype, op)
        flat = _flat(tensor)
        if flat.nbytes * self._size <= _MAX_ONE_SHOT_BYTES:
            fill(tensor, _reduced(self._gathered(flat, [len(flat)] * self._size), op))
            return
        parts = split_evenly(flat, self._size, 0)
        own = _reduced(self._exchanged(parts, [len(parts[self._rank])] * self._size), op)
        fill(tensor, torch.cat(self._gathered(own, [len(part) for part in parts])))

    def reduce(self, tensor: torch.Tensor, op: int, root: int) -> None:
        check_operands("reduce", tensor, tensor if root == self._rank else [])
        _check_reducible("reduce", tensor.dtype, op)
        check_root("reduce", root, self._size)
        flat = _flat(tensor)
        parts = [flat if rank == root else flat[:0] for rank in range(self._size)]
        total = _reduced(self._exchanged(parts, [len(parts[self._rank])] * self._size), op)
        if root == self._rank:
            fill(tensor, total)

    def broadcast(self, tensor: torch.Tensor, root: int) -> None:
        check_operands("broadcast", tensor, [] if root == self._rank else tensor)
        check_root("broadcast", root, self._size)
        options = dist.BroadcastOptions()
        options.rootRank = root
        data = _bytes(tensor)
        self._by_device[tensor.device.type].broadcast([data], options).wait()
        if root != self._rank:
            fill(tensor, data.view(tensor.dtype))

    def all_gather(self, outputs: Parts, tensor: torch.Tensor) -> None:
        check_operands("all_gather", tensor, outputs)
        counts = self._counts("all_gather", outputs, None)
        self._check_own("all_gather", tensor, counts)
        self._deliver(outputs, self._gathered(_flat(tensor), counts))

    def reduce_scatter(self, output: torch.Tensor, inputs: Parts, op: int) -> None:
        check_operands("reduce_scatter", inputs, output)
        _check_reducible("reduce_scatter", output.dtype, op)
        counts = self._counts("reduce_scatter", inputs, None)
        self._check_own("reduce_scatter", output, counts)
        received = self._exchanged(self._cut(inputs, counts), [output.numel()] * self._size)
        fill(output, _reduced(received, op))

    def all_to_all(
        self,
        outputs: Parts,
        inputs: Parts,
        output_counts: list[int] | None,
        input_counts: list[int] | None,
    ) -> None:
        check_operands("all_to_all", inputs, outputs)
        parts = self._cut(inputs, self._counts("all_to_all", inputs, input_counts))
        counts = self._counts("all_to_all", outputs, output_counts)
        self._deliver(outputs, self._exchanged(parts, counts))

    def barrier(self) -> None:
        if torch.cuda.is_initialized():
            torch.cuda.current_stream().synchronize()
        self._by_device["cpu"].barrier().wait()

    def skip_call(self) -> None:
        """Only `exchange` compares calls."""
        self._refusals += 1

    def poison(self, reason: str) -> None:
        """The engines cannot be interrupted."""

    def close(self) -> None:
        """torch shuts the engines down."""

    def exchange(self, op: str, message: bytes) -> list[bytes]:
        """Every rank's `message`, once all have come with the same `op`."""
        calls = self.gather_json([op, self._refusals, message.decode()])
        first, refusals, _ = calls[0]
        for rank, (theirs, their_refusals, _) in enumerate(calls):
            if (theirs, their_refusals) != (first, refusals):
                cause = "; an earlier call was refused on only some of the ranks"
                raise CommunicationError(
                    f"the ranks disagree: rank 0 called {first}, but rank {rank} called {theirs}"
                    + cause * (their_refusals != refusals)
                )
        return [text.encode() for *_, text in calls]

    def gather_json(self, value: object) -> list[Any]:
        text = json.dumps(value).encode()
        # A short text travels with its length, in one exchange.
        head = len(text).to_bytes(8, "little") + text[:_SHORT_TEXT].ljust(_SHORT_TEXT)
        heads = self._gathered_bytes(head, [len(head)] * self._size)
        lengths = [int.from_bytes(each[:8], "little") for each in heads]
        if max(lengths) <= _SHORT_TEXT:
            return [json.loads(each[8:]) for each in heads]
        return list(map(json.loads, self._gathered_bytes(text, lengths)))

    def _gathered_bytes(self, data: bytes, counts: list[int]) -> list[bytes]:
        own = torch.frombuffer(bytearray(data), dtype=torch.uint8)
        return [each.numpy().tobytes() for each in self._gathered(own, counts)]

    def _gathered(self, flat: torch.Tensor, counts: list[int]) -> list[torch.Tensor]:
        own = _bytes(flat)
        if padding := max(counts) * flat.itemsize - len(own):
            own = torch.nn.functional.pad(own, [0, padding])
        rows = [torch.empty_like(own) for _ in counts]
        if len(own):
            self._by_device[flat.device.type].allgather([rows], [own]).wait()
        return [
            _flat(row).view(flat.dtype)[:count] for row, count in zip(rows, counts, strict=True)
        ]

    def _exchanged(
        self, parts: Sequence[torch.Tensor], counts: list[int]
    ) -> Sequence[torch.Tensor]:
        """Sends part r to rank r, and returns what came from each."""
        received = parts[0].new_empty(sum(counts))
        self._by_device[received.device.type].alltoall_base(
            _bytes(received),
            torch.cat([_bytes(part) for part in parts]),
            [count * received.itemsize for count in counts],
            [part.nbytes for part in parts],
            dist.AllToAllOptions(),
        ).wait()
        return received.split_with_sizes(counts)

    def _counts(self, op: str, parts: Parts, counts: list[int] | None) -> list[int]:
        if not isinstance(parts, torch.Tensor):
            counts = [part.numel() for part in parts]
        elif counts is None:
            counts = [parts.numel() // self._size] * self._size
        total = sum(each.numel() for each in _listed(parts))
        if len(counts) != self._size or sum(counts) != total or min(counts) < 0:
            raise ArgumentError(
                f"{op}: {total} elements as {counts} are not {self._size} ranks' parts"
            )
        return counts

    def _check_own(self, op: str, tensor: torch.Tensor, counts: list[int]) -> None:
        if tensor.numel() != counts[self._rank]:
            raise ArgumentError(
                f"{op}: this rank's tensor has {tensor.numel()} elements, "
                f"but its part has {counts[self._rank]}"
            )

    @staticmethod
    def _cut(parts: Parts, counts: list[int]) -> Sequence[torch.Tensor]:
        if isinstance(parts, torch.Tensor):
            return _flat(parts).split_with_sizes(counts)
        return [_flat(part) for part in parts]

    @staticmethod
    def _deliver(outputs: Parts, received: Sequence[torch.Tensor]) -> None:
        if isinstance(outputs, torch.Tensor):
            fill(outputs, torch.cat(list(received)))
            return
        for output, values in zip(outputs, received, strict=True):
            fill(output, values)
