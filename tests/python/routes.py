"""Small tensors, routes that keep their values, and what a reducer makes of them."""

import copy
import math

import torch
from targets import shards_of

import ttnn_ccl as ttnn


def replicated(mesh):
    return ttnn.from_torch(torch.ones(2), device=mesh)


def sharded(mesh, dims=None):
    """The k-th distinct shard is [k, k], from 1. `dims` has 0 for each mesh axis that is split."""
    dims = dims or [0] * len(mesh.shape)
    parts = math.prod(size for size, dim in zip(mesh.shape, dims, strict=True) if dim == 0)
    whole = torch.arange(1.0, parts + 1).repeat_interleave(2)
    return ttnn.from_torch(
        whole, device=mesh, mesh_mapper=ttnn.ShardTensor2dMesh(mesh, mesh.shape, dims)
    )


def counted(x, mesh=None, **options):
    reducer = ttnn.alloc_reducer([2], ttnn.float32, mesh_device=mesh or x.device())
    reducer.update(x, **options)
    (total,) = torch.cat(shards_of(ttnn.finalize_reducer(reducer))).unique().tolist()
    return total


def after_a_read(x, pick=lambda x: x):
    ttnn.map_shards(torch.sin, pick(x))
    return x


def blank(x):
    return ttnn.empty(x.shape, x.dtype, device=x.device())


def from_the_host(x):
    ttnn.copy_host_to_device_tensor(x.cpu(), target := blank(x))
    return target


ROUTES = {
    "relu": ttnn.relu,
    "clone": ttnn.clone,
    "alias": copy.copy,
    "copy": lambda x: ttnn.copy(x, blank(x)),
    "memory config": lambda x: ttnn.to_device(x, x.device(), ttnn.L1_MEMORY_CONFIG),
    "block float": lambda x: ttnn.typecast(ttnn.typecast(x, ttnn.bfloat8_b), ttnn.float32),
    "read": after_a_read,
    "read of a view": lambda x: after_a_read(x, lambda x: ttnn.get_device_tensors(x)[1]),
    "map_shards": lambda x: ttnn.map_shards(torch.relu, x, replicated=True),
    "views": lambda x: ttnn.aggregate_as_tensor(ttnn.get_device_tensors(x)),
    "host": lambda x: ttnn.to_device(ttnn.clone(x.cpu()), x.device()),
    "host views": lambda x: ttnn.to_device(
        ttnn.from_host_shards(ttnn.get_device_tensors(x.cpu()), x.device().shape), x.device()
    ),
    "host copy": from_the_host,
}
