"""The command's options, and the cases and peers that they ask for."""

import argparse
from collections.abc import Iterator
from typing import Any

from ttnn_ccl import (
    AllReduceFusionOp,
    AllReduceStrategy,
    ArgumentError,
    DataType,
    MeshDevice,
    ReduceType,
    Topology,
    _core,
)
from ttnn_ccl._dtypes import to_torch_dtype
from ttnn_ccl.cli import _arguments as arguments
from ttnn_ccl.cli._text import format_bytes
from ttnn_ccl.cli.bench.case import COLLECTIVES, FUSED, Case, FusedCase
from ttnn_ccl.cli.bench.peers import (
    BY_HAND,
    COMPILED_BY_HAND,
    COMPILED_STACKED,
    GLOO,
    OPEN_MPI,
    STACKED,
)

# The dtype, and the smallest and largest size.
_DEFAULTS = {
    "cpu": (DataType.FLOAT32, 1 << 10, 64 << 20),
    "cuda": (DataType.BFLOAT16, 16 << 10, 256 << 20),
}
_SIZE_FACTOR = 4
_ROWS = {"cpu": (1, 8, 64, 1024, 4096), "cuda": (1, 8, 64, 1024, 16384)}
_HIDDEN = 8192
_PEERS = {
    "by-hand": BY_HAND,
    "stacked": STACKED,
    "compiled-by-hand": COMPILED_BY_HAND,
    "compiled-stacked": COMPILED_STACKED,
    "gloo": GLOO,
    "mpi": OPEN_MPI,
    "none": None,
}
_DEFAULT_PEERS = {"cpu": (BY_HAND, STACKED), "cuda": (BY_HAND, STACKED, COMPILED_STACKED)}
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
    mesh.add_argument("--mesh", type=arguments.mesh_shape, help="(default: 1x8)")
    mesh.add_argument("--execution", choices=("tiled", "concurrent"), help="(default: tiled)")
    mesh.add_argument(
        "--ranks",
        type=arguments.int_up_to(_core.MAX_DEVICES),
        help="in place of a mesh, start this many processes and call torch.distributed; "
        "the defaults of the tensors are then the CPU's",
    )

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
        help="(default: bfloat16, but float32 for the plain collectives on the CPU)",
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

    fused = parser.add_argument_group(FUSED)
    fused.add_argument(
        "--fusion",
        type=arguments.one_of({each.name.lower(): each for each in AllReduceFusionOp}),
        help=f"an AllReduceFusionOp (default: {FusedCase.fusion.name})",
    )
    fused.add_argument(
        "--rows",
        type=arguments.list_of(arguments.int_up_to(1 << 30)),
        help="with commas (default: 1,8,64,1024, and 4096 on the CPU or 16384 on CUDA)",
    )
    fused.add_argument(
        "--hidden", type=arguments.int_up_to(1 << 30), help=f"a row's length (default: {_HIDDEN})"
    )

    calls = parser.add_argument_group("the calls")
    calls.add_argument(
        "--op",
        type=arguments.list_of(arguments.one_of({op: op for op in (*COLLECTIVES, FUSED)})),
        default=list(COLLECTIVES),
        help=f"one or more of {', '.join(COLLECTIVES)} and {FUSED} (default: the first three)",
    )
    arguments.add_topology(calls)
    calls.add_argument(
        "--strategy",
        type=arguments.list_of(arguments.one_of(arguments.STRATEGIES)),
        default="auto",
        help="for the all-reduces: one or more of auto, oneshot and twoshot (default: auto)",
    )
    calls.add_argument(
        "--peers",
        type=arguments.list_of(arguments.one_of(_PEERS)),
        help=f"one or more of {', '.join(_PEERS)}; only {FUSED} has compiled ones "
        "(default: by-hand,stacked, and compiled-stacked on CUDA; with --ranks, gloo,mpi)",
    )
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


def _check_ranks_apply(args: argparse.Namespace) -> None:
    named = {option: peer for option, peer in _PEERS.items() if peer and peer in (args.peers or ())}
    for option, peer in named.items():
        if peer in (GLOO, OPEN_MPI) and not args.ranks:
            raise ArgumentError(f"bench: --peers {option} needs processes; give --ranks")
        if peer not in (GLOO, OPEN_MPI) and args.ranks:
            raise ArgumentError(f"bench: --peers {option} does not apply to --ranks; use gloo, mpi")
    mesh_only = {
        "--mesh": args.mesh is not None,
        "--execution": args.execution,
        f"--op {FUSED}": FUSED in args.op,
        "--dim": args.dim != "first",
        "--form": args.form != "mesh",
        "--topology": args.topology is not Topology.Direct,
        "--strategy": set(args.strategy) != {AllReduceStrategy.AUTO},
        "--num-links": args.num_links,
    }
    for name, given in mesh_only.items():
        if given and args.ranks:
            raise ArgumentError(
                f"bench: {name} does not apply to --ranks; it is for a mesh in one process"
            )


def _check_options_apply(args: argparse.Namespace) -> None:
    """An option that was silently ignored would put the wrong label on the figures."""
    _check_ranks_apply(args)
    fused_only = {
        "--fusion": args.fusion,
        "--rows": args.rows,
        "--hidden": args.hidden,
        "a compiled peer": {COMPILED_BY_HAND, COMPILED_STACKED} & set(args.peers or ()),
    }
    plain_only = {
        "--sizes": args.sizes,
        "--min": args.min,
        "--max": args.max,
        "--dim": args.dim != "first",
        "--topology": args.topology is not Topology.Direct,
        "--num-links": args.num_links,
        "--math-op": args.math_op is not ReduceType.Sum,
    }
    for ops, options in (((FUSED,), fused_only), (COLLECTIVES, plain_only)):
        for name, given in options.items():
            if given and set(ops).isdisjoint(args.op):
                raise ArgumentError(
                    f"bench: {name} does not apply to {', '.join(args.op)}; "
                    f"it is for --op {', '.join(ops)}"
                )


def _cases_of_op(op: str, args: argparse.Namespace, backend: str, devices: int) -> Iterator[Case]:
    dtype, smallest, largest = _DEFAULTS["cpu" if args.ranks else backend]
    fields: dict[str, Any] = {
        "op": op,
        "devices": devices,
        "dtype": to_torch_dtype(
            "bench", args.dtype or (DataType.BFLOAT16 if op == FUSED else dtype)
        ),
        "strategies": tuple(dict.fromkeys(args.strategy)),
        "as_list": args.form == "list",
    }
    if op == FUSED:
        fusion = args.fusion or FusedCase.fusion
        for rows in args.rows or _ROWS[backend]:
            yield FusedCase(shape=(rows, args.hidden or _HIDDEN), fusion=fusion, **fields)
        return
    fields |= {"math_op": args.math_op, "topology": args.topology, "num_links": args.num_links}
    for size in _sizes(args, smallest, largest):
        yield Case.of_size(size, args.row_bytes if args.dim == "last" else None, **fields)


def cases(args: argparse.Namespace, backend: str, devices: int) -> list[Case]:
    _check_options_apply(args)
    asked = (case for op in args.op for case in _cases_of_op(op, args, backend, devices))
    return list(dict.fromkeys(asked))  # Rounding can make two sizes one.


def peers(args: argparse.Namespace, mesh: MeshDevice) -> list[str]:
    return [name for name in dict.fromkeys(args.peers or _DEFAULT_PEERS[mesh.backend]) if name]


def settings(args: argparse.Namespace, mesh: MeshDevice) -> dict[str, Any]:
    return {
        "backend": mesh.backend,
        "mesh": str(mesh.shape),
        "execution": mesh.execution,
        "topology": args.topology.name.lower(),
        "strategy": ",".join(each.name.lower() for each in args.strategy),
        "num_links": args.num_links,
        "dim": args.dim,
        "row_bytes": args.row_bytes if args.dim == "last" else None,
        "form": args.form,
    }
