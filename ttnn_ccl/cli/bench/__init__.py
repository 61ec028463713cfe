"""Times the collectives beside their peers and floors, and checks every bit of their results."""

import argparse
import json
import sys
from collections.abc import Iterator
from typing import Any

import ttnn_ccl
from ttnn_ccl import ArgumentError, DataType, MeshDevice, ReduceType, _core
from ttnn_ccl._dtypes import to_torch_dtype
from ttnn_ccl.cli import _arguments as arguments
from ttnn_ccl.cli._text import format_bytes
from ttnn_ccl.cli.bench import collectives, report
from ttnn_ccl.cli.bench.case import OPS, Case
from ttnn_ccl.cli.bench.floors import measure_floors
from ttnn_ccl.cli.bench.hardware import hardware_of
from ttnn_ccl.cli.info import describe_machine

# The dtype, and the smallest and largest size.
_DEFAULTS = {
    "cpu": (DataType.FLOAT32, 1 << 10, 64 << 20),
    "cuda": (DataType.BFLOAT16, 16 << 10, 256 << 20),
}
_SIZE_FACTOR = 4
# torch cannot add the others, so they would have no peer.
_DTYPES = {
    name: dtype
    for name, dtype in arguments.DTYPES.items()
    if dtype not in (DataType.FLOAT8_E4M3FN, DataType.UINT16, DataType.UINT32)
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_json(parser)

    mesh = parser.add_argument_group("the mesh")
    arguments.add_backend(mesh)
    mesh.add_argument("--mesh", type=arguments.mesh_shape, default="1x8", help="(default: 1x8)")
    mesh.add_argument("--execution", choices=("tiled", "concurrent"), help="(default: tiled)")

    tensors = parser.add_argument_group(
        "the tensors", "A size is that of a gather's output or a reduction's input, on one device."
    )
    size = arguments.byte_size
    tensors.add_argument("--sizes", type=arguments.list_of(size), help="such as 16KiB,1M")
    tensors.add_argument("--min", type=size, help="(default: 1KiB on the CPU, 16KiB on CUDA)")
    tensors.add_argument("--max", type=size, help="(default: 64MiB on the CPU, 256MiB on CUDA)")
    tensors.add_argument(
        "--dtype",
        type=arguments.one_of(_DTYPES),
        help="(default: float32 on the CPU, bfloat16 on CUDA)",
    )
    tensors.add_argument(
        "--dim",
        choices=("first", "last"),
        default="first",
        help="to gather or scatter (default: first)",
    )
    tensors.add_argument(
        "--row-bytes",
        type=size,
        default="2KiB",
        help="with --dim last, each device's part of a row (default: 2KiB)",
    )
    tensors.add_argument(
        "--form",
        choices=("mesh", "list"),
        default="mesh",
        help="a mesh tensor, or a list of torch tensors (default: mesh)",
    )

    calls = parser.add_argument_group("the calls")
    calls.add_argument(
        "--op",
        type=arguments.list_of(arguments.one_of({op: op for op in OPS})),
        default=list(OPS),
        help=f"one or more, with commas (default: {','.join(OPS)})",
    )
    arguments.add_topology(calls)
    arguments.add_strategy(calls)
    calls.add_argument(
        "--num-links", type=arguments.int_up_to(_core.MAX_LINKS), help="(default: the op's choice)"
    )
    calls.add_argument(
        "--math-op",
        type=arguments.one_of({each.name.lower(): each for each in ReduceType}),
        default=ReduceType.Sum,
        help="sum, mean, max, min or prod (default: sum)",
    )


def _sizes(args: argparse.Namespace, smallest: int, largest: int) -> Iterator[int]:
    if args.sizes:
        if args.min or args.max:
            raise ArgumentError("bench: --sizes came with --min or --max; give a list or a range")
        yield from args.sizes
        return
    size = args.min or min(smallest, args.max or smallest)
    last = args.max or max(largest, size)
    if size > last:
        raise ArgumentError(
            f"bench: --min {format_bytes(size)} is above --max {format_bytes(last)}; swap them"
        )
    while size < last:
        yield size
        size *= _SIZE_FACTOR
    yield last


def _cases(args: argparse.Namespace, mesh: MeshDevice) -> list[Case]:
    dtype, smallest, largest = _DEFAULTS[mesh.backend]
    cases = (
        Case.of_size(
            size,
            args.row_bytes if args.dim == "last" else None,
            op=op,
            devices=mesh.get_num_devices(),
            dtype=to_torch_dtype("bench", args.dtype or dtype),
            math_op=args.math_op,
            topology=args.topology,
            strategy=args.strategy,
            num_links=args.num_links,
            as_list=args.form == "list",
        )
        for op in args.op
        for size in _sizes(args, smallest, largest)
    )
    return list(dict.fromkeys(cases))  # Rounding can make two sizes one.


def _settings(args: argparse.Namespace, mesh: MeshDevice) -> dict[str, Any]:
    return {
        "backend": mesh.backend,
        "mesh": str(mesh.shape),
        "execution": mesh.execution,
        "topology": args.topology.name.lower(),
        "strategy": args.strategy.name.lower(),
        "num_links": args.num_links,
        "dim": args.dim,
        "row_bytes": args.row_bytes if args.dim == "last" else None,
        "form": args.form,
    }


def run(args: argparse.Namespace) -> int:
    with (
        ttnn_ccl.create_mesh_device(
            args.mesh, backend=args.backend, execution=args.execution
        ) as mesh,
        hardware_of(mesh) as hardware,
    ):
        cases = _cases(args, mesh)
        for case in cases:
            collectives.check_runs(case, hardware)
        floors = measure_floors(hardware)
        rows = []
        for number, case in enumerate(cases, 1):
            print(f"[{number}/{len(cases)}] {case}", file=sys.stderr, flush=True)
            rows.append(collectives.measure(case, hardware, floors))
        results = report.Report(
            hardware.label(), describe_machine(), _settings(args, mesh), floors, rows
        )

    print(json.dumps(results.to_json(), indent=2) if args.json else results.to_text())
    if results.wrong:
        raise ttnn_ccl.Error(f"bench: {results.wrong} elements differ from the reference")
    return 0
