"""Options of the ops. The integers are those of the C++ enums of the same names."""

from enum import Enum

from ttnn_ccl._base.errors import ArgumentTypeError


class Topology(Enum):
    """Which devices of a group are linked."""

    Ring = 0
    Linear = 1
    Direct = 2
    Torus = Ring
    Mesh = Linear


class ReduceType(Enum):
    Sum = 0
    Mean = 1
    Max = 2
    Min = 3
    Prod = 4


class AllReduceStrategy(Enum):
    """How an all_reduce uses direct links. All give the same bits."""

    AUTO = 0
    ONESHOT = 1
    TWOSHOT = 2


class AllReduceFusionOp(Enum):
    """What follows the sum in `all_reduce_fused`. The comments give what it returns."""

    NONE = 0  # (sum,)
    RMS_NORM = 1  # (norm,)
    RESIDUAL_RMS_NORM = 2  # (norm, residual)
    RESIDUAL_RMS_NORM_QUANT_FP8 = 3  # (quant, residual)
    RESIDUAL_RMS_NORM_QUANT_NVFP4 = 4  # (quant, scales, residual)
    RESIDUAL_RMS_NORM_OUT_QUANT_FP8 = 5  # (norm, quant, residual)
    RESIDUAL_RMS_NORM_OUT_QUANT_NVFP4 = 6  # (norm, quant, scales, residual)


class Layout(Enum):
    """Storage is dense either way; TILE only rounds `padded_shape` up."""

    ROW_MAJOR = 0
    TILE = 1


ROW_MAJOR_LAYOUT = Layout.ROW_MAJOR
TILE_LAYOUT = Layout.TILE
TILE_SIZE = 32


def code_of(op: str, name: str, value: object, kind: type[Enum]) -> int:
    """The integer behind the argument `name`, which must be a member of `kind`."""
    if type(value) is not kind:
        choices = ", ".join(f"{kind.__name__}.{member.name}" for member in kind)
        raise ArgumentTypeError(f"{op}: {name} is {value!r}; use one of {choices}")
    return value._value_  # type: ignore[no-any-return]
