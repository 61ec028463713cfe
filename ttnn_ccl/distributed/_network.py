"""gloo and NCCL as carriers of bytes. cpp/transports/network.cpp runs the collectives over them."""

import json
from collections.abc import Mapping
from typing import Any

import torch
import torch.distributed as dist

from ttnn_ccl._base import _core


def over_network(rank: int, size: int, backends: Mapping[str, Any]) -> _core.ProcessGroup:
    """`backends` has one of torch's for "cpu" and one for "cuda"."""
    options = dist.AllToAllOptions()

    def all_to_all(
        source: torch.Tensor, target: torch.Tensor, sent: list[int], received: list[int]
    ) -> None:
        backends[source.device.type].alltoall_base(target, source, received, sent, options).wait()

    return _core.ProcessGroup.over_network(rank, size, all_to_all)


def exchange(group: _core.ProcessGroup, op: str, value: object) -> list[Any]:
    """Each rank's `value`. It raises on all ranks unless they have made the same calls."""
    return list(map(json.loads, group.exchange(op, json.dumps(value).encode())))
