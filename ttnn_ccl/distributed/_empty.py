"""Tensors in memory that a host's ranks share. See cpp/runtime/shm/zero_copy.hpp."""

import secrets
from collections.abc import Sequence
from functools import partial

import torch
import torch.distributed as dist

from ttnn_ccl._base import _core
from ttnn_ccl._base.errors import ArgumentError, Error
from ttnn_ccl.distributed._backend import DistCommunicationError, our_backend
from ttnn_ccl.distributed._network import exchange
from ttnn_ccl.distributed._rendezvous import share_memory


def empty(
    *size: int | Sequence[int],
    dtype: torch.dtype = torch.float32,
    device: torch.device | str = "cpu",
    group: dist.ProcessGroup | None = None,
) -> torch.Tensor:
    """`torch.empty`, in memory where collectives need no copies. All ranks call it together."""
    backend = our_backend("empty", group, torch.device(device))
    rank, ranks = backend.rank(), backend.size()
    try:
        like, place = _described(size, dtype), torch.device(device)
        is_shared = backend.shares_memory and place.type == "cpu"
        length = _core.shared_buffer_bytes(like.nbytes, ranks) if is_shared else 0
    except Exception:
        backend.core.skip_call()
        raise

    all_gather = partial(exchange, backend.core, "empty")
    own = f"empty({list(like.shape)}, {like.dtype}, {place.type})"
    calls, ids = zip(*all_gather((own, secrets.randbits(63))), strict=True)
    for peer, call in enumerate(calls):
        if call != calls[0]:
            raise DistCommunicationError(
                f"the ranks disagree: rank 0 called {calls[0]}, but rank {peer} called {call}"
            )
    if not is_shared:
        return torch.empty_like(like, device=place)

    def attach(descriptor: int) -> torch.Tensor:
        return _core.map_shared_buffer(descriptor, ids[0], like.nbytes, rank, ranks)

    memory = share_memory(rank, ranks, length, attach, all_gather)
    if memory is None:
        raise Error(f"empty: a rank could not map {length} bytes of shared memory")
    tensor = memory.new_empty(0, dtype=like.dtype)
    return tensor.set_(memory.untyped_storage(), 0, like.shape, like.stride())


def _described(size: Sequence[int | Sequence[int]], dtype: torch.dtype) -> torch.Tensor:
    """A tensor without memory, for which torch has checked the arguments."""
    try:
        return torch.empty(*size, dtype=dtype, device="meta")  # type: ignore[arg-type]
    except RuntimeError as error:
        raise ArgumentError(f"empty: {error}") from None
