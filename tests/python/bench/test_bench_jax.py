"""JAX as a peer of `ttnn-ccl bench`. One worker serves all these tests, as it is slow to start."""

import contextlib
import itertools
import json
import sys

import pytest
import torch

from ttnn_ccl import Error, ReduceType
from ttnn_ccl._bench import plan, timing
from ttnn_ccl._bench.cases.collective import CollectiveCase
from ttnn_ccl._bench.peers import remote
from ttnn_ccl._bench.settings import Peer
from ttnn_ccl._cli import main

DEVICES = 3


@pytest.fixture(scope="module")
def worker():
    if reason := plan.why_left_out(Peer.JAX, [], "cpu"):
        pytest.skip(f"JAX: {reason}")
    with remote.start_jax(DEVICES) as worker:
        yield worker


def test_it_is_a_peer_by_default_and_has_a_summary(worker, monkeypatch, capsys):
    monkeypatch.setattr(remote, "start_jax", lambda _: contextlib.nullcontext(worker))
    assert main(f"bench --backend cpu --mesh {DEVICES} --sizes 1K --json".split()) == 0
    results = json.loads(capsys.readouterr().out)
    peers = [row["timings"]["eager"]["peers"] for row in results["rows"]]
    summaries = {each["peer"]: each for each in results["summary"]}
    worst = min(each[name]["speedup"] for each in peers for name in ("torch by hand", "JAX"))
    assert summaries["the faster of torch by hand and JAX"]["worst"] == worst
    assert "the fastest peer" in summaries


@pytest.mark.parametrize(
    ("op", "math_op", "dtype"),
    [
        ("all_gather", ReduceType.Sum, torch.int64),
        ("reduce_scatter", ReduceType.Mean, torch.bfloat16),
        ("all_reduce", ReduceType.Prod, torch.uint8),
    ],
)
def test_every_formulation_passes_its_check(worker, op, math_op, dtype):
    case = CollectiveCase(op, DEVICES, dtype, plan.shape_of(500, 16, DEVICES, dtype), math_op)
    assert worker.formulations(case)


def test_a_failure_in_the_worker_is_an_error(worker):
    with pytest.raises(Error, match="the peer JAX failed"):
        worker.formulations(
            CollectiveCase("reduce_scatter", DEVICES, torch.float32, (DEVICES + 1,))
        )


def test_without_it_there_is_a_note_or_an_error(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "jax", None)
    command = "bench --backend cpu --op all_gather --sizes 1K"
    assert main(command.split()) == 0
    assert "# JAX is left out: it is absent (pip install jax)" in capsys.readouterr().out
    assert main(f"{command} --peers jax".split()) == 1
    assert "JAX cannot be a peer: it is absent" in capsys.readouterr().err


def test_a_pause_comes_between_the_turns_of_two_processes(monkeypatch):
    events = []
    monkeypatch.setattr(timing.time, "sleep", lambda _: events.append("pause"))
    calls = {
        "ours": lambda: events.append("here"),
        "torch": lambda: events.append("here"),
        "jax": timing.RemoteCall(lambda _: events.append("there") or 1.0),
    }
    timing.median_seconds(calls, torch.device("cpu"))
    turns = [event for event, _ in itertools.groupby(events)]
    assert turns[-5:] == ["there", "pause", "here", "pause", "there"]
