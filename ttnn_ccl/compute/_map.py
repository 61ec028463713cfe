"""Running any torch function on each device's shards."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any, TypeAlias, overload

import torch

from ttnn_ccl._block_floats import quantize
from ttnn_ccl._dtypes import DataType, block_float
from ttnn_ccl._errors import ArgumentError, ArgumentTypeError
from ttnn_ccl._mesh import MeshDevice
from ttnn_ccl._replay.trace import captures, recorded
from ttnn_ccl._storage import store
from ttnn_ccl._tensor import Shards, Tensor, make_tensor
from ttnn_ccl.compute._dispatch import unpack

_OP = "map_shards"
_NONE, _ONE = "None", "a tensor"
_Returned: TypeAlias = torch.Tensor | Sequence[torch.Tensor] | None


@overload
def map_shards(
    fn: Callable[..., torch.Tensor], *tensors: Tensor, batched: bool = False
) -> Tensor: ...
@overload
def map_shards(
    fn: Callable[..., Sequence[torch.Tensor]], *tensors: Tensor, batched: bool = False
) -> tuple[Tensor, ...]: ...
@overload
def map_shards(fn: Callable[..., None], *tensors: Tensor, batched: bool = False) -> None: ...
def map_shards(fn: Callable[..., _Returned], *tensors: Tensor, batched: bool = False) -> Any:
    """Calls `fn` with each device's shards of `tensors`, in row-major order.

    Args:
        fn: Takes a torch tensor for each of `tensors`, and returns a tensor, a tuple of them or
            None. It may write to its arguments. What it returns is copied, and what it raises is
            passed on. Block floats come as bfloat16, and are rounded again afterwards.
        batched: Gives `fn`'s arguments a leading device axis, which its results must keep. One
            call then serves all devices if their shards have one shape and one memory.
    """
    if not callable(fn) or not tensors:
        raise ArgumentTypeError(f"{_OP}: give a function, and then one or more tensors")
    mesh, inputs = unpack(_OP, tensors)
    blocks = [block_float(tensor._dtype) for tensor in tensors]
    # `fn` may differ from device to device, so what it writes or returns is not known to be
    # replicated. What it only reads must stay so, or a reducer would count it on every device.
    lent, watched = list(inputs), []
    for at, tensor in enumerate(tensors):
        if tensor._replicated and not captures:
            lent[at] = _watchable(inputs[at], blocks[at] is not None)
            watched.append((tensor, lent[at], _writes_to(lent[at])))
        else:
            tensor._mark_written(0)

    apply = recorded(mesh, _apply, tensors) if captures else _apply
    try:
        kind, outputs = apply(fn, mesh, lent, inputs, blocks, batched)
    finally:
        for tensor, shards, writes in watched:
            if _writes_to(shards) != writes:
                tensor._mark_written(0)

    first = tensors[0]
    results = tuple(
        make_tensor(data, mesh, 0, first._layout, first._memory_config) for data in outputs
    )
    if kind == _NONE:
        return None
    return results[0] if kind == _ONE else results


def _watchable(shards: Shards, is_rounded_again: bool) -> Shards:
    """The same memory, in tensors for which torch counts the function's writes and no others."""
    if isinstance(shards, tuple):
        return tuple(_watchable(shard[None], is_rounded_again)[0] for shard in shards)
    if not (is_rounded_again or shards.is_inference()):
        return shards
    with torch.inference_mode(False):
        alias = torch.empty(0, dtype=shards.dtype, device=shards.device)
        return alias.set_(
            shards.untyped_storage(), shards.storage_offset(), shards.shape, shards.stride()
        )


def _writes_to(shards: Shards) -> int:
    return sum(map(_writes_to, shards)) if isinstance(shards, tuple) else shards._version


def _apply(
    fn: Callable[..., _Returned],
    mesh: MeshDevice,
    lent: list[Shards],
    inputs: list[Shards],
    blocks: list[DataType | None],
    batched: bool,
) -> tuple[str, list[Shards]]:
    """The kind of thing that `fn` returns, and the shards of each tensor in it."""
    with torch.no_grad() if torch.is_grad_enabled() else nullcontext():
        if batched and not any(isinstance(each, tuple) for each in lent):
            returned, outputs = _call_once(fn, mesh, lent)
        else:
            returned, outputs = _call_on_each(fn, mesh, lent, batched)
    for shards, block in zip(inputs, blocks, strict=True):
        if block is not None:
            quantize(shards, block, shards)
    return _kind_of(returned), outputs


def _call_once(
    fn: Callable[..., _Returned], mesh: MeshDevice, stacks: list[Any]
) -> tuple[_Returned, list[Shards]]:
    # Aliases, so that an in-place change of shape does not reach the mesh tensors.
    returned = fn(*[stack.detach() for stack in stacks])
    outputs = _tensors_in(returned, len(mesh._local))
    return returned, [_dense_copy(output, mesh._place_of(0)) for output in outputs]


def _call_on_each(
    fn: Callable[..., _Returned], mesh: MeshDevice, inputs: list[Shards], batched: bool
) -> tuple[_Returned, list[Shards]]:
    kinds, rows = [], []
    for device, shards in enumerate(zip(*inputs, strict=True)):
        returned = fn(*[shard[None] if batched else shard.detach() for shard in shards])
        outputs = _tensors_in(returned, 1 if batched else None)
        kinds.append(_kind_of(returned))
        if kinds[-1] != kinds[0]:
            raise ArgumentError(
                f"{_OP}: fn returned {kinds[0]} on device 0 but {kinds[-1]} on device {device}; "
                "it must return the same on all"
            )
        # Copied at once, as the next call may reuse a buffer.
        rows.append([(output[0] if batched else output).clone() for output in outputs])
    return returned, [store(_OP, mesh, column) for column in zip(*rows, strict=True)]


def _dense_copy(tensor: torch.Tensor, place: torch.device) -> torch.Tensor:
    return tensor.to(place, copy=True, memory_format=torch.contiguous_format)


def _kind_of(returned: _Returned) -> str:
    if returned is None:
        return _NONE
    return _ONE if isinstance(returned, torch.Tensor) else f"a tuple of {len(returned)}"


def _tensors_in(returned: object, devices: int | None) -> Sequence[torch.Tensor]:
    """The tensors that `fn` returned. They must have a leading axis of `devices`, if given."""
    if returned is None:
        return ()
    outputs = returned if isinstance(returned, tuple | list) else (returned,)
    for output in outputs:
        if not isinstance(output, torch.Tensor):
            raise ArgumentTypeError(
                f"{_OP}: fn returned a {type(output).__name__}; "
                "return a torch tensor, a tuple of them or None"
            )
        if output.layout != torch.strided:
            raise ArgumentError(f"{_OP}: fn returned a {output.layout} tensor; return a dense one")
        if devices is not None and output.shape[:1] != (devices,):
            raise ArgumentError(
                f"{_OP}: fn returned shape {list(output.shape)}; "
                f"when batched, it must keep the leading device axis of size {devices}"
            )
    return outputs
