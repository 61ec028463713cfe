"""A report as nccl-tests' table, or as JSON."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from ttnn_ccl._bench.peers import OPEN_MPI
from ttnn_ccl._bench.report import Report, Row
from ttnn_ccl._bench.summary import summarise
from ttnn_ccl._cli.text import format_bytes, format_table, plural

MODES = {"eager": "called from Python", "graph": "replayed from a CUDA graph"}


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


def to_text(report: Report) -> str:
    lines = [
        f"# {report.label}, ttnn_ccl {report.machine['version']}, torch {report.machine['torch']}",
        "# " + ", ".join(f"{name} {value}" for name, value in report.settings.items() if value),
        *(f"# {note}" for note in report.notes),
    ]
    if report.mpi.keys() - {OPEN_MPI}:  # The settings have only that one's version.
        lines.append("# " + ", ".join(f"{name} {version}" for name, version in report.mpi.items()))
    if floors := report.floors:
        lines.append(
            f"# floors, on {format_bytes(floors.buffer_bytes)}: copy {floors.copy_gbps:.1f} "
            f"GB/s (reads and writes), fill {floors.fill_gbps:.1f} GB/s"
        )
    for op in dict.fromkeys(row.op for row in report.rows):
        rows = [row for row in report.rows if row.op == op]
        for mode in rows[0].timings:
            lines += ["", f"# {_title(rows[0])}, {MODES[mode]}", _table(rows, mode)]
    lines.append("")
    lines += [
        f"# {each.mode}, against {each.peer}"
        + (f" from {format_bytes(each.from_size)} up" if each.from_size else "")
        + f": geometric mean {each.geometric_mean:.2f}x, "
        f"worst {each.worst:.2f}x ({each.worst_op} of {format_bytes(each.worst_size)}"
        + (f", replication {each.worst_replication}" if each.worst_replication else "")
        + (")" if each.worst_strategy in (None, "auto") else f", {each.worst_strategy})")
        for each in summarise(report)
    ]
    lines.append(f"# wrong elements: {report.wrong}")
    return "\n".join(lines)


def to_json(report: Report) -> dict[str, Any]:
    summary = [asdict(each) for each in summarise(report)]
    return {**asdict(report), "summary": summary, "wrong": report.wrong}
