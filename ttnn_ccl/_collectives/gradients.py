"""The derivatives of the collectives on lists of torch tensors, each by another collective.

    op                the gradients of its inputs, from those of its results
    all_reduce        all_reduce
    reduce_scatter    all_gather, divided by the group's size for a Mean
    all_gather        reduce_scatter
    all_to_all        all_to_all, with the two dims swapped

The last two cut a dim evenly, so parts of unequal sizes are padded on the way.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch.autograd import forward_ad
from torch.nn import functional

from ttnn_ccl._base.enums import ReduceType
from ttnn_ccl._base.errors import ArgumentError
from ttnn_ccl._base.shapes import chunk_size

Tensors = Sequence[torch.Tensor]
# For each tensor: its rank in its group, and the shapes of all the group's inputs.
Members = list[tuple[int, list[Sequence[int]]]]

_SUM, _MEAN = ReduceType.Sum.value, ReduceType.Mean.value
_GATHERS = ("all_gather", "line_all_gather")


class Call(NamedTuple):
    """A call of a collective, without its tensors."""

    op: str
    own_arguments: tuple[Any, ...]
    # Runs any op on the same groups and links: `run(op, tensors, own_arguments)`.
    run: Callable[[str, Tensors, tuple[Any, ...]], Tensors]
    members: Callable[[Tensors], Members]


def carries_gradient(value: object) -> bool:
    """Whether autograd follows a tensor, or any in a list, in either of its modes."""
    items = value if isinstance(value, (list, tuple)) else (value,)
    if torch.is_grad_enabled():
        for item in items:
            if getattr(item, "requires_grad", False):
                return True
    # Unpacking every tensor of every call would take too long.
    return forward_ad._current_level >= 0 and any(
        isinstance(item, torch.Tensor) and forward_ad.unpack_dual(item).tangent is not None
        for item in items
    )


def refuse_gradients(op: str, what: str = "the op", /, **arguments: object) -> None:
    """Raises if autograd follows any of `arguments`, as a result without it would hide that."""
    for name, value in arguments.items():
        if carries_gradient(value):
            raise ArgumentError(
                f"{op}: {name} requires grad, but {what} has no derivative; "
                "use torch.no_grad(), or detach it"
            )


def differentiate(call: Call, tensors: Tensors) -> list[torch.Tensor]:
    op = call.op
    if op in ("all_reduce", "reduce_scatter"):
        math_op = call.own_arguments[0 if op == "all_reduce" else 1]
        if math_op not in (_SUM, _MEAN):
            refuse_gradients(op, ReduceType(math_op).name, input_tensor=tensors)
    elif op not in (*_GATHERS, "all_to_all"):
        refuse_gradients(op, input_tensor=tensors)
    if torch.compiler.is_compiling():  # Dynamo refuses a repeated input, and a `jvp`.
        views = [each.view_as(each) for each in tensors]
        return list(_Collective.apply(call, *views))  # type: ignore[no-untyped-call]
    return _run(call, op, tensors, call.own_arguments)


def _run(
    call: Call, op: str, tensors: Tensors, own_arguments: tuple[Any, ...]
) -> list[torch.Tensor]:
    """Runs `op` as a Function, even in a derivative: nothing else unwraps torch.func's tensors."""
    if torch.compiler.is_compiling():
        return list(call.run(op, tensors, own_arguments))
    other = call._replace(op=op, own_arguments=own_arguments)
    return list(_CollectiveInBothModes.apply(other, *tensors))  # type: ignore[no-untyped-call]


class _Collective(torch.autograd.Function):
    @staticmethod
    def forward(call: Call, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(call.run(call.op, tensors, call.own_arguments))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: object) -> None:
        ctx.call = inputs[0]
        ctx.members = None if inputs[0].op == "all_reduce" else inputs[0].members(inputs[1:])

    @staticmethod
    def backward(ctx: Any, *grads: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        call, members = ctx.call, ctx.members
        if call.op == "all_reduce":
            return None, *_run(call, call.op, grads, call.own_arguments)
        dim = call.own_arguments[0] % grads[0].ndim
        if call.op == "reduce_scatter":
            if call.own_arguments[1] == _MEAN:
                grads = tuple(grad / len(members[0][1]) for grad in grads)
            return None, *_run(call, "all_gather", grads, (dim,))
        if call.op in _GATHERS:
            return None, *_of_gather(call, members, grads, dim)
        return None, *_of_all_to_all(call, members, grads, dim)


class _CollectiveInBothModes(_Collective):
    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(_run(ctx.call, ctx.call.op, tangents, ctx.call.own_arguments))  # It is linear.


def _padded(grad: torch.Tensor, dim: int, sizes: list[int], size: int) -> torch.Tensor:
    """`grad`, with each of its parts of `sizes` along `dim` padded to `size`."""
    if min(sizes) == size:
        return grad
    later_dims = [0, 0] * (grad.ndim - 1 - dim)
    parts = grad.split_with_sizes(sizes, dim)
    return torch.cat([functional.pad(p, [*later_dims, 0, size - p.shape[dim]]) for p in parts], dim)


def _of_gather(call: Call, members: Members, grads: Tensors, dim: int) -> Tensors:
    is_complex = grads[0].is_complex()  # Those can be moved, but not reduced.
    padded = []
    for grad, (_, shapes) in zip(grads, members, strict=True):
        sizes = [shape[dim] for shape in shapes]
        real = torch.view_as_real(grad.resolve_conj()) if is_complex else grad
        padded.append(_padded(real, dim, sizes, max(sizes)))
    sums = _run(call, "reduce_scatter", padded, (dim, _SUM))
    return [
        (torch.view_as_complex(total) if is_complex else total).narrow(dim, 0, shapes[rank][dim])
        for total, (rank, shapes) in zip(sums, members, strict=True)
    ]


def _of_all_to_all(call: Call, members: Members, grads: Tensors, split: int) -> Tensors:
    join = call.own_arguments[1] % grads[0].ndim

    def sent(shapes: list[Sequence[int]], sender: int, receiver: int) -> int:
        """The size on `join` of what one device sent to another."""
        size = shapes[sender][join]
        return chunk_size(size, len(shapes), receiver) if join == split else size

    def longest(shapes: list[Sequence[int]]) -> int:
        return max(sent(shapes, sender, 0) for sender in range(len(shapes)))

    padded = [
        _padded(grad, join, [sent(shapes, i, rank) for i in range(len(shapes))], longest(shapes))
        for grad, (rank, shapes) in zip(grads, members, strict=True)
    ]
    returned = _run(call, call.op, padded, (join, split))
    results = []
    for grad, (rank, shapes) in zip(returned, members, strict=True):
        # If the dims are one, each receiver's part has its own padding.
        receivers, size = range(len(shapes) if join == split else 1), longest(shapes)
        parts = [grad.narrow(join, i * size, sent(shapes, rank, i)) for i in receivers]
        results.append(parts[0] if len(parts) == 1 else torch.cat(parts, join))
    return results
