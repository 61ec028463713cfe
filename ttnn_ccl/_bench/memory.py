"""The memory of the host or of a GPU: its size, its peak use, and its speed."""

import os
import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch

from ttnn_ccl import MeshDevice, OutOfMemoryError, _core, empty
from ttnn_ccl._bench.cases.base import Case
from ttnn_ccl._bench.tensors import place_of, shards_of
from ttnn_ccl._bench.text import format_bytes
from ttnn_ccl._bench.timing import Call, median_seconds

BEYOND_CACHE_BYTES = {"cpu": 512 << 20, "cuda": 1 << 30}


def _capacity(place: torch.device) -> int:
    if place.type == "cuda":
        return int(torch.cuda.get_device_properties(place).total_memory)
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE")


def check_fits(case: Case, needed: int, place: torch.device) -> None:
    if needed > _capacity(place):
        raise OutOfMemoryError(
            f"bench: {case} on {case.devices} devices needs about {format_bytes(needed)} of "
            f"memory, and there is {format_bytes(_capacity(place))}; lower {case.size_options}"
        )


def _peak_resident_bytes() -> int:
    (kib,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kib) << 10


def peak_bytes(call: Call, place: torch.device) -> int | None:
    """The most memory that `call` adds at any moment, or None if the system will not say."""
    if place.type == "cuda":
        # Requested bytes, unlike allocated ones, leave out the allocator's rounding.
        torch.cuda.reset_peak_memory_stats(place)
        before = torch.cuda.memory_stats(place).get("requested_bytes.all.current", 0)
        call()
        peak = torch.cuda.memory_stats(place).get("requested_bytes.all.peak")
        return int(peak - before) if peak else None  # Only the native allocator counts them.

    _core.release_cached_memory()  # Or the call would use pages that are resident already.
    try:
        Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    except OSError:
        return None
    resident = _peak_resident_bytes()
    call()
    return _peak_resident_bytes() - resident


@dataclass(frozen=True)
class Floors:
    """The rates at which the memory copies and fills, which bound every collective."""

    buffer_bytes: int
    copy_gbps: float  # Counts the bytes read and the bytes written.
    fill_gbps: float


def measure_floors(mesh: MeshDevice) -> Floors:
    place, device = place_of(mesh), mesh.create_submesh((1, 1))
    size = min(BEYOND_CACHE_BYTES[place.type], _capacity(place) // 8)
    source, target = shards_of([empty([size // 4], torch.float32, device=device) for _ in range(2)])
    torch.arange(size // 4, out=source.view(torch.int32))  # Zeros can move faster than data.
    calls = {"copy": partial(target.copy_, source), "fill": partial(target.fill_, 1.2345)}
    seconds = median_seconds(calls, place)
    return Floors(size, 2 * size / seconds["copy"] / 1e9, size / seconds["fill"] / 1e9)
