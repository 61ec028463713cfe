"""What a reducer must give, from docs/reducers.md: it sees updates, and knows of no accumulator."""

import itertools
import math
from dataclasses import dataclass

import reference
import torch
from targets import distribute

import ttnn_ccl as ttnn
from ttnn_ccl import ReduceType
from ttnn_ccl._mesh.replication import REPLICATED

OPS = {"sum": ReduceType.Sum, "max": ReduceType.Max, "min": ReduceType.Min}
FLOAT_ACCUMULATORS = [torch.float32, torch.float16, torch.bfloat16]
ACCUMULATORS = [*FLOAT_ACCUMULATORS, torch.int32, torch.int64]


def coordinates(mesh_shape):
    return list(itertools.product(*map(range, mesh_shape)))


@dataclass
class Spread:
    """A value on each device, which is the same along the mesh axes in `replicated`."""

    shards: list
    replicated: frozenset = frozenset()

    @classmethod
    def of(cls, mesh_shape, replicated, make):
        """`make(device)` is called for the first of each set of replicas."""
        coords, shards = coordinates(mesh_shape), []
        for device, coord in enumerate(coords):
            first = coords.index(tuple(0 if k in replicated else at for k, at in enumerate(coord)))
            shards.append(make(device) if first == device else shards[first])
        return cls(shards, frozenset(replicated))

    def on(self, mesh):
        # No mapper gives replicas of shards of just any lengths.
        tensor = distribute(self.shards, mesh)
        tensor._origin.write(REPLICATED * sum(1 << axis for axis in self.replicated), mesh.shape)
        return tensor


@dataclass
class Update:
    x: Spread
    index: Spread | None = None

    @property
    def replicated(self):
        return self.x.replicated & (self.index or self.x).replicated

    def apply(self, reducer, mesh):
        reducer.update(self.x.on(mesh), self.index and self.index.on(mesh))


def group_axes(mesh_shape, cluster_axis):
    """Those of more than one device."""
    return {k for k, size in enumerate(mesh_shape) if size > 1 and cluster_axis in (None, k)}


def _identity(op, dtype):
    if dtype.is_floating_point:
        return {"sum": 0.0, "max": -math.inf, "min": math.inf}[op]
    return {"sum": 0, "max": torch.iinfo(dtype).min, "min": torch.iinfo(dtype).max}[op]


def totals(mesh_shape, shape, dtype, op, updates, cluster_axis=None, init=None):
    """Each device's whole result, in float64 or int64."""
    wide = torch.float64 if dtype.is_floating_point else torch.int64
    coords, axes = coordinates(mesh_shape), group_axes(mesh_shape, cluster_axis)
    results = {}
    for group in reference.groups_of(mesh_shape, cluster_axis):
        total = torch.full(shape, _identity(op, dtype), dtype=wide)
        if init is not None:
            start = init.shards[group[0]] if isinstance(init, Spread) else init
            total = torch.as_tensor(start, dtype=wide).expand(shape).clone()
        for update, device in itertools.product(updates, group):
            if any(coords[device][axis] > 0 for axis in axes & update.replicated):
                continue
            x = update.x.shards[device].to(wide)
            if update.index is None:
                total = reference.reduce([total, x], OPS[op])
                continue
            rows = update.index.shards[device].flatten().tolist()
            for row, values in zip(rows, x.reshape(len(rows), *shape[1:]), strict=True):
                total[row] = reference.reduce([total[row], values], OPS[op])
        results |= dict.fromkeys(group, total)
    return [results[device] for device in range(len(coords))]


def slices(wholes, mesh_shape, cluster_axis, dim):
    return reference.per_group(reference.mesh_partition, wholes, mesh_shape, cluster_axis, dim)


def has_run(mesh, op, shape, dtype, *arguments, **options):
    """Whether the mesh's cache holds the program of `op`, which tells the size of its groups."""
    programs = mesh.num_program_cache_entries()
    op(ttnn.zeros(shape, dtype, device=mesh), *arguments, **options)
    return mesh.num_program_cache_entries() == programs
