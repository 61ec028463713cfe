"""Mesh tensors as torch tensors that share their memory, which the public API does not offer.

A *stack* is one torch tensor with a leading device axis.
"""

from collections.abc import Sequence

import torch

import ttnn_ccl
from ttnn_ccl import MeshDevice, Tensor


def place_of(mesh: MeshDevice) -> torch.device:
    return mesh._place_of(0)


def stack_of(tensor: Tensor) -> torch.Tensor:
    stack = tensor._live("bench")
    assert isinstance(stack, torch.Tensor)
    return stack


def shards_of(result: object) -> list[torch.Tensor]:
    """Every device's tensor, for each output of a call in turn."""
    if isinstance(result, Tensor):
        return list(result._shards("bench"))
    if isinstance(result, list | tuple):
        return [shard for item in result for shard in shards_of(item)]
    assert isinstance(result, torch.Tensor)
    return [result]


def to_mesh(shards: Sequence[torch.Tensor], mesh: MeshDevice) -> Tensor:
    return ttnn_ccl.from_callback(shards.__getitem__, device=mesh)


def empty_stack(shape: Sequence[int], dtype: torch.dtype, mesh: MeshDevice) -> torch.Tensor:
    """From the ops' own allocator, so that huge pages and the like favour no one."""
    return stack_of(ttnn_ccl.empty(shape, dtype, device=mesh))
