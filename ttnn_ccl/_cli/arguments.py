"""Argument types and options that the subcommands share."""

import argparse
import re
from collections.abc import Callable, Mapping
from typing import TypeVar

from ttnn_ccl import AllReduceStrategy, DataType, MeshShape, Topology, _core
from ttnn_ccl._base.dtypes import BLOCK_FLOATS

_Value = TypeVar("_Value")

TOPOLOGIES = {
    "ring": Topology.Ring,
    "line": Topology.Linear,
    "linear": Topology.Linear,
    "direct": Topology.Direct,
}
STRATEGIES = {each.name.lower(): each for each in AllReduceStrategy}
DTYPES = {dtype.value: dtype for dtype in DataType if dtype not in BLOCK_FLOATS}


def positive_int(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive integer")
    return int(text)


def int_up_to(limit: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or not 1 <= int(text) <= limit:
            raise argparse.ArgumentTypeError(f"{text!r} is out of range; use 1 to {limit}")
        return int(text)

    return parse


def mesh_shape(text: str) -> MeshShape:
    """Parses "2x4", or "8", which means 1x8."""
    match = re.fullmatch(r"(?:(\d+)x)?(\d+)", text, re.IGNORECASE)
    if match is None:
        raise argparse.ArgumentTypeError(f"{text!r} is not a mesh shape; use 8, 1x8 or 2x4")
    shape = MeshShape(int(match[1] or 1), int(match[2]))
    if not 1 <= shape.mesh_size() <= _core.MAX_DEVICES:
        raise argparse.ArgumentTypeError(
            f"{text!r} has {shape.mesh_size()} devices; use 1 to {_core.MAX_DEVICES}"
        )
    return shape


def byte_size(text: str) -> int:
    """Parses "512", "16KiB" or "1M". Every unit is a power of 1024, as in nccl-tests."""
    match = re.fullmatch(r"(\d+) ?(?:([kmg])(?:i?b)?|b?)", text.lower())
    if match is None or int(match[1]) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size; use 512, 16KiB, 1M or 2GiB")
    size = int(match[1]) << 10 * " kmg".index(match[2] or " ")
    if size > 1 << 50:
        raise argparse.ArgumentTypeError(f"{text!r} is too large; use at most 2^50 bytes")
    return size


def one_of(choices: Mapping[str, _Value]) -> Callable[[str], _Value]:
    """Parses a key of `choices`, in any case, to its value."""

    def parse(text: str) -> _Value:
        if text.lower() not in choices:
            raise argparse.ArgumentTypeError(f"{text!r} is unknown; use {', '.join(choices)}")
        return choices[text.lower()]

    return parse


def list_of(item: Callable[[str], _Value]) -> Callable[[str], tuple[_Value, ...]]:
    """Parses items with commas between them, and drops repeats."""
    return lambda text: tuple(dict.fromkeys(item(part.strip()) for part in text.split(",")))


def add_backend(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--backend",
        help="cpu, cuda or cuda:N (default: $TTNN_CCL_BACKEND, else cuda if usable, else cpu)",
    )


def add_topology(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--topology",
        type=one_of(TOPOLOGIES),
        default=Topology.Direct,
        help="ring, line or direct (default: direct)",
    )


def add_json(parser: argparse._ActionsContainer) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object")
