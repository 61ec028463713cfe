"""Checks an installed copy of the package: that it is whole, has nothing extra, and computes."""

import importlib
import importlib.metadata
import sys
from pathlib import Path

import torch

import ttnn_ccl

assert Path(ttnn_ccl.__file__).is_relative_to(sys.prefix), f"imported {ttnn_ccl.__file__}"

# pip adds the bytecode and the command itself.
files = {
    str(file)
    for file in importlib.metadata.files("ttnn_ccl") or []
    if file.hash and file.name != "ttnn-ccl" and not file.parts[0].endswith(".dist-info")
}
root = Path(__file__).parents[1]
expected = {
    "ttnn_ccl/py.typed",
    "ttnn_ccl/_core.pyi",
    f"ttnn_ccl/{Path(ttnn_ccl._core.__file__).name}",
    *(str(path.relative_to(root)) for path in root.glob("ttnn_ccl/**/*.py")),
    *(f"ttnn_ccl/{path.relative_to(root)}" for path in root.glob("models/**/*.py")),
}
assert files == expected, f"missing: {expected - files}; unexpected: {files - expected}"

importlib.import_module("ttnn_ccl.models.llama")
total = ttnn_ccl.all_reduce([torch.ones(4), torch.ones(4)])
assert total[1].tolist() == [2, 2, 2, 2]
