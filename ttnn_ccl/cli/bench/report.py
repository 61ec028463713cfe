"""The results of a run, as nccl-tests' table or as JSON. Field names are the JSON's keys."""

import statistics
import sys
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from ttnn_ccl.cli._text import format_bytes, format_table, plural
from ttnn_ccl.cli.bench.case import Case
from ttnn_ccl.cli.bench.floors import Floors
from ttnn_ccl.cli.bench.peers import OPEN_MPI

_MODES = {"eager": "called from Python", "graph": "replayed from a CUDA graph"}
_FASTEST = "the fastest peer"
# A second summary leaves out the sizes at which torch.distributed's own cost, which MPI does not
# pay, is much of our time.
_ALSO_FROM_SIZE = {OPEN_MPI: 256 << 10}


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

    def speedups(self) -> dict[str, float]:
        speedups = {name: peer.speedup for name, peer in self.peers.items()}
        return {**speedups, _FASTEST: min(speedups.values())} if speedups else {}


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
class Summary:
    mode: str
    peer: str
    from_size: int  # Smaller rows are left out.
    geometric_mean: float
    worst: float
    worst_op: str
    worst_size: int
    worst_strategy: str | None
    worst_replication: str | None


def with_progress(cases: Sequence[Case]) -> Iterator[Case]:
    for number, case in enumerate(cases, 1):
        print(f"[{number}/{len(cases)}] {case}", file=sys.stderr, flush=True)
        yield case


def summarise(rows: Sequence[Row]) -> list[Summary]:
    """For each mode and peer, over the rows that have that peer."""
    groups: dict[tuple[str, str, int], list[tuple[float, Row]]] = {}
    for mode in rows[0].timings:
        for row in rows:
            for peer, speedup in row.timings[mode].speedups().items():
                for from_size in sorted({0, _ALSO_FROM_SIZE.get(peer, 0)}):
                    if row.size >= from_size:
                        groups.setdefault((mode, peer, from_size), []).append((speedup, row))
    summaries = []
    for key, group in groups.items():
        mean = statistics.geometric_mean(speedup for speedup, _ in group)
        worst, row = min(group, key=lambda pair: pair[0])
        summaries.append(
            Summary(*key, mean, worst, row.op, row.size, row.strategy, row.replication)
        )
    return summaries


def _memory(size: int | None) -> str:
    return "-" if size is None else format_bytes(size)


def _title(row: Row) -> str:
    if row.updates:
        return f"{row.op}, {plural(row.updates, 'update')}"
    return f"{row.op}, {row.fusion}, hidden {row.shape[1]}" if row.fusion else row.op


def _table(rows: Sequence[Row], mode: str) -> str:
    names = ["size", "count", "type", "redop", "time", "algbw", "busbw", "#wrong"]
    units = ["(B)", "(elements)", "", "", "(us)", "(GB/s)", "(GB/s)", ""]
    if rows[0].timings[mode].floor_share is not None:
        names += ["floor", "extra"]
        units += ["(share)", "(memory)"]
    if rows[0].replication:
        names += ["held"]
        units += ["(memory)"]
    for peer in rows[0].timings[mode].peers:
        names += [peer, "speedup"]
        units += ["(us)", ""]
    lines: list[list[Any]] = [names, units]
    for row in rows:
        timing = row.timings[mode]
        line = [row.size, row.count, row.type, row.redop]
        line += [f"{each:.2f}" for each in (timing.time_us, timing.algbw_gbps, timing.busbw_gbps)]
        line += [row.wrong]
        if timing.floor_share is not None:
            line += [f"{timing.floor_share:.0%}"]
            line += [_memory(row.extra_bytes)]
        if row.replication:
            line += [_memory(row.held_bytes)]
        for other in timing.peers.values():
            line += [f"{other.time_us:.2f}", f"{other.speedup:.2f}x"]
        lines.append(line)

    def prepend(*column: object) -> None:
        for line, cell in zip(lines, column, strict=True):
            line.insert(0, cell)

    if len({row.strategy for row in rows}) > 1:
        prepend("strategy", "", *(row.strategy for row in rows))
    if rows[0].replication:
        prepend("replication", "", *(row.replication for row in rows))
    if rows[0].fusion:
        prepend("rows", "", *(row.shape[0] for row in rows))
    return format_table(lines)


@dataclass(frozen=True)
class Report:
    label: str
    machine: dict[str, Any]
    settings: dict[str, Any]
    floors: Floors | None
    rows: list[Row]
    notes: list[str] = field(default_factory=list)

    @property
    def wrong(self) -> int:
        return sum(row.wrong for row in self.rows)

    def to_json(self) -> dict[str, Any]:
        summary = [asdict(each) for each in summarise(self.rows)]
        return {**asdict(self), "summary": summary, "wrong": self.wrong}

    def to_text(self) -> str:
        lines = [
            f"# {self.label}, ttnn_ccl {self.machine['version']}, torch {self.machine['torch']}",
            "# " + ", ".join(f"{name} {value}" for name, value in self.settings.items() if value),
            *(f"# {note}" for note in self.notes),
        ]
        if floors := self.floors:
            lines.append(
                f"# floors, on {format_bytes(floors.buffer_bytes)}: copy {floors.copy_gbps:.1f} "
                f"GB/s (reads and writes), fill {floors.fill_gbps:.1f} GB/s"
            )
        for op in dict.fromkeys(row.op for row in self.rows):
            rows = [row for row in self.rows if row.op == op]
            for mode in rows[0].timings:
                lines += ["", f"# {_title(rows[0])}, {_MODES[mode]}", _table(rows, mode)]
        lines.append("")
        lines += [
            f"# {each.mode}, against {each.peer}"
            + (f" from {format_bytes(each.from_size)} up" if each.from_size else "")
            + f": geometric mean {each.geometric_mean:.2f}x, "
            f"worst {each.worst:.2f}x ({each.worst_op} of {format_bytes(each.worst_size)}"
            + (f", replication {each.worst_replication}" if each.worst_replication else "")
            + (")" if each.worst_strategy in (None, "auto") else f", {each.worst_strategy})")
            for each in summarise(self.rows)
        ]
        lines.append(f"# wrong elements: {self.wrong}")
        return "\n".join(lines)
