"""Keeping each rank of a host on cores of its own."""

import os
from contextlib import suppress
from pathlib import Path

from ttnn_ccl._base.errors import ArgumentError

_SYSTEM = Path("/sys/devices/system")


def _cpus_in(path: Path) -> set[int]:
    """Reads a list such as `0-3,8`."""
    spans = [part.split("-") for part in path.read_text().strip().split(",") if part]
    return {cpu for span in spans for cpu in range(int(span[0]), int(span[-1]) + 1)}


def _units(pattern: str, allowed: set[int]) -> list[set[int]]:
    """The distinct sets of allowed CPUs that the files list."""
    found = {frozenset(_cpus_in(path) & allowed) for path in _SYSTEM.glob(pattern)}
    return sorted((set(unit) for unit in found if unit), key=min)


def _share(units: list[set[int]], rank: int, ranks: int) -> set[int]:
    """A run of the units. With more ranks than units, neighbouring ranks have the same one."""
    first = rank * len(units) // ranks
    return set().union(*units[first : max((rank + 1) * len(units) // ranks, first + 1)])


def pin(to: str = "cores", *, rank: int | None = None, ranks: int | None = None) -> set[int]:
    """Confines this process to its share of the CPUs that it may use, and returns that share.

    Args:
        to: "cores" shares out physical cores, and "numa" whole NUMA nodes.
        rank: This process's number among the `ranks` of its host. By default, torchrun's.
    """
    if to not in ("cores", "numa"):
        raise ArgumentError(f"pin: to is {to!r}; use 'cores' or 'numa'")
    try:
        rank = int(os.environ["LOCAL_RANK"]) if rank is None else rank
        ranks = int(os.environ["LOCAL_WORLD_SIZE"]) if ranks is None else ranks
    except KeyError as name:
        raise ArgumentError(
            f"pin: {name} is not set; use torchrun, or give rank and ranks"
        ) from None
    if not 0 <= rank < ranks:
        raise ArgumentError(f"pin: rank {rank} is out of range; use 0 to {ranks - 1}")

    allowed = os.sched_getaffinity(0)
    nodes = _units("node/node*/cpulist", allowed) or [allowed]
    cores = _units("cpu/cpu*/topology/thread_siblings_list", allowed) or [
        {cpu} for cpu in sorted(allowed)
    ]
    cores.sort(key=lambda core: [core.isdisjoint(node) for node in nodes])
    share = _share(nodes if to == "numa" else cores, rank, ranks)
    for thread in Path("/proc/self/task").iterdir():  # The call affects only the thread it names.
        with suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread.name), share)
    return share
