"""Measures one case of all_gather, reduce_scatter or all_reduce."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch

import ttnn_ccl
from ttnn_ccl import OutOfMemoryError, Tensor
from ttnn_ccl.cli._text import format_bytes
from ttnn_ccl.cli.bench import reference
from ttnn_ccl.cli.bench.case import Case
from ttnn_ccl.cli.bench.floors import Floors
from ttnn_ccl.cli.bench.hardware import Gpu, Hardware
from ttnn_ccl.cli.bench.peers import PEERS
from ttnn_ccl.cli.bench.report import PeerTiming, Row, Timing
from ttnn_ccl.cli.bench.timing import BATCH_SECONDS, Call, median_seconds

_Key = tuple[str, str]  # Who is timed, and in which formulation.
_OURS = ("ttnn_ccl", "")
_MAX_CALLS_IN_GRAPH = 50


def _our_call(case: Case, tensor: Tensor) -> Call:
    options: dict[str, Any] = {"topology": case.topology, "num_links": case.num_links}
    if case.reduces:
        options["math_op"] = case.math_op
    if case.op == "all_reduce":
        options["strategy"] = case.strategy
    else:
        options["dim"] = -1
    op = getattr(ttnn_ccl, case.op)
    if case.as_list:
        return partial(op, list(_shards(tensor)), mesh_device=tensor.device(), **options)
    return partial(op, tensor, **options)


def _shards(result: Any) -> Sequence[torch.Tensor]:
    return result._shards("bench") if isinstance(result, Tensor) else list(result)


def _timing(case: Case, seconds: dict[_Key, float], floors: Floors) -> Timing:
    ours = seconds[_OURS]
    peers = {}
    for peer in PEERS:
        fastest, way = min((time, way) for (who, way), time in seconds.items() if who == peer)
        peers[peer] = PeerTiming(fastest * 1e6, way, fastest / ours)
    algbw = case.size / ours / 1e9
    least_traffic_gbps = (case.input_bytes + case.output_bytes) / ours / 1e9
    share = least_traffic_gbps / (floors.copy_gbps if case.reduces else floors.fill_gbps)
    return Timing(ours * 1e6, algbw, algbw * case.bus_factor, share, peers)


def _replay(
    gpu: Gpu, calls: dict[_Key, Call], eager: dict[_Key, float], expected: Sequence[torch.Tensor]
) -> tuple[dict[_Key, float], int]:
    """The time of each call in a graph, and the elements that a replay of ours got wrong."""
    # Many short calls share a graph, or its launch would be all that is measured.
    repeats = {
        key: min(math.ceil(BATCH_SECONDS / eager[key]), _MAX_CALLS_IN_GRAPH) for key in calls
    }
    graphs = {key: gpu.capture(call, repeats[key]) for key, call in calls.items()}
    seconds = median_seconds({key: replay for key, (replay, _) in graphs.items()}, gpu.synchronize)

    replay, result = graphs[_OURS]
    reference.poison(_shards(result))
    replay()
    wrong = reference.count_wrong(_shards(result), expected)
    return {key: seconds[key] / repeats[key] for key in calls}, wrong


def check_runs(case: Case, hardware: Hardware) -> None:
    """Raises now, and not at the end of a long run, if the case cannot be measured."""
    # Ours and the peers' outputs, one more in a graph, and the reference's float32 temporaries.
    needed = case.input_bytes + 3 * case.output_bytes + 6 * max(case.size, 4 * case.count)
    if needed > hardware.memory_bytes():
        raise OutOfMemoryError(
            f"bench: {case} on {case.devices} devices needs about {format_bytes(needed)} of "
            f"memory, and there is {format_bytes(hardware.memory_bytes())}; lower --max or --sizes"
        )
    tiny = replace(case, shape=(case.devices,))
    ones = torch.ones(tiny.input_shape, dtype=case.dtype)
    _our_call(tiny, ttnn_ccl.from_torch(ones, device=hardware.mesh))()


def measure(case: Case, hardware: Hardware, floors: Floors) -> Row:
    inputs = reference.make_inputs(case, hardware.place)
    expected = reference.expected_outputs(case, inputs)
    tensor = ttnn_ccl.from_callback(inputs.__getitem__, device=hardware.mesh)
    ours = _our_call(case, tensor)
    # The first call at this size, so that scratch which grows and is then kept counts too.
    peak = hardware.peak_bytes(ours)

    stack = tensor._live("bench")
    assert isinstance(stack, torch.Tensor)
    outputs = hardware.empty_stack(case.output_shape, case.dtype)
    calls = {_OURS: ours}
    for peer, formulations in PEERS.items():
        calls |= {(peer, way): call for way, call in formulations(case, stack, outputs).items()}
    seconds = {"eager": median_seconds(calls, hardware.synchronize)}

    reference.poison(_shards(ours()))  # The allocator hands this memory to the next call.
    wrong = reference.count_wrong(_shards(ours()), expected)
    if isinstance(hardware, Gpu):
        seconds["graph"], wrong_in_graph = _replay(hardware, calls, seconds["eager"], expected)
        wrong = max(wrong, wrong_in_graph)

    return Row(
        op=case.op,
        size=case.size,
        count=case.count,
        shape=case.shape,
        type=str(case.dtype).removeprefix("torch."),
        redop=case.math_op.name.lower() if case.reduces else "none",
        wrong=wrong,
        extra_bytes=None if peak is None else max(peak - case.output_bytes, 0),
        timings={mode: _timing(case, times, floors) for mode, times in seconds.items()},
    )
