"""JAX as a peer of the CPU mesh.

It has a process of its own, since it fixes its number of devices at start-up and its thread pools
and allocator would otherwise share ours.
"""

import importlib.metadata
import importlib.util
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ttnn_ccl._bench.peers import JAX
from ttnn_ccl._bench.remote import Worker, worker_command
from ttnn_ccl._bench.workers.protocol import wait_until_idle


def why_left_out(backend: str) -> str:
    """Empty if it can be a peer."""
    if backend != "cpu":
        return "it is timed only on the CPU"
    return "" if importlib.util.find_spec("jax") else "it is absent (pip install jax)"


def version() -> str:
    return importlib.metadata.version("jax")


@contextmanager
def start(devices: int) -> Iterator[Worker]:
    process = subprocess.Popen(
        worker_command([sys.executable], "jax_worker", "main", devices),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,  # Ctrl-C reaches only this process.
    )
    assert process.stdin
    assert process.stdout
    try:
        yield Worker(JAX, process.stdin, process.stdout, wait_until_idle)
    finally:
        process.kill()
        process.wait()
        process.stdout.close()
        with suppress(BrokenPipeError):  # A request may be left that it never read.
            process.stdin.close()
