"""Prints the verified program of a collective: each rank's steps, and each link's traffic."""

import argparse
import re
from collections import defaultdict
from collections.abc import Sequence

from ttnn_ccl import ArgumentError, _core
from ttnn_ccl._base.dtypes import to_torch_dtype
from ttnn_ccl._bench.text import format_bytes, format_table, plural
from ttnn_ccl._cli.arguments import DTYPES, STRATEGIES, add_topology, byte_size, int_up_to, one_of

# In the order of the C++ enum. A sender is the first rank, and a receiver the last.
_OPS = ("all_gather", "reduce_scatter", "all_reduce", "all_to_all", "broadcast", "point_to_point")
_MAX_RANKS = 8
_MAX_STEPS = 48
_MAX_LINKS = 16
_FLOAT32_BYTES = 4
# More than eight operands, such as "slot0@1 + slot0@2 + ...": the first two, and the last.
_LONG_LIST = re.compile(r"([\w@]+(, | \+ )[\w@]+)(?:\2[\w@]+){6,}(\2[\w@]+)")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--op", choices=_OPS, default="all_reduce", help="(default: all_reduce)")
    add_topology(parser)
    add(
        "--strategy",
        type=one_of(STRATEGIES),
        default="auto",
        help="for all_reduce: auto, oneshot or twoshot (default: auto)",
    )
    add(
        "--devices",
        type=int_up_to(_core.MAX_DEVICES),
        default=4,
        help="the size of the group (default: 4)",
    )
    add(
        "--size",
        type=byte_size,
        default="1MiB",
        help="of a gather's output or a reduction's input, on one device (default: 1MiB)",
    )
    add("--dtype", type=one_of(DTYPES), default="float32", help="(default: float32)")
    add(
        "--num-links",
        type=int_up_to(_core.MAX_LINKS),
        default=1,
        help="the lanes of each link (default: 1)",
    )
    add(
        "--zero-copy",
        action="store_true",
        help="the program for peers that reach each other's tensors",
    )
    add("--rank", type=int, help="print only this rank's steps and links")
    add("--full", action="store_true", help="do not shorten a large program")


def _shortened(lines: list[str], limit: int, noun: str) -> list[str]:
    if len(lines) <= limit:
        return lines
    kept = limit // 4
    return [*lines[:kept], f"  ... {len(lines) - 2 * kept} more {noun}s", *lines[-kept:]]


def _print_steps(rank: int, steps: Sequence[str], full: bool) -> None:
    lines = [f"{number:>5}  {step}" for number, step in enumerate(steps)]
    if not full:
        lines = [_LONG_LIST.sub(r"\1\2...\3", line) for line in lines]
        lines = _shortened(lines, _MAX_STEPS, "step")
    print(f"\nrank {rank}: {plural(len(steps), 'step')}", *lines, sep="\n")


def _print_links(links: dict[str, tuple[int, int, int]], lanes: int, full: bool) -> None:
    """`links` has the transfers, signals and bytes of each. Those alike share a row if many."""
    if not links:
        print("\nNo link is used.")
        return
    grouped = not full and len(links) > _MAX_LINKS
    alike = defaultdict(list)
    for name, traffic in links.items():
        alike[traffic, None if grouped else name].append(name)

    rows: list[list[object]] = [["link", "transfers", "signals", "bytes", "bytes a lane"]]
    for ((transfers, signals, size), _), names in alike.items():
        name = names[0] if len(names) == 1 else f"{names[0]} and {len(names) - 1} like it"
        rows.append([name, transfers, signals, f"{size:,}", f"{-(-size // lanes):,}"])
    lines = format_table([row if lanes > 1 else row[:-1] for row in rows]).splitlines()
    sizes = [size for _, _, size in links.values()]
    print("", *(lines if full else _shortened(lines, _MAX_LINKS + 1, "row")), sep="\n")
    print(
        f"\n{format_bytes(sum(sizes))} over {plural(len(links), 'link')}; "
        f"the busiest carries {format_bytes(max(sizes))}."
    )


def run(args: argparse.Namespace) -> int:
    if args.rank is not None and not 0 <= args.rank < args.devices:
        raise ArgumentError(
            f"show: --rank {args.rank} is out of range; use 0 to {args.devices - 1}"
        )
    dtype = to_torch_dtype("show", args.dtype)
    partial_bytes = max(dtype.itemsize, _FLOAT32_BYTES if dtype.is_floating_point else 0)
    count = -(-args.size // dtype.itemsize)
    program = _core.describe_program(
        _OPS.index(args.op),
        args.topology.value,
        args.strategy.value,
        args.devices,
        count,
        dtype.itemsize,
        args.zero_copy,
    )
    print(
        f"{program['title']}: {format_bytes(count * dtype.itemsize)} of {args.dtype.value}, "
        f"{plural(program['slots'], 'slot')} a rank"
    )
    if args.num_links > 1:
        print(f"Each of the {args.num_links} lanes runs these steps, on alternate pieces.")

    ranks = range(args.devices) if args.rank is None else [args.rank]
    if len(ranks) > _MAX_RANKS and not args.full:
        ranks = [0, args.devices // 2, args.devices - 1]
        print("These are the first, middle and last ranks; --rank or --full shows others.")
    for rank in ranks:
        _print_steps(rank, program["steps"][rank], args.full)

    links = {
        f"{link['sender']} -> {link['receiver']}": (
            link["transfers"],
            link["signals"],
            link["elements"] * dtype.itemsize + link["partial_elements"] * partial_bytes,
        )
        for link in program["links"]
        if args.rank in (None, link["sender"], link["receiver"])
    }
    _print_links(links, args.num_links, args.full)
    return 0
