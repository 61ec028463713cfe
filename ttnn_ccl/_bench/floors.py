"""The rates at which the memory copies and fills, which bound every collective."""

from dataclasses import dataclass
from functools import partial

import torch

from ttnn_ccl._bench.hardware import Hardware, memory_bytes
from ttnn_ccl._bench.timing import Call, median_seconds
from ttnn_ccl._mesh.storage import allocate


@dataclass(frozen=True)
class Floors:
    buffer_bytes: int
    copy_gbps: float  # Counts the bytes read and the bytes written.
    fill_gbps: float


def measure_floors(hardware: Hardware) -> Floors:
    size = min(hardware.beyond_cache_bytes, memory_bytes(hardware.place) // 8)
    device = hardware.mesh.create_submesh((1, 1))
    source, target = (allocate(device, [[size // 4]], torch.float32)[0] for _ in range(2))
    torch.arange(size // 4, out=source.view(torch.int32))  # Zeros can move faster than data.
    calls: dict[str, Call] = {
        "copy": partial(target.copy_, source),
        "fill": partial(target.fill_, 1.2345),
    }
    seconds = median_seconds(calls, hardware.synchronize)
    return Floors(size, 2 * size / seconds["copy"] / 1e9, size / seconds["fill"] / 1e9)
