"""What measuring needs from a backend: memory, its statistics, and graphs."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import torch

from ttnn_ccl import MeshDevice, OutOfMemoryError, _core
from ttnn_ccl._bench.timing import Call
from ttnn_ccl._cli.info import describe_machine
from ttnn_ccl._cli.text import plural
from ttnn_ccl._mesh.storage import allocate


def memory_bytes(place: torch.device) -> int:
    if place.type == "cuda":
        return int(torch.cuda.get_device_properties(place).total_memory)
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE")


def cpu_label() -> str:
    machine = describe_machine()
    return f"the CPU ({machine['cpu']}, {plural(machine['threads'], 'thread')}, {machine['isa']})"


class Hardware:
    """The one memory that a mesh lives in."""

    beyond_cache_bytes: int

    def __init__(self, mesh: MeshDevice) -> None:
        self.mesh = mesh
        self.place = mesh._place_of(0)

    def empty_stack(self, shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
        """From the ops' own allocator, so that huge pages and the like favour no one."""
        stack = allocate(self.mesh, [shape] * self.mesh.get_num_devices(), dtype)
        assert isinstance(stack, torch.Tensor)
        return stack

    def label(self) -> str:
        raise NotImplementedError

    def synchronize(self) -> None:
        raise NotImplementedError

    def peak_bytes(self, call: Call) -> int | None:
        """The most memory that `call` adds at any moment, or None if the system will not say."""
        raise NotImplementedError


class Cpu(Hardware):
    beyond_cache_bytes = 512 << 20

    def label(self) -> str:
        return f"{plural(self.mesh.get_num_devices(), 'device')} on {cpu_label()}"

    def synchronize(self) -> None:
        """A call on the CPU has finished when it returns."""

    def peak_bytes(self, call: Call) -> int | None:
        _core.release_cached_memory()  # Or the call would use pages that are resident already.
        try:
            Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
        except OSError:
            return None
        before = self._peak_resident_bytes()
        call()
        return self._peak_resident_bytes() - before

    @staticmethod
    def _peak_resident_bytes() -> int:
        (kib,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
        return int(kib) << 10


class Gpu(Hardware):
    beyond_cache_bytes = 1 << 30

    def label(self) -> str:
        devices = plural(self.mesh.get_num_devices(), "device")
        return f"{devices} on one GPU ({torch.cuda.get_device_name(self.place)})"

    def synchronize(self) -> None:
        torch.cuda.synchronize(self.place)

    def peak_bytes(self, call: Call) -> int | None:
        # Requested bytes, unlike allocated ones, leave out the allocator's rounding.
        torch.cuda.reset_peak_memory_stats(self.place)
        before = torch.cuda.memory_stats(self.place).get("requested_bytes.all.current", 0)
        call()
        peak = torch.cuda.memory_stats(self.place).get("requested_bytes.all.peak")
        return int(peak - before) if peak else None  # Only the native allocator counts them.

    def capture(self, call: Call, repeats: int) -> tuple[Call, object]:
        """A replay of `repeats` calls, and the last call's result, which each replay rewrites."""
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=torch.cuda.Stream(self.place)):
            for _ in range(repeats - 1):
                call()
            result = call()
        return graph.replay, result


@contextmanager
def hardware_of(mesh: MeshDevice) -> Iterator[Hardware]:
    if mesh.backend == "cpu":
        yield Cpu(mesh)
        return
    gpu = Gpu(mesh)
    try:
        with torch.cuda.device(gpu.place):
            yield gpu
    except torch.OutOfMemoryError as error:
        raise OutOfMemoryError(
            f"bench: {gpu.place} is out of memory; lower --max or --rows"
        ) from error
