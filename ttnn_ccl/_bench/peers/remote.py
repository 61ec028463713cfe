"""Drives a peer in another process, a *worker*. See workers/protocol.py for the other side."""

import json
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

from ttnn_ccl import Error
from ttnn_ccl._bench.cases.base import Case
from ttnn_ccl._bench.peers.workers.protocol import wait_until_idle
from ttnn_ccl._bench.settings import Peer
from ttnn_ccl._bench.timing import Call, Calls, RemoteCall


def worker_command(python: list[str], module: str, function: str, *arguments: object) -> list[str]:
    """Imports `workers` as a top-level package, so that the environment needs no ttnn_ccl."""
    code = (
        f"import sys; sys.path.insert(0, {str(Path(__file__).parent)!a}); import workers; "
        f"del sys.path[0]; from workers.{module} import {function}; {function}(*sys.argv[1:])"
    )
    return [*python, "-c", code, *map(str, arguments)]


@dataclass(frozen=True)
class Worker:
    name: str
    requests: IO[str]
    replies: IO[str]
    before_batch: Call = lambda: None

    def formulations(self, case: Case) -> Calls:
        """The worker has checked their results. They last until the next case."""
        names = self._ask(case=[case.op, case.math_op.name.lower(), case.type, case.input_shape])
        return {name: RemoteCall(partial(self._time, name)) for name in names}

    def _time(self, formulation: str, repeats: int) -> float:
        self.before_batch()
        return float(self._ask(formulation=formulation, repeats=repeats))

    def _ask(self, **request: object) -> Any:
        try:
            print(json.dumps(request), file=self.requests, flush=True)
            line = self.replies.readline()
        except BrokenPipeError:
            line = ""
        reply = json.loads(line) if line else {"error": "its process ended"}
        if "error" in reply:
            raise Error(f"the peer {self.name} failed ({reply['error']}); run without it")
        return reply["value"]


@contextmanager
def start_jax(devices: int) -> Iterator[Worker]:
    """JAX fixes its number of devices at start-up, and must not share our threads or allocator."""
    command = worker_command([sys.executable], "jax_worker", "main", devices)
    # In a session of its own, so that Ctrl-C reaches only this process.
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as process:
        assert process.stdin
        assert process.stdout
        try:
            yield Worker(Peer.JAX, process.stdin, process.stdout, wait_until_idle)
        finally:
            process.kill()
            with suppress(BrokenPipeError):  # A request may be left that it never read.
                process.stdin.close()
