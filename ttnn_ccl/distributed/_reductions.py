"""torch's reductions that a transport lacks, in terms of what it has.

Those are PREMUL_SUM, the bitwise operators, and sums of complex numbers.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch.distributed import ReduceOp

from ttnn_ccl._base import _core
from ttnn_ccl._base.enums import ReduceType
from ttnn_ccl._base.errors import ArgumentError
from ttnn_ccl.distributed._operands import Parts, check_operands, tensors_in

# Our operator for each of torch's that has one.
_DIRECT = {
    ReduceOp.SUM.value: ReduceType.Sum.value,
    ReduceOp.AVG.value: ReduceType.Mean.value,
    ReduceOp.MAX.value: ReduceType.Max.value,
    ReduceOp.MIN.value: ReduceType.Min.value,
    ReduceOp.PRODUCT.value: ReduceType.Prod.value,
}
_BITWISE = {
    "BAND": torch.Tensor.bitwise_and_,
    "BOR": torch.Tensor.bitwise_or_,
    "BXOR": torch.Tensor.bitwise_xor_,
}
_SUM, _OUR_SUM = ReduceOp.SUM, ReduceType.Sum.value


def direct_operator(given: Any) -> int | None:
    """Ours for a ReduceOp, if it has one. Comparing is a microsecond quicker than asking."""
    return _OUR_SUM if given == _SUM else _DIRECT.get(given.op.value)


class Operator(NamedTuple):
    name: str
    ours: int
    factor: Any  # What PREMUL_SUM multiplies by.

    @classmethod
    def of(cls, options: Any) -> "Operator":
        kind, factor = options.reduceOp.op, options.reduceOp.__getstate__()[1]
        if isinstance(factor, torch.Tensor):
            factor = factor.reshape(())
        return cls(kind.name, _DIRECT.get(int(kind), ReduceType.Sum.value), factor)

    def check(self, op: str, inputs: Parts, output: torch.Tensor | None) -> None:
        check_operands(op, [*tensors_in(inputs)], [] if output is None else [output])
        for tensor in tensors_in([inputs, output]):
            is_integer = not (tensor.is_floating_point() or tensor.is_complex())
            if self.name in _BITWISE:
                fits = is_integer
            elif tensor.is_complex():
                fits = self.name in ("SUM", "AVG", "PREMUL_SUM")
            else:
                fits = not is_integer or self.name not in ("AVG", "PREMUL_SUM")
            if not fits:
                raise ArgumentError(f"{op}: {self.name} is not defined for {tensor.dtype}")

    def terms(self, tensor: torch.Tensor) -> torch.Tensor:
        """What the kernels must reduce. Complex numbers become pairs of real ones."""
        terms = tensor.detach().resolve_conj()
        if self.factor is not None:  # torch cannot multiply float8.
            terms = ((terms.float() if terms.itemsize == 1 else terms) * self.factor).to(
                terms.dtype
            )
        return torch.view_as_real(terms) if terms.is_complex() else terms

    def fold(self, rows: torch.Tensor) -> torch.Tensor:
        """A bitwise operator over the rows, into the first. As bytes, which suit any dtype."""
        if rows.numel():
            functools.reduce(_BITWISE[self.name], rows.view(torch.uint8))
        return rows[0]


def _store(target: torch.Tensor, values: torch.Tensor) -> None:
    """Copies `values` into `target`, unless they were computed in place."""
    if values.data_ptr() != target.data_ptr():
        values = torch.view_as_complex(values) if target.is_complex() else values
        target.detach().copy_(values.view(target.shape))


class Reductions:
    def __init__(self, transport: _core.ProcessGroup, rank: int, size: int) -> None:
        self._transport = transport
        self._rank = rank
        self._size = size

    def all_reduce(self, tensors: Sequence[torch.Tensor], operator: Operator) -> None:
        for tensor in tensors:
            operator.check("all_reduce", [], tensor)
        for tensor in tensors:
            if operator.name in _BITWISE:
                total = self._of_bits(tensor, operator)
            else:
                total = operator.terms(tensor)
                self._transport.all_reduce(total, operator.ours)
            _store(tensor, total)

    def reduce(self, tensor: torch.Tensor, root: int, operator: Operator) -> None:
        operator.check("reduce", tensor, tensor if root == self._rank else None)
        if operator.name in _BITWISE:
            if not 0 <= root < self._size:
                raise ArgumentError(
                    f"reduce: root {root} is out of range; use 0 to {self._size - 1}"
                )
            total = self._of_bits(tensor, operator)
        else:
            total = operator.terms(tensor)
            self._transport.reduce(total, operator.ours, root)
        if root == self._rank:
            _store(tensor, total)

    def reduce_scatter(self, output: torch.Tensor, inputs: Parts, operator: Operator) -> None:
        operator.check("reduce_scatter", inputs, output)
        if operator.name in _BITWISE:
            rows = output.new_empty(self._size, output.numel())
            self._transport.all_to_all(rows, inputs, None, None)
            _store(output, operator.fold(rows))
            return
        is_whole = isinstance(inputs, torch.Tensor)
        terms = [operator.terms(part) for part in tensors_in(inputs)]
        total = operator._replace(factor=None).terms(output)
        self._transport.reduce_scatter(total, terms[0] if is_whole else terms, operator.ours)
        _store(output, total)

    def _of_bits(self, tensor: torch.Tensor, operator: Operator) -> torch.Tensor:
        rows = tensor.new_empty(self._size, tensor.numel())
        self._transport.all_gather(rows, tensor)
        return operator.fold(rows)
