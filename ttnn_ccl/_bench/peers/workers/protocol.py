"""A worker's side of the protocol: it reads a line of JSON, and answers with another.

To `{"case": [op, math_op, dtype, shape]}` it answers with the names of its formulations, and to
`{"formulation": name, "repeats": n}` with the seconds that those calls took. In between it sleeps
on its pipe.
"""

import fcntl
import json
import os
import shutil
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TextIO, TypeAlias

Batch: TypeAlias = Callable[[int], float]  # The seconds that so many calls take.
_POLL_SECONDS = 0.002
_MAX_POLLS = 100


def wait_until_idle() -> None:
    """Thread pools spin for a while after their last task, on cores that the next peer needs."""
    for _ in range(_MAX_POLLS):
        before = time.process_time()
        time.sleep(_POLL_SECONDS)
        if time.process_time() - before < _POLL_SECONDS / 10:
            return


def exit_with_the_command(folder: Path) -> None:
    """The command holds a lock in `folder`, which the kernel frees even if it is killed."""

    def watch() -> None:
        with suppress(FileNotFoundError), (folder / "lock").open() as lock:
            fcntl.flock(lock, fcntl.LOCK_SH)
        shutil.rmtree(folder, ignore_errors=True)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def serve(set_up: Callable[..., Mapping[str, Batch]], requests: TextIO, replies: TextIO) -> None:
    """Until the bench closes the pipe, or dies."""
    batches: Mapping[str, Batch] = {}
    for line in requests:
        request = json.loads(line)
        reply: dict[str, Any]
        try:
            if "case" in request:
                batches = {}  # Frees the last case's memory first.
                batches = set_up(*request["case"])
                reply = {"value": list(batches)}
            else:
                reply = {"value": batches[request["formulation"]](request["repeats"])}
        except Exception as error:
            reply = {"error": str(error).strip().partition("\n")[0] or repr(error)}
        print(json.dumps(reply), file=replies, flush=True)
