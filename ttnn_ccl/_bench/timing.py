"""Times several calls against each other."""

import math
import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

Call: TypeAlias = Callable[[], object]
_Key = TypeVar("_Key")

BATCH_SECONDS = 0.01
ROUNDS = 9
# Calls that take seconds get fewer rounds.
_MIN_ROUNDS = 3
_PATIENCE_SECONDS = 5
# Right after another process's turn, Linux may wake all threads of a pool on one core.
_BATCHES_TO_SETTLE = 5


@dataclass(frozen=True)
class TimedElsewhere:
    """A call that another process makes and times, so that asking for it does not count."""

    seconds: Callable[[int], float]  # Of so many calls.

    def __call__(self) -> None:
        self.seconds(1)


def _batch_size(call: Call, time_batch: Callable[[Call, int], float]) -> int:
    call()  # The first call pays for page faults and for loading kernels.
    repeats = 1
    # The better of two, since one stall would leave every batch too short.
    while (seconds := min(time_batch(call, repeats) for _ in range(2))) < BATCH_SECONDS / 2:
        repeats *= 2
    return math.ceil(repeats * BATCH_SECONDS / seconds)


def median_seconds(
    calls: Mapping[_Key, Call], synchronize: Call, slowest: Callable[[float], float] = float
) -> dict[_Key, float]:
    """The wall-clock time of each call. They take turns, so a machine's drift hits all alike.

    Where several processes take part, `slowest` gives each the largest of their times. Every
    decision follows from those, so all make the same calls.
    """
    was_elsewhere = False

    def time_batch(call: Call, repeats: int) -> float:
        nonlocal was_elsewhere
        if isinstance(call, TimedElsewhere) != was_elsewhere:
            was_elsewhere = not was_elsewhere
            time.sleep(_BATCHES_TO_SETTLE * BATCH_SECONDS)
        synchronize()
        slowest(0)  # So that all start together.
        if isinstance(call, TimedElsewhere):
            return slowest(call.seconds(repeats))
        start = time.perf_counter()
        for _ in range(repeats):
            call()
        synchronize()
        return slowest(time.perf_counter() - start)

    repeats = {key: _batch_size(call, time_batch) for key, call in calls.items()}
    samples: dict[_Key, list[float]] = {key: [] for key in calls}
    began = time.perf_counter()
    for done in range(ROUNDS):
        if done >= _MIN_ROUNDS and slowest(time.perf_counter() - began) > _PATIENCE_SECONDS:
            break
        for key, call in calls.items():
            samples[key].append(time_batch(call, repeats[key]) / repeats[key])
    return {key: statistics.median(seconds) for key, seconds in samples.items()}
