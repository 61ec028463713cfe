"""The speedups of a whole run, against each peer and against the best of several."""

import statistics
from collections.abc import Collection
from dataclasses import dataclass

from ttnn_ccl._bench.report.results import Report, Row, Timing
from ttnn_ccl._bench.settings import YARDSTICKS, Peer
from ttnn_ccl._bench.text import format_bytes

_FASTEST = "the fastest peer"
_BEST_MPI = "the best MPI"
_BY_HAND_OR_JAX = f"the faster of {Peer.BY_HAND} and {Peer.JAX}"
# An MPI's second summary leaves out the sizes at which torch.distributed's own cost, which MPI
# does not pay, is much of our time.
_MPI_FROM_SIZE = 256 << 10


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

    def __str__(self) -> str:
        sizes = f" from {format_bytes(self.from_size)} up" if self.from_size else ""
        where = f"{self.worst_op} of {format_bytes(self.worst_size)}"
        if self.worst_replication:
            where += f", replication {self.worst_replication}"
        if self.worst_strategy not in (None, "auto"):
            where += f", {self.worst_strategy}"
        figures = f"geometric mean {self.geometric_mean:.2f}x, worst {self.worst:.2f}x"
        return f"{self.mode}, against {self.peer}{sizes}: {figures} ({where})"


def _speedups(timing: Timing, mpis: Collection[str]) -> dict[str, float]:
    speedups = {name: peer.speedup for name, peer in timing.peers.items()}
    if Peer.BY_HAND in speedups and Peer.JAX in speedups:
        speedups[_BY_HAND_OR_JAX] = min(speedups[Peer.BY_HAND], speedups[Peer.JAX])
    if len(mpis) > 1:
        speedups[_BEST_MPI] = min(speedups[name] for name in mpis)
    if rivals := speedups.keys() - set(YARDSTICKS):
        speedups[_FASTEST] = min(speedups[name] for name in rivals)
    return speedups


def summarise(report: Report) -> list[Summary]:
    """For each mode and peer, over the rows that have that peer."""
    groups: dict[tuple[str, str, int], list[tuple[float, Row]]] = {}
    for mode in report.rows[0].timings:
        for row in report.rows:
            for peer, speedup in _speedups(row.timings[mode], report.mpi).items():
                groups.setdefault((mode, peer, 0), []).append((speedup, row))
                if peer in (*report.mpi, _BEST_MPI):
                    large = groups.setdefault((mode, peer, _MPI_FROM_SIZE), [])
                    large += [(speedup, row)] if row.size >= _MPI_FROM_SIZE else []
    summaries = []
    for (mode, peer, from_size), group in groups.items():
        if group:
            mean = statistics.geometric_mean(speedup for speedup, _ in group)
            worst, row = min(group, key=lambda pair: pair[0])
            where = row.op, row.size, row.strategy, row.replication
            summaries.append(Summary(mode, peer, from_size, mean, worst, *where))
    return summaries
