"""Copying shards into memory of their own."""

from collections.abc import Sequence

import torch

from ttnn_ccl import _core
from ttnn_ccl._errors import ArgumentError
from ttnn_ccl._mesh import MeshDevice
from ttnn_ccl._shapes import MeshShape
from ttnn_ccl._tensor import Shards

_CPU = (torch.device("cpu"),)


def allocate(
    mesh: MeshDevice | None, shapes: Sequence[Sequence[int]], dtype: torch.dtype
) -> Shards:
    """Uninitialised shards on the mesh or on the host, as a stack if they can be one."""
    core: _core.Mesh = (mesh or MeshDevice(MeshShape(len(shapes)), _CPU))._core
    return core.empty(shapes, torch.empty(0, dtype=dtype, device="cpu"))


def store(
    op: str,
    mesh: MeshDevice | None,
    shards: Sequence[torch.Tensor],
    dtype: torch.dtype | None = None,
) -> Shards:
    """Copies of `shards`, one for each device, converted to `dtype`."""
    for device, shard in enumerate(shards):
        if shard.layout != torch.strided or shard.is_meta or shard.is_quantized:
            raise ArgumentError(f"{op}: a tensor is sparse, quantised or meta; give a dense one")
        if dtype is None and shard.dtype != shards[0].dtype:
            raise ArgumentError(
                f"{op}: shard {device} has dtype {shard.dtype} but shard 0 has {shards[0].dtype}; "
                "all must have one dtype"
            )
    data = allocate(mesh, [shard.shape for shard in shards], dtype or shards[0].dtype)
    for target, shard in zip(data, shards, strict=True):
        target.copy_(shard.detach())
    return data
