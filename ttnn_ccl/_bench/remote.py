"""The bench's side of its talk with a peer in another process. See workers/protocol.py."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

from ttnn_ccl import Error
from ttnn_ccl._bench.case import Case
from ttnn_ccl._bench.timing import Call, TimedElsewhere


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
    before_batch: Callable[[], None] = lambda: None

    def set_up(self, case: Case) -> dict[str, Call]:
        """The case's formulations, which the worker has checked. They end at the next case."""
        fields = {
            "op": case.op,
            "math_op": case.math_op.name.lower(),
            "dtype": case.type,
            "shape": case.input_shape,
        }
        return {name: TimedElsewhere(partial(self._time, name)) for name in self._ask(case=fields)}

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
