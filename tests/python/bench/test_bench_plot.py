"""`ttnn-ccl bench --plot`, and the progress of a run."""

import json
import sys
from pathlib import Path

import pytest
import torch

from ttnn_ccl._bench.cases.collective import CollectiveCase
from ttnn_ccl._bench.report import plot
from ttnn_ccl._bench.report.progress import with_progress
from ttnn_ccl._cli import main


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def test_a_saved_run_gives_the_same_plot(capsys):
    pytest.importorskip("matplotlib")
    options = "--op all_gather,reducer --sizes 1K,4K --peers stacked,per-update --json --plot"
    assert main(f"bench --backend cpu {options}".split()) == 0
    Path("run.json").write_text(saved := capsys.readouterr().out)
    for name in ("again.svg", "again.png"):
        assert main(["bench", "--from", "run.json", "--plot", name]) == 0

    svg = Path("ttnn-ccl-bench.svg").read_text()
    assert svg == Path("again.svg").read_text()
    assert Path("again.png").read_bytes().startswith(b"\x89PNG")
    for text in ("torch stacked", "floor", "ttnn_ccl, replication none", "4 KiB"):
        assert f">{text}</text>" in svg

    results = json.loads(saved)
    floor = plot.panels(results)["eager"]["all_gather, float32"]["floor"]
    assert floor[4096] == pytest.approx(9 * 4096 / results["floors"]["fill_gbps"] / 1e3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--plot a.txt", "use .svg or .png"),
        ("--plot absent/a.svg", "cannot be written: No such file"),
        ("--from other.json", "give --plot too"),
        ("--from absent.json --plot", "cannot be read"),
        ("--from other.json --plot", "is not the output of"),
        ("--from other.json --plot --sizes 1K", "--sizes does not apply to --from"),
    ],
)
def test_bad_requests_fail_before_the_run(capsys, options, message):
    pytest.importorskip("matplotlib")
    Path("other.json").write_text('{"label": "", "rows": [1]}')
    assert main(f"bench {options}".split()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert [each.name for each in Path().iterdir()] == ["other.json"]


def test_without_matplotlib(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert main(["bench", "--plot"]) == 1
    assert "pip install matplotlib" in capsys.readouterr().err


def test_a_terminal_gets_a_bar(monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    cases = [CollectiveCase("all_reduce", 2, torch.float32, (256,))] * 2
    assert with_progress(lambda case: [case], cases) == cases
    out, err = capsys.readouterr()
    assert (out, "1/2" in err, "all_reduce of 1 KiB" in err, "[1/2]" in err) == (
        "",
        True,
        True,
        False,
    )
