"""The activations that ttnn fuses into other ops, in each of its spellings."""

from dataclasses import dataclass
from enum import Enum, EnumMeta
from functools import partial
from typing import TYPE_CHECKING, TypeAlias

from torch.nn import functional

from ttnn_ccl._base.errors import ArgumentTypeError
from ttnn_ccl._base.spellings import missing_name
from ttnn_ccl._compute.dispatch import Kernel


class _ExplainsMissingMembers(EnumMeta):
    if not TYPE_CHECKING:  # A type checker would take it to mean that every name exists.

        def __getattr__(cls, name: str) -> Enum:
            members = vars(cls).get("_member_map_", {})  # Python 3.10 looks these up here.
            if name in members:
                return members[name]
            raise missing_name(cls.__name__, name)


class UnaryOpType(Enum, metaclass=_ExplainsMissingMembers):
    """An activation that is part of another op."""

    SILU = 0
    GELU = 1
    RELU = 2


@dataclass(frozen=True)
class UnaryWithParam:
    """An activation with its parameter. GELU's selects the tanh form; the others have none."""

    op_type: UnaryOpType
    param: float = 0.0


Activation: TypeAlias = UnaryOpType | UnaryWithParam | tuple[UnaryOpType, float] | str

_KERNELS: dict[str, Kernel] = {
    "silu": functional.silu,
    "relu": functional.relu,
    "gelu": functional.gelu,
    "gelu_approx": partial(functional.gelu, approximate="tanh"),
}


def activation_kernel(op: str, argument: str, activation: Activation) -> Kernel:
    match activation:
        case str() if activation in _KERNELS:
            return _KERNELS[activation]
        case UnaryOpType():
            return _KERNELS[activation.name.lower()]
        case UnaryWithParam(UnaryOpType() as kind, param) | (UnaryOpType() as kind, param):
            approximate = kind is UnaryOpType.GELU and param
            return _KERNELS["gelu_approx" if approximate else kind.name.lower()]
    raise ArgumentTypeError(
        f"{op}: {argument} is {activation!r}; use a UnaryOpType, or one of {', '.join(_KERNELS)}"
    )


def activation_kernels(op: str, argument: str, activations: object) -> list[Kernel]:
    if not activations:
        return []
    if not isinstance(activations, list | tuple):
        raise ArgumentTypeError(f"{op}: {argument} is {activations!r}; use a list of UnaryOpType")
    return [activation_kernel(op, f"one of {argument}", each) for each in activations]
