"""The collectives as a compiled `shard_map` on JAX's host devices."""

import os
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from . import check
from .protocol import Batch, serve, wait_until_idle

_AXIS = "devices"
# Calls between waits. With dozens in flight, XLA's CPU collectives can deadlock.
_QUEUE = 8
_ALL_REDUCE = {"sum": lax.psum, "mean": lax.pmean, "max": lax.pmax, "min": lax.pmin}


def _bodies(op: str, math_op: str, devices: int, dim: int) -> dict[str, Callable[[Any], Any]]:
    """What each device runs. The first is the way that JAX's users write it."""

    def gather(x: Any) -> Any:
        return lax.all_gather(x, _AXIS, axis=dim, tiled=True)

    def exchange_and_reduce(x: Any) -> Any:
        parts = lax.all_to_all(x.reshape(*x.shape[:-1], devices, -1), _AXIS, dim, 0)
        return getattr(jnp, math_op)(parts, 0).astype(x.dtype)

    def scatter(x: Any) -> Any:
        total = lax.psum_scatter(x, _AXIS, scatter_dimension=dim, tiled=True)
        return total / devices if math_op == "mean" else total

    if op == "all_gather":
        return {"all_gather": gather}
    bodies: dict[str, Callable[[Any], Any]] = {}
    if op == "reduce_scatter":
        if math_op in ("sum", "mean"):
            bodies["psum_scatter"] = scatter
        return bodies | {"all_to_all": exchange_and_reduce}
    if math_op in _ALL_REDUCE:
        bodies[f"p{math_op}"] = partial(_ALL_REDUCE[math_op], axis_name=_AXIS)
    return bodies | {"all_to_all, all_gather": lambda x: gather(exchange_and_reduce(x))}


class _Calls:
    """The placed input, and the one output that every formulation replaces."""

    def __init__(self, shards: list[check.Array], dtype: Any) -> None:
        self._mesh = Mesh(np.array(jax.devices()), (_AXIS,))
        # Joined on dim 0, each device's block of the global array is just its own tensor.
        self._spec = PartitionSpec(_AXIS)
        whole = np.concatenate(shards).astype(dtype)
        self._x = jax.device_put(whole, NamedSharding(self._mesh, self._spec))
        self.output: Any = None

    def batches(self, name: str, body: Callable[[Any], Any]) -> dict[str, Batch]:
        mapped = jax.shard_map(
            body, mesh=self._mesh, in_specs=self._spec, out_specs=self._spec, check_vma=False
        )
        allocating = jax.jit(mapped).lower(self._x).compile()
        self.output = allocating(self._x)
        # XLA writes into the last result's memory, and so pays for no page faults.
        into = jax.jit(lambda x, _: mapped(x), donate_argnums=1, keep_unused=True)
        donating = into.lower(self._x, self.output).compile()
        return {
            name: partial(self._time, lambda x, _: allocating(x), 1),
            f"{name}, donated": partial(self._time, donating, 1),
            f"{name}, donated, queued": partial(self._time, donating, _QUEUE),
        }

    def _time(self, function: Callable[[Any, Any], Any], queue: int, repeats: int) -> float:
        x, output, self.output = self._x, self.output, None
        start = time.perf_counter()
        for made in range(1, repeats + 1):
            output = function(x, output)
            if made % queue == 0 or made == repeats:
                output.block_until_ready()
        seconds = time.perf_counter() - start
        self.output = output
        wait_until_idle()
        return seconds


def _set_up(op: str, math_op: str, dtype: str, shape: list[int]) -> dict[str, Batch]:
    jax.clear_caches()
    inputs = check.make_inputs(jax.device_count(), shape)
    expected = check.expected_outputs(op, math_op, inputs, jnp.dtype(dtype))
    calls = _Calls(inputs, jnp.dtype(dtype))
    batches: dict[str, Batch] = {}
    for name, body in _bodies(op, math_op, len(inputs), len(shape) - 1).items():
        for formulation, batch in calls.batches(name, body).items():
            batch(1)
            # Of a copy: an array that numpy has viewed can no longer be donated.
            shards = jnp.copy(calls.output).addressable_shards
            for shard, right in zip(shards, expected, strict=True):
                check.require(formulation, math_op, np.asarray(shard.data), right)
            batches[formulation] = batch
    return batches


def main(devices: str) -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # What a library prints must not pass for a reply.
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", int(devices))
    jax.config.update("jax_enable_x64", True)  # Or 64-bit inputs would be narrowed.
    serve(_set_up, sys.stdin, replies)
