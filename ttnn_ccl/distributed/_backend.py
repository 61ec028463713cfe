"""Registers the backend, and makes its groups. torch's private names for that are all here."""

import os
from datetime import timedelta
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import PrefixStore, Store

from ttnn_ccl._base import _core
from ttnn_ccl._base.errors import ArgumentError
from ttnn_ccl.distributed._group import Group
from ttnn_ccl.distributed._network import exchange, over_network
from ttnn_ccl.distributed._pinning import pin
from ttnn_ccl.distributed._rendezvous import share_memory

NAME = "ttnn_ccl"
_KINDS = dist.ProcessGroup.BackendType
_is_pinned = False


def _read_environment() -> None:
    global _is_pinned
    if (transport := os.environ.get("TTNN_CCL_TRANSPORT") or "auto") not in ("auto", "torch"):
        raise ArgumentError(f"TTNN_CCL_TRANSPORT is {transport!r}; use 'auto' or 'torch'")
    if (to := os.environ.get("TTNN_CCL_PIN")) and not _is_pinned:
        pin(to)
        _is_pinned = True


def _nccl(store: Store, rank: int, size: int, timeout: timedelta) -> Any:
    """It connects on first use."""
    options = dist.ProcessGroupNCCL.Options()
    options._timeout = timeout
    return dist.ProcessGroupNCCL(PrefixStore("nccl", store), rank, size, options)


def _has_own_gpu() -> bool:
    """NCCL refuses ranks that share one."""
    neighbours = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return dist.is_nccl_available() and torch.cuda.device_count() >= neighbours


def _create(store: Store, rank: int, size: int, timeout: timedelta) -> dist.ProcessGroup:
    _read_environment()
    if size > _core.MAX_DEVICES:
        raise ArgumentError(
            f"{NAME}: a group of {size} ranks is too large; use at most {_core.MAX_DEVICES}"
        )
    gloo = dist.ProcessGroupGloo(PrefixStore("gloo", store), rank, size, timeout)
    by_device = {"cpu": gloo, "cuda": gloo}
    network = over_network(rank, size, by_device)
    all_gather = partial(exchange, network, "joining a group")
    shared = share_memory(rank, size, timeout, all_gather)
    if shared is None and all(all_gather(_has_own_gpu())):
        by_device["cuda"] = _nccl(store, rank, size, timeout)

    group = Group(rank, size, shared or network, shared is not None, store)
    # Without a real backend underneath, a group has no name.
    group._set_default_backend(_KINDS.GLOO)
    for device, backend in by_device.items():
        group._register_backend(
            torch.device(device), _KINDS.GLOO if backend is gloo else _KINDS.NCCL, backend
        )
    return group


def resolve(op: str, group: dist.ProcessGroup | str | None) -> dist.ProcessGroup:
    """The group that is meant by itself, by its name, or by None for the default one."""
    if not dist.is_initialized():
        raise ArgumentError(f"{op}: there is no process group; call init_process_group first")
    if group and isinstance(group, str):
        group = dist.distributed_c10d._resolve_process_group(group)  # type: ignore[attr-defined, arg-type]
    found = group or dist.group.WORLD
    if not isinstance(found, dist.ProcessGroup):
        raise ArgumentError(f"{op}: group is {group!r}; use one that this rank belongs to")
    return found


def transport_of(group: dist.ProcessGroup | None = None, device: torch.device | str = "cpu") -> str:
    """What carries the group's collectives on `device`: "shm", "cuda_ipc", "gloo" or "nccl"."""
    group = resolve("transport_of", group)
    device = torch.device(device)
    if isinstance(group, Group) and group.shares_memory:
        return "cuda_ipc" if device.type == "cuda" else "shm"
    return str(group._get_backend(device).name())


dist.Backend.register_backend(NAME, _create, devices=["cpu", "cuda"])
