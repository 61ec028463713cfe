"""Along which mesh axes a reducer counts an update once."""

import operator
from collections.abc import Sequence

import torch

from ttnn_ccl._base.errors import ArgumentError, ArgumentTypeError
from ttnn_ccl._base.shards import Shards
from ttnn_ccl._mesh.device import MeshDevice
from ttnn_ccl._mesh.graph_faults import Fault
from ttnn_ccl._mesh.replication import (
    BOTH_AXES,
    REPLICATED,
    REWRITTEN,
    UNDECIDED,
    axes_at_least,
    long_axes,
    replica_keys,
)

_OP = "update"
# Replicas may differ in their last bits: torch's vector and scalar loops round differently.
_ROUNDING_ULPS, _LEAST_ROUNDING = 4, 1e-4


def _listed(axes: int) -> list[int]:
    return [axis for axis in (0, 1) if axes >> axis & 1]


def stated_axes(mesh: MeshDevice, replicated: bool | Sequence[int]) -> int:
    """The keyword `replicated` as a bit mask."""
    if isinstance(replicated, bool):
        return mesh._all_axes if replicated else 0
    try:
        axes = set(map(operator.index, replicated))
    except TypeError:
        raise ArgumentTypeError(
            f"{_OP}: replicated is {replicated!r}; use True, False or a list of mesh axes"
        ) from None
    if not axes <= set(range(len(mesh.shape))):
        raise ArgumentError(
            f"{_OP}: replicated is {list(replicated)}; a {mesh.shape} mesh has the axes "
            f"{_listed(mesh._all_axes)}"
        )
    return sum(1 << axis for axis in axes)


def inferred_axes(
    mesh: MeshDevice, replication: int, operands: Sequence[Shards], is_in_graph: bool
) -> int:
    """The axes along which `operands`, which have this `replication`, count once."""
    known = replication & mesh._all_axes
    if replication == REPLICATED * (replication & BOTH_AXES) and not is_in_graph:
        return known
    doubtful = axes_at_least(REWRITTEN, replication) & long_axes(mesh.shape) & ~known
    if doubtful and not is_in_graph and not doubtful & axes_at_least(UNDECIDED, replication):
        shards = [mesh._everyones(_OP, tuple(data)) for data in operands]
        for axis in _listed(doubtful):
            if any(_differ(each, mesh, 1 << axis).item() for each in shards):
                doubtful &= ~(1 << axis)
    if doubtful:
        raise _undecided(mesh, known & long_axes(mesh.shape), doubtful)
    if is_in_graph and known & long_axes(mesh.shape) and not mesh.is_distributed:
        for data in operands:
            mesh._graph_faults.record(Fault.DIVERGED_REPLICAS, _differ(tuple(data), mesh, known))
    return known


def _undecided(mesh: MeshDevice, known: int, doubtful: int) -> ArgumentError:
    once = True if known | doubtful == long_axes(mesh.shape) else _listed(known | doubtful)
    return ArgumentError(
        f"{_OP}: the shards may or may not be replicas along the mesh axes {_listed(doubtful)}, as "
        f"after a map_shards of replicated inputs; give replicated={once} to count them once, or "
        f"replicated={_listed(known) or False} to count each"
    )


def _differ(shards: Sequence[torch.Tensor], mesh: MeshDevice, axes: int) -> torch.Tensor:
    """Whether any two shards along `axes` differ by more than rounding, with no GPU sync."""
    place = shards[0].device
    differ = torch.zeros((), dtype=torch.bool, device=place)
    firsts: dict[object, torch.Tensor] = {}
    for key, shard in zip(replica_keys(mesh.shape, axes), shards, strict=True):
        first = firsts.setdefault(key, shard)
        if shard.shape != first.shape:
            return ~torch.zeros_like(differ)
        if shard is not first and shard.numel():
            differ |= _exceeds_rounding(first.to(place), shard.to(place))
    return differ


def _exceeds_rounding(first: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
    if not first.is_floating_point():
        return (first != other).any()
    rounding = max(_ROUNDING_ULPS * torch.finfo(first.dtype).eps, _LEAST_ROUNDING)
    first, other = first.float(), other.float()
    allowed = first.nan_to_num(0, 0, 0).abs().amax() * rounding
    # The difference of equal infinities is NaN, which exceeds nothing.
    return (((first - other).abs() > allowed) | (first.isnan() != other.isnan())).any()
