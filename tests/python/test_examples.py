"""The examples run, and each checks its result against torch on a single device."""

import runpy
import sys
from pathlib import Path

import pytest

import ttnn_ccl

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize(
    "name", ["mlp_2024", "decoder_block", "mlp_8x4", "gradient_accumulation", "embedding_gradient"]
)
def test_example_matches_torch(name, backend, monkeypatch, capsys):
    monkeypatch.setenv("TTNN_CCL_BACKEND", backend)
    monkeypatch.setitem(sys.modules, "ttnn", ttnn_ccl)
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    assert "Matches torch" in capsys.readouterr().out
