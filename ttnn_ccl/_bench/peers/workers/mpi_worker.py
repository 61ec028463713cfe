"""The collectives through mpi4py. A process can load only one MPI, so each other has workers."""

import json
import shutil
import sysconfig
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from . import check
from .check import Array
from .protocol import Batch, exit_with_the_command, serve

_ALIGNMENT = 64  # As torch's.


def load(initialize: bool = True) -> Any:
    """mpi4py's MPI module."""
    import mpi4py

    mpi4py.rc.initialize = initialize
    mpi4py.rc.thread_level = "funneled"  # The default makes every call take locks.
    from mpi4py import MPI

    return MPI


def make_calls(op: str, math_op: str, x: Array, out: Array) -> dict[str, Callable[[], object]]:
    """In place, a reduction works on `x` and a gather on `out`."""
    from mpi4py import MPI

    def message(array: Array) -> Any:
        """With its datatype, which mpi4py would otherwise work out on every call."""
        return [MPI.buffer(array), MPI.Datatype.fromcode(array.dtype.char)]

    world = MPI.COMM_WORLD
    if op == "all_gather":
        return {
            "out of place": partial(world.Allgather, message(x), message(out)),
            "in place": partial(world.Allgather, MPI.IN_PLACE, message(out)),
        }
    reduce = world.Allreduce if op == "all_reduce" else world.Reduce_scatter_block
    operator = getattr(MPI, math_op.upper())
    return {
        "out of place": partial(reduce, message(x), message(out), operator),
        "in place": partial(reduce, MPI.IN_PLACE, message(x), operator),
    }


def _aligned_copy(array: Array) -> Array:
    memory = np.empty(array.nbytes + _ALIGNMENT, np.uint8)
    copy = memory[-memory.ctypes.data % _ALIGNMENT :][: array.nbytes].view(array.dtype)
    copy[:] = array
    return copy


def _time(world: Any, call: Callable[[], object], repeats: int) -> float:
    world.Barrier()  # The ranks wake at different times.
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    return time.perf_counter() - start


def _set_up(world: Any, op: str, math_op: str, dtype: str, shape: list[int]) -> dict[str, Batch]:
    stored = "int16" if dtype in ("float16", "bfloat16") else dtype  # These are only gathered.
    inputs = check.make_inputs(world.size, shape)
    expected = check.expected_outputs(op, math_op, inputs, stored)[world.rank]
    x, out = _aligned_copy(inputs[world.rank].astype(stored)), _aligned_copy(expected + 1)
    calls = make_calls(op, math_op, x, out)
    calls["out of place"]()
    check.require("out of place", math_op, out, expected)
    if op != "all_gather":
        x.fill(0)  # As for ours: only zeros can be summed in place again and again.
    return {name: partial(_time, world, call) for name, call in calls.items()}


def describe() -> None:
    vendor, version = load(initialize=False).get_vendor()
    mpiexec = shutil.which("mpiexec", path=sysconfig.get_path("scripts")) or shutil.which("mpiexec")
    print(json.dumps([vendor, ".".join(map(str, version)), mpiexec]))


def main(pipes: str, ranks: str) -> None:
    exit_with_the_command(Path(pipes).parent)  # Or this could wait forever to open a pipe.
    world = load().COMM_WORLD
    if world.size != int(ranks):
        raise SystemExit("mpi4py did not load the library that mpiexec belongs to")
    with (
        Path(f"{pipes}.{world.rank}.requests").open() as requests,
        Path(f"{pipes}.{world.rank}.replies").open("w") as replies,
    ):
        serve(partial(_set_up, world), requests, replies)
