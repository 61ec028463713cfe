"""Lists what this installation can run on: backends, instruction sets and GPUs."""

import argparse
import json

from ttnn_ccl._bench.machine import describe_machine
from ttnn_ccl._bench.text import format_bytes
from ttnn_ccl._cli.arguments import add_json

add_arguments = add_json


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
