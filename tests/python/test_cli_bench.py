"""`ttnn-ccl bench`: its arithmetic, its checks and its peers, but never its speed."""

import contextlib
import json
import statistics

import pytest
import torch

import ttnn_ccl as ttnn
from ttnn_ccl.cli import bench, main
from ttnn_ccl.cli.bench import collectives, hardware, reference, timing
from ttnn_ccl.cli.bench.case import OPS, Case
from ttnn_ccl.cli.bench.peers import PEERS


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    monkeypatch.setattr(timing, "BATCH_SECONDS", 1e-5)
    monkeypatch.setattr(timing, "ROUNDS", 1)
    monkeypatch.setattr(collectives, "BATCH_SECONDS", 1e-4)
    for kind in (hardware.Cpu, hardware.Gpu):
        monkeypatch.setattr(kind, "beyond_cache_bytes", 1 << 16)


@pytest.fixture
def run(backend, capsys):
    def run(options, code=0):
        assert main(["bench", "--backend", backend, "--json", *options.split()]) == code
        return json.loads(capsys.readouterr().out)

    return run


def test_the_figures_follow_from_the_times(run, backend):
    results = run("--mesh 4 --min 1K --max 8K --dtype float32")
    rows = results["rows"]
    assert [(row["op"], row["size"]) for row in rows] == [
        (op, size) for op in OPS for size in (1024, 4096, 8192)
    ]
    for row in rows:
        assert list(row["timings"]) == (["eager"] if backend == "cpu" else ["eager", "graph"])
        eager = row["timings"]["eager"]
        algbw = row["size"] / eager["time_us"] / 1e3
        bus, traffic = (1.5, 8) if row["op"] == "all_reduce" else (0.75, 5)
        floor = results["floors"]["fill_gbps" if row["op"] == "all_gather" else "copy_gbps"]
        assert row["count"] == row["size"] // 4
        assert eager["algbw_gbps"] == pytest.approx(algbw)
        assert eager["busbw_gbps"] == pytest.approx(algbw * bus)
        assert eager["floor_share"] == pytest.approx(algbw * traffic / floor)

    summary = results["summary"][0]
    eager = [row["timings"]["eager"] for row in rows]
    ratios = [each["peers"][summary["peer"]]["time_us"] / each["time_us"] for each in eager]
    assert summary["geometric_mean"] == pytest.approx(statistics.geometric_mean(ratios))
    assert summary["worst"] == pytest.approx(min(ratios))


@pytest.mark.parametrize(
    "options",
    [
        "--mesh 1 --math-op mean",
        "--mesh 5 --dtype bfloat16 --math-op mean --strategy twoshot",
        "--mesh 2x4 --dtype float16 --dim last --row-bytes 10 --form list",
        "--mesh 13 --dtype float32 --strategy oneshot",
        "--mesh 7 --dtype float32 --topology ring --num-links 2",
        "--mesh 6 --dtype bfloat16 --topology line --math-op prod --dim last",
        "--mesh 3 --dtype float64 --math-op min",
        "--dtype int8",
        "--dtype uint8 --math-op prod",
        "--dtype int64 --math-op max",
    ],
)
def test_results_match_the_reference(run, options):
    results = run(f"--sizes 1,5000 {options}")
    assert [row["wrong"] for row in results["rows"]] == [0] * 6


def test_the_table(capsys):
    command = "bench --backend cpu --execution concurrent --mesh 3 --op all_reduce --sizes 3K"
    assert main(command.split()) == 0
    out, err = capsys.readouterr()
    assert "execution concurrent" in out
    names, _, row = [line.split() for line in out.splitlines() if line[:1] not in "#"]
    assert names[:8] == ["size", "count", "type", "redop", "time", "algbw", "busbw", "#wrong"]
    assert [*row[:4], row[7]] == ["3072", "768", "float32", "sum", "0"]
    assert err == "[1/1] all_reduce of 3 KiB\n"


def test_one_wrong_bit_fails_the_run(run, monkeypatch):
    all_gather = ttnn.all_gather

    def off_by_a_bit(*args, **options):
        shards = all_gather(*args, **options)
        shards[-1].view(torch.int32)[-1:].bitwise_xor_(1)
        return shards

    monkeypatch.setattr(ttnn, "all_gather", off_by_a_bit)
    results = run("--sizes 1K --dtype float32 --form list", code=1)
    assert [row["wrong"] for row in results["rows"]] == [1, 0, 0]


def test_a_sum_in_another_order_fails_the_run(run, monkeypatch):
    all_reduce = ttnn.all_reduce
    monkeypatch.setattr(
        ttnn, "all_reduce", lambda tensor, **_: all_reduce(tensor, topology=ttnn.Topology.Linear)
    )
    assert run("--op all_reduce --sizes 4K --dtype float32", code=1)["wrong"] > 0


def test_scratch_that_grows_is_reported(run, monkeypatch):
    options = "--op all_reduce --mesh 2 --sizes 8M --form list"
    lean = run(options)["rows"][0]["extra_bytes"]
    if lean is None:
        pytest.skip("this system does not report peak memory")
    assert lean < 8 << 20

    all_reduce = ttnn.all_reduce
    monkeypatch.setattr(ttnn, "all_reduce", lambda x, **_: all_reduce(all_reduce(x)))
    assert run(options, code=1)["rows"][0]["extra_bytes"] > 12 << 20


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("math_op", ttnn.ReduceType)
@pytest.mark.parametrize(("devices", "row_bytes"), [(1, None), (4, None), (4, 12)])
def test_every_peer_writes_every_output(backend, op, math_op, devices, row_bytes):
    fields = {"op": op, "math_op": math_op, "topology": ttnn.Topology.Ring}  # Exact inputs.
    case = Case.of_size(500, row_bytes, devices=devices, dtype=torch.float32, **fields)
    inputs = reference.make_inputs(case, torch.device(backend))
    expected = reference.expected_outputs(case, inputs)
    outputs = torch.empty(devices, *case.output_shape, device=backend)
    for peer in PEERS.values():
        for name, call in peer(case, torch.stack(inputs), outputs).items():
            outputs.fill_(torch.nan)
            call()
            assert reference.count_wrong(outputs, expected) == 0, name


@pytest.mark.parametrize("replays", [True, False])
def test_a_graph_is_timed_and_must_rewrite_its_outputs(monkeypatch, capsys, replays):
    class PretendGpu(hardware.Cpu, hardware.Gpu):
        def capture(self, call, repeats):
            result = call()

            def replay():
                fresh = call()
                if replays and isinstance(result, ttnn.Tensor):
                    result._data.copy_(fresh._data)

            return replay, result

    monkeypatch.setattr(bench, "hardware_of", lambda mesh: contextlib.nullcontext(PretendGpu(mesh)))
    assert main(["bench", "--backend", "cpu", "--sizes", "1K"]) == (0 if replays else 1)
    assert capsys.readouterr().out.count("replayed from a CUDA graph") == 3
