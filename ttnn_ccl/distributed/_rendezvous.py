"""Sharing memory among a group's ranks, which is also how it finds out that it is on one host.

Rank 0 makes the memory, and hands its descriptor to each rank that reaches its Unix socket. The
socket is abstract, so it leaves no file either. Each end asks the kernel who the other is.
"""

import os
import secrets
import socket
import struct
from collections.abc import Callable
from contextlib import ExitStack, suppress
from datetime import timedelta
from typing import Any, TypeAlias, TypeVar

import torch

from ttnn_ccl._base import _core
from ttnn_ccl._base.errors import Error

# Gives every rank the value of each, by rank.
AllGather: TypeAlias = Callable[[Any], list[Any]]
_Mapped = TypeVar("_Mapped")

_PATIENCE_SECONDS = 30


def _is_own_user(connection: socket.socket) -> bool:
    layout = "3i"  # struct ucred: the process, the user and the group.
    credentials = connection.getsockopt(
        socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize(layout)
    )
    user: int = struct.unpack(layout, credentials)[1]
    return user == os.geteuid()


def _hand_out(listener: socket.socket, size: int, length: int) -> int:
    descriptor = _core.create_segment(length)
    try:
        served = 1
        while served < size:
            with listener.accept()[0] as connection:
                if _is_own_user(connection):
                    socket.send_fds(connection, [b"\0"], [descriptor])
                    served += 1
    except BaseException:
        os.close(descriptor)
        raise
    return descriptor


def _receive(connection: socket.socket) -> int:
    descriptors = socket.recv_fds(connection, 1, 1)[1]
    if not descriptors:
        raise ConnectionError("rank 0 sent no memory")
    return descriptors[0]


def _gpu_id(gpu: int) -> str:
    """Processes may know one GPU by different ordinals."""
    return str(torch.cuda.get_device_properties(gpu).uuid)


def share_memory(
    rank: int, size: int, length: int, attach: Callable[[int], _Mapped], all_gather: AllGather
) -> _Mapped | None:
    """What `attach` makes of a descriptor of `length` zeros: on every rank, or on none."""
    with ExitStack() as stack:
        own = stack.enter_context(socket.socket(socket.AF_UNIX))
        own.settimeout(_PATIENCE_SECONDS)
        address = f"\0ttnn_ccl-{secrets.token_hex(16)}"
        if rank == 0:
            own.bind(address)
            own.listen(socket.SOMAXCONN)
        address = all_gather(address)[0]
        if not all(all_gather(rank == 0 or (own.connect_ex(address) == 0 and _is_own_user(own)))):
            return None

        mapped = None
        with suppress(OSError, Error):
            mapped = attach(_hand_out(own, size, length) if rank == 0 else _receive(own))
    return mapped if all(all_gather(mapped is not None)) else None


def over_shared_memory(
    rank: int, size: int, timeout: timedelta, all_gather: AllGather
) -> _core.ProcessGroup | None:
    """A transport on every rank, or on none."""
    own = os.environ.get("TTNN_CCL_TRANSPORT"), sorted(os.sched_getaffinity(0))
    transports, cpus = zip(*all_gather(own), strict=True)
    if "torch" in transports:
        return None
    timeout_ms, cores = max(round(timeout.total_seconds() * 1000), 1), len(set().union(*cpus))

    def attach(descriptor: int) -> _core.ProcessGroup:
        join = _core.ProcessGroup.over_shared_memory
        return join(descriptor, rank, size, timeout_ms, cores, _gpu_id)

    return share_memory(rank, size, _core.segment_bytes(size), attach, all_gather)
