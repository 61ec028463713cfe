"""Lists what this installation can run on: backends, instruction sets and GPUs."""

import argparse
import json
import platform
from pathlib import Path
from typing import Any

import torch

import ttnn_ccl
from ttnn_ccl import _core
from ttnn_ccl._cli.arguments import add_json
from ttnn_ccl._cli.text import format_bytes
from ttnn_ccl._mesh.backends import default_backend, why_cuda_is_unusable


def _cpu_name() -> str:
    for line in Path("/proc/cpuinfo").read_text().splitlines():
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.machine()  # AArch64 gives no name.


def describe_machine() -> dict[str, Any]:
    reason = why_cuda_is_unusable()
    return {
        "version": ttnn_ccl.__version__,
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "backends": ["cpu"] if reason else ["cpu", "cuda"],
        "default_backend": default_backend(),
        "why_cuda_is_unusable": reason or None,
        "cpu": _cpu_name(),
        "threads": torch.get_num_threads(),
        "isa": _core.active_isa(),
        "available_isas": _core.available_isas(),
        "cuda_architectures": _core.cuda_architectures() or None,
        "gpus": [
            {"name": name, "compute_capability": capability, "memory_bytes": memory}
            for name, capability, memory in _core.gpus()
        ],
    }


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_json(parser)


def run(args: argparse.Namespace) -> int:
    machine = describe_machine()
    if args.json:
        print(json.dumps(machine, indent=2))
        return 0
    lines = {
        "ttnn_ccl": f"{machine['version']} (Python {machine['python']}, torch {machine['torch']})",
        "backends": f"{', '.join(machine['backends'])} (default: {machine['default_backend']})",
        "CPU": machine["cpu"],
        "threads": machine["threads"],
        "instruction set": f"{machine['isa']} (available: {', '.join(machine['available_isas'])})",
        "CUDA": machine["why_cuda_is_unusable"] or "usable",
        "CUDA built for": machine["cuda_architectures"] or "nothing",
    }
    for index, gpu in enumerate(machine["gpus"]):
        memory = format_bytes(gpu["memory_bytes"])
        lines[f"cuda:{index}"] = f"{gpu['name']}, sm_{gpu['compute_capability']}, {memory}"
    for name, value in lines.items():
        print(f"{name:<16} {value}")
    return 0
