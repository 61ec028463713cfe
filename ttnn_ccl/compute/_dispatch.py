"""Runs a kernel on every device's shards.

A kernel is a torch function whose tensors have a leading device axis. It is called once for
stacks, so Python's cost does not grow with the mesh, and else once a device with an axis of one.
It returns new memory, writes to no input, and refuses its inputs by raising ValueError(rule).
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch

from ttnn_ccl._block_floats import quantize
from ttnn_ccl._dtypes import DataType, DType, block_float, to_torch_dtype
from ttnn_ccl._errors import (
    ArgumentError,
    ArgumentTypeError,
    Error,
    OutOfMemoryError,
    check_keywords,
)
from ttnn_ccl._memory_config import check_memory_config
from ttnn_ccl._mesh import MeshDevice
from ttnn_ccl._replay.trace import captures, recorded
from ttnn_ccl._shapes import check_dim
from ttnn_ccl._tensor import Shards, Tensor, check_tensor, make_tensor, mesh_of

Kernel: TypeAlias = Callable[..., torch.Tensor]

# These tune Tenstorrent hardware, and change no value.
_TUNING_KEYWORDS = frozenset({"compute_kernel_config", "core_grid", "program_config"})
# torch stores these, but has little arithmetic for them.
STORAGE_ONLY = (torch.uint16, torch.uint32)


def unpack(op: str, tensors: Sequence[Tensor]) -> tuple[MeshDevice, list[Shards]]:
    """The one mesh that `tensors` are on, and their shards."""
    mesh = mesh_of(op, check_tensor(op, tensors[0]))
    inputs = []
    for tensor in tensors:
        inputs.append(check_tensor(op, tensor)._live(op))
        if tensor._mesh is not mesh:
            raise ArgumentError(
                f"{op}: one input is on {mesh!r} and one on another mesh, "
                f"{mesh_of(op, tensor)!r}; move it with to_device"
            )
    return mesh, inputs


def dispatch(
    op: str,
    kernel: Kernel,
    tensors: Sequence[Tensor],
    dtype: DType | None,
    memory_config: object,
    tuning: dict[str, Any],
    *,
    rounds: bool = True,
) -> Tensor:
    """`kernel` of `tensors`. One that only moves values passes `rounds=False`."""
    if tuning:
        check_keywords(op, tuning, _TUNING_KEYWORDS)
    if memory_config is not None:
        check_memory_config(op, memory_config)
    mesh, inputs = unpack(op, tensors)
    block = block_float(tensors[0]._dtype if dtype is None else dtype)
    dtype = block or dtype
    target = None if dtype is None else to_torch_dtype(op, dtype)
    compute = recorded(mesh, _compute) if captures else _compute
    data = compute(op, kernel, inputs, target, rounds, block)

    replicated = mesh._all_axes
    for tensor in tensors:
        replicated &= tensor._replicated_axes()
    if memory_config is None:
        memory_config = tensors[0]._memory_config
    return make_tensor(data, mesh, replicated, tensors[0]._layout, memory_config, block)


def _compute(
    op: str,
    kernel: Kernel,
    inputs: list[Shards],
    dtype: torch.dtype | None,
    rounds: bool,
    block: DataType | None,
) -> Shards:
    data: Shards
    if len(stacks := [each for each in inputs if not isinstance(each, tuple)]) == len(inputs):
        data = _call(op, kernel, stacks, dtype, rounds)
    else:
        data = tuple(
            _call(op, kernel, [shard[None] for shard in shards], dtype, rounds)[0]
            for shards in zip(*inputs, strict=True)
        )
    return data if block is None else quantize(data, block)


def _call(
    op: str, kernel: Kernel, inputs: list[torch.Tensor], dtype: torch.dtype | None, rounds: bool
) -> torch.Tensor:
    try:
        if rounds and (
            dtype is not None
            or inputs[0].dtype in STORAGE_ONLY
            or len({x.dtype for x in inputs}) > 1
        ):
            result = _call_widened(kernel, inputs, dtype)
        else:
            result = kernel(*inputs)
        return (result if dtype is None else result.to(dtype)).contiguous()
    except Error:
        raise
    except (RuntimeError, ValueError, TypeError, IndexError, OverflowError) as error:
        raise _translated(op, inputs, error) from error


def _call_widened(
    kernel: Kernel, inputs: list[torch.Tensor], dtype: torch.dtype | None
) -> torch.Tensor:
    """Computes in a type that holds every float involved, and by default returns the first's."""
    floats = [x.dtype for x in inputs if x.is_floating_point()]
    if not floats:
        return _call_on_integers(kernel, inputs, dtype)
    kinds = {*floats, dtype or floats[0]}
    if len(kinds) > 1:
        wide = torch.float64 if torch.float64 in kinds else torch.float32
        inputs = [x.to(wide) if x.is_floating_point() else x for x in inputs]
    return kernel(*inputs).to(dtype or floats[0])


def _call_on_integers(
    kernel: Kernel, inputs: list[torch.Tensor], dtype: torch.dtype | None
) -> torch.Tensor:
    """Computes in 64 bits where the inputs' own type would overflow early, or torch cannot."""
    kinds = [x.dtype for x in inputs]
    if dtype is not None and dtype.is_floating_point:
        wide = torch.float64
    elif any(kind in STORAGE_ONLY or dtype not in (None, kind) for kind in kinds):
        wide = torch.int64
    else:
        return kernel(*inputs)
    result = kernel(*[x if x.is_complex() else x.to(wide) for x in inputs])
    if dtype is None and result.dtype is torch.int64:
        return result.to(max(kinds, key=lambda kind: kind.itemsize))
    return result


def _translated(op: str, inputs: list[torch.Tensor], error: Exception) -> Error:
    given = ", ".join(f"{str(x.dtype).removeprefix('torch.')} {list(x.shape[1:])}" for x in inputs)
    reason = str(error).partition("\n")[0]
    if isinstance(error, torch.OutOfMemoryError) or "can't allocate memory" in reason:
        return OutOfMemoryError(f"{op}: out of memory for the result of shards {given}")
    kind = ArgumentTypeError if isinstance(error, TypeError) else ArgumentError
    return kind(f"{op}: got shards {given}; {reason}")


def axis_of(op: str, dim: int, x: torch.Tensor) -> int:
    """The axis of a kernel's input that is its shards' `dim`."""
    return check_dim(op, dim, x.shape[1:]) + 1


def aligned(x: torch.Tensor, ndim: int) -> torch.Tensor:
    """`x` with at least `ndim` axes. New ones follow the device axis, so that shards broadcast."""
    return x if x.ndim >= ndim else x[(slice(None), *[None] * (ndim - x.ndim))]
