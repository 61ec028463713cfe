"""The results of a run. Field names are the JSON's keys."""

from dataclasses import dataclass, field
from typing import Any

from ttnn_ccl._bench.floors import Floors


@dataclass(frozen=True)
class PeerTiming:
    time_us: float
    formulation: str
    speedup: float  # The peer's time over ours.


@dataclass(frozen=True)
class Timing:
    time_us: float
    algbw_gbps: float
    busbw_gbps: float
    floor_share: float | None
    peers: dict[str, PeerTiming]


@dataclass(frozen=True)
class Row:
    op: str
    fusion: str | None
    strategy: str | None
    size: int
    count: int
    shape: tuple[int, ...]
    type: str
    redop: str
    wrong: int
    extra_bytes: int | None
    timings: dict[str, Timing]  # By mode.
    updates: int | None = None
    replication: str | None = None
    held_bytes: int | None = None  # By a reducer, on all devices together.


@dataclass(frozen=True)
class Report:
    label: str
    machine: dict[str, Any]
    settings: dict[str, Any]
    floors: Floors | None
    rows: list[Row]
    notes: list[str] = field(default_factory=list)
    mpi: dict[str, str] = field(default_factory=dict)  # The version of each peer that is an MPI.

    @property
    def wrong(self) -> int:
        return sum(row.wrong for row in self.rows)
