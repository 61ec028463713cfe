"""Draws time against size. It works from a report's JSON, so that a saved run can be drawn too."""

import json
import os
from collections import defaultdict
from contextlib import suppress
from itertools import cycle
from pathlib import Path
from typing import Any, TypeAlias

from ttnn_ccl import ArgumentError, Error
from ttnn_ccl._bench.report.results import MODES
from ttnn_ccl._bench.text import format_bytes, plural
from ttnn_ccl._bench.timing import OURS

_FLOOR = "floor"
# Okabe and Ito's colours, which stay apart under colour blindness.
_OUR_COLOURS = ("#0072b2", "#56b4e9", "#000000")
_PEER_COLOURS = ("#d55e00", "#009e73", "#e69f00", "#cc79a7", "#8c564b", "#7570b3")
_MAX_TICKS = 5
# Text stays text, and nothing depends on the time or on chance, so an SVG is small and diffs well.
_STYLE = {"svg.fonttype": "none", "svg.hashsalt": "ttnn_ccl", "font.size": 9}
_METADATA = {".svg": {"Date": None, "Creator": None}, ".png": {"Software": None}}

_Lines: TypeAlias = dict[str, dict[int, float]]  # By name, the microseconds at each size.


def check_can_draw(path: Path) -> None:
    """Raises now, and not after a long run."""
    if path.suffix.lower() not in _METADATA:
        raise ArgumentError(f"bench: --plot {path} has no known suffix; use .svg or .png")
    try:
        is_new = not os.path.lexists(path)
        path.open("ab").close()
        if is_new:
            path.unlink()
    except OSError as error:
        raise ArgumentError(f"bench: --plot {path} cannot be written: {error.strerror}") from None
    try:
        import matplotlib  # noqa: F401
    except ImportError:
        raise Error(
            "bench: --plot needs matplotlib (pip install matplotlib); "
            "or save --json, and draw it elsewhere with --from"
        ) from None


def panels(report: dict[str, Any]) -> dict[str, dict[str, _Lines]]:
    """By mode, and then by title."""
    result: dict[str, dict[str, _Lines]] = defaultdict(lambda: defaultdict(dict))
    for row in report["rows"]:
        detail = plural(row["updates"], "update") if row.get("updates") else row["fusion"]
        title = f"{row['op']}, {row['type']}" + (f"\n{detail}" if detail else "")
        ours = OURS
        if row.get("replication"):
            ours += f", replication {row['replication']}"
        elif row["strategy"] not in (None, "auto"):
            ours += f", {row['strategy']}"
        for mode, timing in row["timings"].items():
            times = {ours: timing["time_us"]}
            times |= {name: peer["time_us"] for name, peer in timing["peers"].items()}
            if timing["floor_share"]:  # The floor's time, as a share of ours.
                times[_FLOOR] = timing["time_us"] * timing["floor_share"]
            for name, time in times.items():
                # A peer or the floor may be in several rows of a size. Its best stands.
                line, size = result[mode][title].setdefault(name, {}), int(row["size"])
                line[size] = min(float(time), line.get(size, float(time)))
    return result


def _styles(names: list[str]) -> dict[str, dict[str, Any]]:
    """In the legend's order. A name looks the same in every panel."""
    ours = [name for name in names if name.startswith(OURS)]
    peers = [name for name in names if name not in (*ours, _FLOOR)]
    styles: dict[str, dict[str, Any]] = {}
    for name, colour, marker in zip(ours, cycle(_OUR_COLOURS), cycle("oh8p*")):
        styles[name] = {"color": colour, "marker": marker, "linewidth": 2.2, "zorder": 3}
    for name, colour, marker in zip(peers, cycle(_PEER_COLOURS), cycle("s^vD<>P")):
        styles[name] = {"color": colour, "marker": marker, "linewidth": 1.2}
    if _FLOOR in names:
        styles[_FLOOR] = {"color": "#777777", "marker": "x", "linewidth": 1, "linestyle": "--"}
    return styles


def _draw_panel(axes: Any, lines: _Lines, styles: dict[str, dict[str, Any]]) -> None:
    from matplotlib.ticker import EngFormatter, LogLocator

    for name, line in lines.items():
        axes.loglog(*zip(*sorted(line.items()), strict=True), markersize=4, **styles[name])
    sizes = sorted({size for line in lines.values() for size in line})
    ticks = sizes[:: -(-len(sizes) // _MAX_TICKS)]
    axes.set_xticks(ticks, [format_bytes(size) for size in ticks])
    low, high = axes.get_ylim()
    if high / low < 100:  # Powers of ten alone would be too few.
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.yaxis.set_major_formatter(lambda microseconds, _: EngFormatter("s")(microseconds / 1e6))
    axes.minorticks_off()
    axes.grid(color="#e4e4e4")
    axes.spines[["top", "right"]].set_visible(False)


def draw(report: dict[str, Any], path: Path) -> None:
    from matplotlib import style
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D

    modes = panels(report)
    every = [lines for titles in modes.values() for lines in titles.values()]
    styles = _styles(list(dict.fromkeys(name for lines in every for name in lines)))
    columns = max(map(len, modes.values()))
    with style.context(["default", _STYLE]):
        size = max(3.7 * columns, 6.5), 3.1 * len(modes) + 0.9
        figure = Figure(figsize=size, layout="constrained")
        grid = figure.subplots(len(modes), columns, squeeze=False)
        for row, (mode, titles) in zip(grid, modes.items(), strict=True):
            row[0].set_ylabel(f"time, {MODES.get(mode, mode)}")
            for axes, (title, lines) in zip(row, titles.items(), strict=False):
                axes.set(title=title, xlabel="size")
                _draw_panel(axes, lines, styles)
        figure.suptitle(str(report["label"]))
        keys = [Line2D([], [], label=name, markersize=4, **each) for name, each in styles.items()]
        figure.legend(
            handles=keys, loc="outside lower center", ncols=max(2 * columns, 3), frameon=False
        )
        try:
            figure.savefig(path, dpi=130, metadata=_METADATA[path.suffix.lower()])
        except OSError as error:
            raise Error(f"bench: --plot {path} cannot be written: {error.strerror}") from None


def load(source: Path) -> dict[str, Any]:
    """A saved report that can be drawn."""
    try:
        with suppress(ValueError, KeyError, TypeError, AttributeError):
            report: dict[str, Any] = json.loads(source.read_text())
            if "label" in report and panels(report):
                return report
    except OSError as error:
        raise ArgumentError(f"bench: --from {source} cannot be read: {error.strerror}") from None
    raise ArgumentError(f"bench: --from {source} is not the output of `ttnn-ccl bench --json`")
