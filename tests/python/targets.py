"""The ways to run a program, and moving lists of shards to and from a mesh."""

import math
import os
from dataclasses import dataclass

import pytest
from hypothesis import Phase, settings

import ttnn_ccl as ttnn
from ttnn_ccl._mesh.backends import why_cuda_is_unusable

needs_gpu = pytest.mark.skipif(bool(why_cuda_is_unusable()), reason=why_cuda_is_unusable())

TOPOLOGIES = [ttnn.Topology.Direct, ttnn.Topology.Ring, ttnn.Topology.Linear]


@dataclass(frozen=True)
class Target:
    backend: str
    execution: str  # "streams" is concurrent, with a launch and a stream for each device.

    @property
    def on_gpu(self):
        return self.backend != "cpu"

    def open(self, shape, **options):
        options.setdefault("timeout", 10)
        if self.execution == "streams":
            return ttnn.create_mesh_device(shape, backend=["cuda:0"] * math.prod(shape), **options)
        return ttnn.create_mesh_device(
            shape, backend=self.backend, execution=self.execution, **options
        )

    def __str__(self):
        return f"{self.backend}-{self.execution}"


TARGETS = [
    Target("cpu", "tiled"),
    Target("cpu", "concurrent"),
    Target("cuda", "tiled"),
    Target("cuda", "concurrent"),
    Target("cuda", "streams"),
]


def examples_for(backend, on_cpu, on_gpu):
    """For a property whose every example compiles kernels on a GPU. Shrinking would take hours."""
    if backend == "cpu":
        return settings(max_examples=on_cpu)
    return settings(max_examples=on_gpu, phases=[Phase.generate])


def calls_in_a_loop(default):
    """A soak asks for more, and a sanitizer for fewer."""
    return int(os.environ.get("TTNN_CCL_TEST_CALLS", default))


def distribute(shards, mesh):
    return ttnn.from_callback(shards.__getitem__, device=mesh)


def shards_of(tensor):
    return [ttnn.to_torch(shard) for shard in ttnn.get_device_tensors(tensor)]
