"""Finds out which inputs the function given to `map_shards` has written, or kept a view of.

torch counts the writes that it makes. It misses those through NumPy, `.data`, a raw pointer or a
custom kernel, and those through a view that the function keeps for later. A missed write would
leave shards that differ counted as replicas, so the bytes of replicas are compared too.
"""

import weakref
from collections.abc import Sequence
from functools import partial

import torch
import xxhash

from ttnn_ccl._base.shapes import MeshShape
from ttnn_ccl._base.shards import Shards, mapped
from ttnn_ccl._mesh.device import MeshDevice
from ttnn_ccl._mesh.recording import assign, capture_of, captures
from ttnn_ccl._mesh.replication import REWRITTEN, UNDECIDED, VARYING, Origin, at_most, axes_at_least


class WriteTracker:
    """Tracks one call's inputs. A trace opens and closes it again at each run of the function."""

    def __init__(self, mesh: MeshDevice, origins: Sequence[Origin]) -> None:
        self._mesh, self._origins = mesh, origins
        # Positions among the inputs.
        self.written: set[int] = set()
        self.kept: set[int] = set()
        # No write changes how a varying tensor counts, so only the others are worth watching.
        self._watches = {at: _Watch(each) for at, each in enumerate(origins) if not each.varies()}
        self._use_counts: list[int] = []

    def open(self, inputs: Sequence[Shards]) -> list[Shards]:
        """Aliases of `inputs`, so that an in-place change of shape does not reach the tensors."""
        self.written.clear()
        self.kept.clear()
        self._use_counts = list(map(_use_count, inputs))
        watches, detach = self._watches, torch.Tensor.detach
        return [
            watches[at].open(data) if at in watches else mapped(detach, data)
            for at, data in enumerate(inputs)
        ]

    def close(self, inputs: Sequence[Shards], has_failed: bool) -> None:
        """The caller must have dropped the aliases. After a failure, its traceback holds them."""
        for at, watch in self._watches.items():
            if watch.close():
                self.written.add(at)
        for at, data in () if has_failed else enumerate(inputs):
            watched = self._watches.get(at)
            if _use_count(data) > self._use_counts[at] if watched is None else watched.is_kept():
                self.kept.add(at)

    def update_origins(self, op: str, made: Origin) -> None:
        """Records what became of the inputs. `made` is the origin of the function's results."""
        mesh, shape = self._mesh, self._mesh._shape
        for at, origin in enumerate(self._origins):
            if captures or self.kept or at in self._watches:
                assign(op, mesh, shape, origin, [origin, made], partial(self._rule, at, shape))
            else:
                origin.write(VARYING, shape)

    def _rule(self, at: int, shape: MeshShape, before: int, made: int) -> int | None:
        if at in self.kept:
            for storage in self._origins[at].storages():
                storage.is_exposed = True
        watch = self._watches.get(at)
        # A graph's flags hold nothing until it is replayed.
        flags = [] if watch is None or (captures and capture_of(self._mesh)) else watch.flags
        if at in self.written or any(flags):
            undecided = axes_at_least(UNDECIDED, made) & ~made
            return made & ~((UNDECIDED - REWRITTEN) * undecided)
        if watch is None or not watch.compares:  # It may have been written all the same.
            return at_most(UNDECIDED, before, shape)
        return None


class _Watch:
    def __init__(self, origin: Origin) -> None:
        # A graph of the caller's own is replayed unseen, so a comparison in it would tell nothing.
        self.compares = origin.has_replicas() and not _is_capturing()
        self.flags: list[torch.Tensor] = []  # In a trace's graph: whether each buffer has changed.
        self._aliases: list[torch.Tensor] = []
        self._storages: list[weakref.ref[torch.UntypedStorage]] = []
        self._versions: list[int] = []
        self._before: list[tuple[torch.Tensor, bytes | torch.Tensor]] = []

    @torch.inference_mode(False)  # That mode counts no writes.
    def open(self, data: Shards) -> Shards:
        buffers = data if isinstance(data, tuple) else (data,)
        # Each has a storage object of its own, which lives as long as any view of the alias does.
        storages = [buffer.untyped_storage()[:] for buffer in buffers]
        self._storages = list(map(weakref.ref, storages))
        self._aliases = [
            buffer.new_empty(0).set_(
                storage, buffer.storage_offset(), buffer.shape, buffer.stride()
            )
            for buffer, storage in zip(buffers, storages, strict=True)
        ]
        self._versions = [alias._version for alias in self._aliases]
        if self.compares:
            self._before = [(raw, _fingerprint(raw)) for raw in map(_bytes_of, buffers)]
        return tuple(self._aliases) if isinstance(data, tuple) else self._aliases[0]

    def close(self) -> bool:
        """Whether the memory was written, as far as can be told without a graph's replay."""
        versions = [alias._version for alias in self._aliases]
        compared, self._before, self._aliases = self._before, [], []
        if versions != self._versions:
            return True
        changes = [
            (raw != before).any()
            if isinstance(before, torch.Tensor)
            else _fingerprint(raw) != before
            for raw, before in compared
        ]
        if compared and compared[0][0].is_cuda and _is_capturing():
            self.flags = list(map(torch.as_tensor, changes))
            return False
        return any(changes)

    def is_kept(self) -> bool:
        return any(storage() is not None for storage in self._storages)


def _is_capturing() -> bool:
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()


def _use_count(data: Shards) -> int:
    """Counts the views of its memory, other threads' too, at a tenth of a `_Watch`'s cost."""
    if isinstance(data, tuple):
        return sum(map(_use_count, data))
    return torch._C._storage_Use_Count(data.untyped_storage()._cdata)


def _bytes_of(buffer: torch.Tensor) -> torch.Tensor:
    """The bytes of a shard, or of a stack with the gaps between its shards."""
    count = buffer.numel()
    if count and not buffer.is_contiguous():
        count = (len(buffer) - 1) * buffer.stride(0) + count // len(buffer)
    return buffer.as_strided([count], [1]).view(torch.uint8)


def _fingerprint(raw: torch.Tensor) -> bytes | torch.Tensor:
    return raw.clone() if raw.is_cuda else xxhash.xxh3_128_digest(raw.numpy().data)
