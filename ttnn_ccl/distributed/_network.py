"""gloo and NCCL as carriers of bytes. cpp/transports/network.cpp runs the collectives over them."""

import atexit
import json
import time
import weakref
from collections import deque
from collections.abc import Mapping
from typing import Any

import torch
import torch.distributed as dist

from ttnn_ccl._base import _core

# The buffers of the latest calls. gloo's thread lets go of them just after a call has ended.
_latest: deque[weakref.ref[torch.Tensor]] = deque(maxlen=8)


@atexit.register
def _let_gloo_finish() -> None:
    """That takes the GIL, and asking for it while the interpreter exits aborts the process."""
    deadline = time.monotonic() + 1
    while time.monotonic() < deadline and any(each() is not None for each in tuple(_latest)):
        time.sleep(0.001)


def over_network(rank: int, size: int, backends: Mapping[str, Any]) -> _core.ProcessGroup:
    """`backends` has one of torch's for "cpu" and one for "cuda"."""
    options = dist.AllToAllOptions()

    def all_to_all(
        source: torch.Tensor, target: torch.Tensor, sent: list[int], received: list[int]
    ) -> None:
        _latest.extend(map(weakref.ref, (source, target)))
        backends[source.device.type].alltoall_base(target, source, received, sent, options).wait()

    return _core.ProcessGroup.over_network(rank, size, all_to_all)


def gpu_of(place: torch.device) -> int | None:
    return place.index if place.type == "cuda" else None


def exchange(group: _core.ProcessGroup, op: str, value: object) -> list[Any]:
    """Each rank's `value`. It raises on all ranks unless they have made the same calls."""
    return list(map(json.loads, group.exchange(op, json.dumps(value).encode())))
