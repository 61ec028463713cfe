"""Copying shards into memory of their own."""

import functools
from collections.abc import Sequence
from typing import TypeVar

import torch

from ttnn_ccl._base.block_floats import STORAGE, quantize_shard
from ttnn_ccl._base.dtypes import DataType, DType, block_float, to_torch_dtype
from ttnn_ccl._base.errors import ArgumentError
from ttnn_ccl._base.shapes import MeshShape
from ttnn_ccl._base.shards import Shards
from ttnn_ccl._mesh.device import MeshDevice

_Item = TypeVar("_Item")


@functools.lru_cache(maxsize=16)
def host_mesh(shape: MeshShape) -> MeshDevice:
    """Stands in for the mesh of a tensor on the host."""
    return MeshDevice(shape, (torch.device("cpu"),))


def own_part(mesh: MeshDevice | None, items: Sequence[_Item]) -> Sequence[_Item]:
    """Of an item for each device, those for this process. Given just those, it returns them."""
    if mesh is None or len(items) == len(mesh._local):
        return items
    return items[mesh._local.start : mesh._local.stop]


def allocate(
    mesh: MeshDevice | None, shapes: Sequence[Sequence[int]], dtype: torch.dtype
) -> Shards:
    """Uninitialised shards on the mesh or on the host, as a stack if they can be one."""
    like = torch.empty(0, dtype=dtype, device="cpu")
    return (mesh or host_mesh(MeshShape(len(shapes))))._core.empty(shapes, like)


def check_dense(op: str, tensor: torch.Tensor) -> None:
    if tensor.layout != torch.strided or tensor.is_meta or tensor.is_quantized:
        raise ArgumentError(f"{op}: a tensor is sparse, quantised or meta; give a dense one")


def resolved(tensor: torch.Tensor) -> torch.Tensor:
    """torch may hold a negation back as a flag, and loses that in some copies to a GPU."""
    return tensor.detach().resolve_neg().resolve_conj()


def store(
    op: str,
    mesh: MeshDevice | None,
    shards: Sequence[torch.Tensor],
    dtype: DType | None = None,
) -> Shards:
    """Copies of `shards`, one for each device, converted to `dtype`.

    Given only this process's shards, it must run within the mesh's `_jointly`.
    """
    for device, shard in enumerate(shards):
        check_dense(op, shard)
        if dtype is None and shard.dtype != shards[0].dtype:
            raise ArgumentError(
                f"{op}: shard {device} has dtype {shard.dtype} but shard 0 has {shards[0].dtype}; "
                "all must have one dtype"
            )
    if block := block_float(dtype):
        return _store_blocks(op, mesh, shards, block)
    stored = shards[0].dtype if dtype is None else to_torch_dtype(op, dtype)
    data = allocate(mesh, [shard.shape for shard in shards], stored)
    if not isinstance(data, tuple) and len(data) > 1 and all(each is shards[0] for each in shards):
        data[1:] = data[0].copy_(resolved(shards[0]))  # One transfer serves every device.
        return data
    for target, shard in zip(data, own_part(mesh, shards), strict=True):
        target.copy_(resolved(shard))
    return data


def _store_blocks(
    op: str, mesh: MeshDevice | None, shards: Sequence[torch.Tensor], dtype: DataType
) -> Shards:
    if any(shard.is_complex() for shard in shards):
        raise ArgumentError(f"{op}: a tensor is complex; {dtype.value} takes real numbers")
    data = allocate(mesh, [shard.shape for shard in shards], STORAGE)
    rounded: dict[int, torch.Tensor] = {}  # So that replicas are rounded once.
    for target, shard in zip(data, own_part(mesh, shards), strict=True):
        if id(shard) in rounded:
            target.copy_(rounded[id(shard)])
        else:
            quantize_shard(resolved(shard), dtype, target)
            rounded[id(shard)] = target
    return data
