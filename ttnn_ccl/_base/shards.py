"""How a process holds the shards of a tensor."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

import torch

# Equal shards in one memory are a stack: one tensor with a leading device axis, so that one torch
# call serves them all. Any others are a tuple. Each shard is dense and has memory of its own.
Shards: TypeAlias = torch.Tensor | tuple[torch.Tensor, ...]


class OwnShard(tuple[torch.Tensor, ...]):
    """A process's one shard of a tensor whose shards are unequal, and the shapes of them all.

    So on a mesh of processes too, a stack of one means that every device has that shape.
    """

    shapes: list[torch.Size]

    def __new__(cls, shard: torch.Tensor, shapes: Sequence[Sequence[int]]) -> OwnShard:
        own = super().__new__(cls, (shard,))
        own.shapes = [torch.Size(shape) for shape in shapes]
        return own


def shapes_of(data: Shards, devices: int) -> list[torch.Size]:
    """The shape of each shard, where a stack stands for `devices` of them."""
    if isinstance(data, OwnShard):
        return data.shapes
    if isinstance(data, tuple):
        return [shard.shape for shard in data]
    return [data.shape[1:]] * devices


def with_shapes(data: Shards, shapes: Sequence[Sequence[int]]) -> Shards:
    """This process's `data`, in the form that suits a tensor whose shards have `shapes`."""
    if len(data) == len(shapes):
        return data
    if len(set(map(tuple, shapes))) > 1:
        return OwnShard(data[0], shapes)
    return data[0][None] if isinstance(data, tuple) else data


def mapped(function: Callable[[torch.Tensor], torch.Tensor], data: Shards) -> Shards:
    """`function`, which keeps the shape, of a stack or of each shard."""
    if isinstance(data, OwnShard):
        return OwnShard(function(data[0]), data.shapes)
    return tuple(map(function, data)) if isinstance(data, tuple) else function(data)
