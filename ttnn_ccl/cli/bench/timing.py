"""Times several calls against each other."""

import math
import statistics
import time
from collections.abc import Callable, Mapping
from typing import TypeAlias, TypeVar

Call: TypeAlias = Callable[[], object]
_Key = TypeVar("_Key")

BATCH_SECONDS = 0.01
ROUNDS = 9
# Calls that take seconds get fewer rounds.
_MIN_ROUNDS = 3
_PATIENCE_SECONDS = 5


def _time_batch(call: Call, repeats: int, synchronize: Call) -> float:
    synchronize()
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    synchronize()
    return time.perf_counter() - start


def _batch_size(call: Call, synchronize: Call) -> int:
    call()  # The first call pays for page faults and for loading kernels.
    repeats = 1
    while (seconds := _time_batch(call, repeats, synchronize)) < BATCH_SECONDS / 2:
        repeats *= 2
    return math.ceil(repeats * BATCH_SECONDS / seconds)


def median_seconds(calls: Mapping[_Key, Call], synchronize: Call) -> dict[_Key, float]:
    """The wall-clock time of each call. They take turns, so a machine's drift hits all alike."""
    repeats = {key: _batch_size(call, synchronize) for key, call in calls.items()}
    samples: dict[_Key, list[float]] = {key: [] for key in calls}
    deadline = time.perf_counter() + _PATIENCE_SECONDS
    for done in range(ROUNDS):
        if done >= _MIN_ROUNDS and time.perf_counter() > deadline:
            break
        for key, call in calls.items():
            samples[key].append(_time_batch(call, repeats[key], synchronize) / repeats[key])
    return {key: statistics.median(seconds) for key, seconds in samples.items()}
