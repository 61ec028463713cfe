"""The `ttnn-ccl` command: its arguments, its exits, `info` and `show`."""

import argparse
import json
import subprocess
import sys

import pytest

import ttnn_ccl as ttnn
from ttnn_ccl import _core
from ttnn_ccl._cli import arguments, info, main


@pytest.fixture
def show(capsys):
    def run(options):
        assert main(["show", *options.split()]) == 0
        return capsys.readouterr().out

    return run


def bytes_by_link(text):
    rows = [line.split() for line in text.splitlines()]
    return {
        (int(row[0]), int(row[2])): int(row[5].replace(",", ""))
        for row in rows
        if row[1:2] == ["->"]
    }


@pytest.mark.parametrize(
    ("text", "size"),
    [("512", 512), ("3B", 3), ("16KiB", 16 << 10), ("1M", 1 << 20), ("2 gb", 2 << 30)],
)
def test_sizes(text, size):
    assert arguments.byte_size(text) == size


def test_mesh_shapes():
    assert list(map(arguments.mesh_shape, ["8", "1x8", "2X4"])) == [(1, 8), (1, 8), (2, 4)]


def test_topologies_in_any_case():
    parser = argparse.ArgumentParser()
    arguments.add_topology(parser)
    assert parser.parse_args([]).topology is ttnn.Topology.Direct
    for name in ("line", "Linear", "LINE"):
        assert parser.parse_args(["--topology", name]).topology is ttnn.Topology.Linear


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("", "required: COMMAND"),
        ("bench --mesh 2x2x2", "'2x2x2' is not a mesh shape"),
        ("bench --mesh 0", "has 0 devices; use 1 to 256"),
        ("bench --mesh 16x17", "has 272 devices; use 1 to 256"),
        ("bench --sizes 1K,0", "'0' is not a size"),
        ("bench --op scatter", "'scatter' is unknown; use all_gather, "),
        ("show --topology star", "'star' is unknown; use ring, "),
        ("show --size 9999999999G", "too large"),
        ("show --num-links 33", "use 1 to 32"),
    ],
)
def test_bad_usage(command, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(command.split())
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("show --rank 4", "--rank 4 is out of range; use 0 to 3"),
        ("show --topology ring --strategy oneshot", "ONESHOT needs a link"),
        ("show --topology ring --zero-copy", "is always staged"),
        ("bench --backend tpu", "backend 'tpu' is unknown"),
        ("bench --min 2M --max 1M", "--min 2 MiB is above --max 1 MiB"),
        ("bench --sizes 1K --max 1M", "give a list or a range"),
        ("bench --sizes 1K,9000G", "needs about"),
        ("bench --op all_reduce_fused --rows 1,1000000000", "lower --rows"),
        ("bench --op all_reduce_fused --fusion residual_rms_norm_quant_nvfp4 --hidden 24", "16"),
        ("bench --op all_reduce_fused --topology ring", "--topology does not apply"),
        ("bench --rows 8", "it is for --op all_reduce_fused"),
        ("bench --dtype int32 --math-op mean", "Mean is not defined for int32"),
    ],
)
def test_an_error_is_one_line(command, message, capsys):
    assert main(command.split()) == 1
    out, err = capsys.readouterr()
    assert out == ""
    assert err.count("\n") == 1
    assert message in err


def test_version(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out == f"ttnn-ccl {ttnn.__version__}\n"


def test_ctrl_c_ends_quietly(monkeypatch, capsys):
    def interrupted(args):
        raise KeyboardInterrupt

    monkeypatch.setattr(info, "run", interrupted)
    assert main(["info"]) == 130
    assert capsys.readouterr() == ("", "")


def test_a_closed_pipe_ends_quietly():
    command = [sys.executable, "-m", "ttnn_ccl", "show"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""
    assert process.returncode == 141


def test_info(capsys):
    assert main(["info", "--json"]) == 0
    machine = json.loads(capsys.readouterr().out)
    assert machine["isa"] == _core.active_isa()
    assert ("cuda" in machine["backends"]) == (machine["why_cuda_is_unusable"] is None)

    assert main(["info"]) == 0
    text = capsys.readouterr().out
    assert machine["isa"] in text
    assert (machine["why_cuda_is_unusable"] or machine["gpus"][0]["name"]) in text


def test_show_a_direct_gather(show):
    text = show("--op all_gather --devices 3 --size 3KiB")
    assert text.startswith("direct all_gather on 3 ranks: 3 KiB of float32")
    assert all(f"rank {rank}: " in text for rank in range(3))
    assert bytes_by_link(text) == {(a, b): 1024 for a in range(3) for b in range(3) if a != b}


def test_show_a_zero_copy_all_reduce(show):
    text = show("--devices 2 --zero-copy")
    assert text.startswith("zero-copy two-shot all_reduce on 2 ranks: 1 MiB of float32, 0 slots")
    assert "reduce chunk 1: input@0 + input@1 -> output@0, output@1" in text


@pytest.mark.parametrize(("dtype", "partial_bytes"), [("bfloat16", 2048), ("int16", 1024)])
def test_show_counts_partial_sums_of_narrow_floats_as_float32(show, dtype, partial_bytes):
    links = bytes_by_link(
        show(f"--op reduce_scatter --topology line --devices 3 --size 3KiB --dtype {dtype}")
    )
    assert links[0, 1] == 2 * 1024  # Rank 0's own chunks 1 and 2.
    assert links[1, 2] == partial_bytes


def test_show_one_rank(show):
    text = show("--topology ring --devices 6 --rank 2 --num-links 2")
    assert text.count("\nrank ") == 1
    assert "2 lanes" in text
    assert set(bytes_by_link(text)) == {(1, 2), (2, 1), (2, 3), (3, 2)}


@pytest.mark.parametrize("topology", ["ring", "line", "direct"])
def test_show_shortens_a_large_group_unless_told_not_to(show, topology):
    lines = show(f"--devices 40 --topology {topology}").splitlines()
    assert len(lines) < 120
    assert max(map(len, lines)) <= 100
    full = show(f"--devices 40 --topology {topology} --full")
    assert full.count("\nrank ") == 40
    assert "..." not in full
