"""Times a case's strategies and peers against each other, and checks our results."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import torch

from ttnn_ccl import AllReduceStrategy, OutOfMemoryError, Tensor
from ttnn_ccl._bench import reference
from ttnn_ccl._bench.case import Case, FusedCase, ReducerCase
from ttnn_ccl._bench.floors import Floors
from ttnn_ccl._bench.hardware import Gpu, Hardware, memory_bytes
from ttnn_ccl._bench.report import PeerTiming, Row, Timing
from ttnn_ccl._bench.timing import BATCH_SECONDS, Call, median_seconds
from ttnn_ccl._cli.text import format_bytes

# One of our strategies, or a peer and its formulation.
_Key: TypeAlias = AllReduceStrategy | tuple[str, str]
_MAX_CALLS_IN_GRAPH = 50


@dataclass(frozen=True)
class Contest:
    """The calls to time, all on the same inputs, and the bits that ours must give."""

    ours: dict[AllReduceStrategy, Call]
    peers: dict[str, dict[str, Call]]  # By name, then by formulation.
    expected: Sequence[torch.Tensor]  # In the order of `shards_of`.
    wrong_in_expected: int = 0  # Where those bits are our own, the elements that failed a check.
    hold: Call | None = None  # Makes the state that ours keeps between its steps.

    def calls(self) -> dict[_Key, Call]:
        calls: dict[_Key, Call] = dict(self.ours.items())
        for peer, formulations in self.peers.items():
            calls |= {(peer, name): call for name, call in formulations.items()}
        return calls

    def count_wrong(self, result: object) -> int:
        return self.wrong_in_expected + reference.count_wrong(shards_of(result), self.expected)


def shards_of(result: object) -> Sequence[torch.Tensor]:
    """Every device's tensor, for each output in turn."""
    if isinstance(result, Tensor):
        return result._shards("bench")
    if isinstance(result, list | tuple):
        return [shard for item in result for shard in shards_of(item)]
    assert isinstance(result, torch.Tensor)
    return [result]


def stack_of(tensor: Tensor) -> torch.Tensor:
    """The tensor's own memory, with a leading device axis."""
    stack = tensor._live("bench")
    assert isinstance(stack, torch.Tensor)
    return stack


def check_fits(case: Case, needed: int, place: torch.device, options: str) -> None:
    if needed > memory_bytes(place):
        raise OutOfMemoryError(
            f"bench: {case} on {case.devices} devices needs about {format_bytes(needed)} of "
            f"memory, and there is {format_bytes(memory_bytes(place))}; lower {options}"
        )


def _timing(case: Case, ours: float, seconds: dict[_Key, float], floors: Floors | None) -> Timing:
    peers: dict[str, PeerTiming] = {}
    for key, time in seconds.items():
        if isinstance(key, tuple):
            peer, formulation = key
            if peer not in peers or time * 1e6 < peers[peer].time_us:
                peers[peer] = PeerTiming(time * 1e6, formulation, time / ours)
    algbw = case.algorithm_bytes / ours / 1e9
    share = None
    if floors:
        least_traffic_gbps = (case.input_bytes + case.output_bytes) / ours / 1e9
        share = least_traffic_gbps / (floors.copy_gbps if case.reduces else floors.fill_gbps)
    return Timing(ours * 1e6, algbw, algbw * case.bus_factor, share, peers)


def make_row(
    case: Case,
    strategy: AllReduceStrategy,
    seconds: Mapping[str, dict[_Key, float]],
    wrong: int,
    extra_bytes: int | None = None,
    floors: Floors | None = None,
    held_bytes: int | None = None,
) -> Row:
    """`seconds` has the time of every call, for each mode."""
    return Row(
        op=case.op,
        fusion=case.fusion.name if isinstance(case, FusedCase) else None,
        strategy=strategy.name.lower() if case.is_all_reduce else None,
        size=case.size,
        count=case.count,
        shape=case.shape,
        type=case.type,
        redop=case.math_op.name.lower() if case.reduces else "none",
        wrong=wrong,
        extra_bytes=extra_bytes,
        timings={
            mode: _timing(case, times[strategy], times, floors) for mode, times in seconds.items()
        },
        updates=case.updates if isinstance(case, ReducerCase) else None,
        replication=case.replication if isinstance(case, ReducerCase) else None,
        held_bytes=held_bytes,
    )


def _replay(
    gpu: Gpu, contest: Contest, calls: dict[_Key, Call], eager: dict[_Key, float]
) -> tuple[dict[_Key, float], dict[AllReduceStrategy, int]]:
    """The time of each call in a graph, and the elements that each replay of ours got wrong."""
    # Many short calls share a graph, or its launch would be all that is measured.
    repeats = {
        key: min(math.ceil(BATCH_SECONDS / eager[key]), _MAX_CALLS_IN_GRAPH) for key in calls
    }
    graphs = {key: gpu.capture(call, repeats[key]) for key, call in calls.items()}
    seconds = median_seconds({key: replay for key, (replay, _) in graphs.items()}, gpu.synchronize)

    wrong = {}
    for strategy in contest.ours:
        replay, result = graphs[strategy]
        reference.poison(shards_of(result))
        replay()
        wrong[strategy] = contest.count_wrong(result)
    return {key: seconds[key] / repeats[key] for key in calls}, wrong


def measure(case: Case, contest: Contest, hardware: Hardware, floors: Floors) -> list[Row]:
    """A row for each strategy."""
    extra_bytes, wrong = {}, {}
    for strategy, call in contest.ours.items():
        # Before the timed calls, so that scratch which grows and is then kept counts too.
        peak = hardware.peak_bytes(call)
        extra_bytes[strategy] = None if peak is None else max(peak - case.output_bytes, 0)
    held_bytes = hardware.peak_bytes(contest.hold) if contest.hold else None
    calls = contest.calls()
    seconds = {"eager": median_seconds(calls, hardware.synchronize)}

    for strategy, call in contest.ours.items():
        reference.poison(shards_of(call()))  # The allocator hands this memory to the next call.
        wrong[strategy] = contest.count_wrong(call())
    if isinstance(hardware, Gpu):
        seconds["graph"], wrong_in_graph = _replay(hardware, contest, calls, seconds["eager"])
        wrong = {strategy: max(wrong[strategy], wrong_in_graph[strategy]) for strategy in wrong}

    return [
        make_row(
            case, strategy, seconds, wrong[strategy], extra_bytes[strategy], floors, held_bytes
        )
        for strategy in contest.ours
    ]
