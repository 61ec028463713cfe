"""Putting chosen shards on a mesh, and reading them back."""

import torch

import ttnn_ccl as ttnn


def place(mesh, shards, dtype=None):
    return ttnn.from_callback(shards.__getitem__, dtype, device=mesh)


def fetch(tensor):
    return [ttnn.to_torch(each) for each in ttnn.get_device_tensors(tensor)]


def random_shards(*shape, seed=0):
    """Eight shards of small integers, whose sums and products are exact in any order."""
    generator = torch.Generator().manual_seed(seed)
    return list(torch.randint(-8, 8, (8, *shape), generator=generator).float())


def assert_holds(tensor, shards, tolerance=0.0):
    torch.testing.assert_close(fetch(tensor), list(shards), rtol=tolerance, atol=tolerance)
