"""The command's options."""

import argparse
from pathlib import Path

from ttnn_ccl import AllReduceFusionOp, DataType, ReduceType, _core
from ttnn_ccl._bench.case import COLLECTIVES, FUSED, OPS, REDUCER, FusedCase, ReducerCase
from ttnn_ccl._bench.peers import (
    BY_HAND,
    COMPILED_BY_HAND,
    COMPILED_STACKED,
    GLOO,
    JAX,
    OPEN_MPI,
    PER_UPDATE,
    PLAIN,
    STACKED,
)
from ttnn_ccl._cli import arguments

HIDDEN = 8192
_PLOT = Path("ttnn-ccl-bench.svg")
REPLICATIONS = ("all", "none")
PEER_OPTIONS = {
    "by-hand": BY_HAND,
    "stacked": STACKED,
    "compiled-by-hand": COMPILED_BY_HAND,
    "compiled-stacked": COMPILED_STACKED,
    "jax": JAX,
    "plain": PLAIN,
    "per-update": PER_UPDATE,
    "gloo": GLOO,
    "mpi": OPEN_MPI,
    "none": None,
}
# torch cannot add the others, so they would have no peer.
_DTYPES = {
    name: dtype
    for name, dtype in arguments.DTYPES.items()
    if dtype not in (DataType.FLOAT8_E4M3FN, DataType.UINT16, DataType.UINT32)
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_json(parser)
    parser.add_argument(
        "--plot",
        nargs="?",
        const=_PLOT,
        type=Path,
        metavar="FILE",
        help=f"draw time against size, as .svg or .png (default: {_PLOT})",
    )
    parser.add_argument(
        "--from",
        dest="saved",
        type=Path,
        metavar="FILE",
        help="with --plot, draw this saved output of --json and measure nothing",
    )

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
        help="(default: bfloat16, but float32 for a reducer, and for the collectives on the CPU)",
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
        "--hidden", type=arguments.int_up_to(1 << 30), help=f"a row's length (default: {HIDDEN})"
    )

    reducer = parser.add_argument_group(REDUCER, "Its size is that of an update (default: 4MiB).")
    reducer.add_argument(
        "--updates", type=arguments.int_up_to(1 << 16), help=f"(default: {ReducerCase.updates})"
    )
    reducer.add_argument(
        "--replication",
        type=arguments.list_of(arguments.one_of({each: each for each in REPLICATIONS})),
        help="all, none or both (default: all,none)",
    )

    calls = parser.add_argument_group("the calls")
    calls.add_argument(
        "--op",
        type=arguments.list_of(arguments.one_of({op: op for op in OPS})),
        default=list(COLLECTIVES),
        help=f"one or more of {', '.join(OPS)} (default: the first three)",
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
        type=arguments.list_of(arguments.one_of(PEER_OPTIONS)),
        help=f"one or more of {', '.join(PEER_OPTIONS)} (default: those that the op has, "
        "but not plain, and of the compiled ones only compiled-stacked on CUDA)",
    )
    calls.add_argument(
        "--mpi",
        type=arguments.list_of(str),
        metavar="PYTHON[,PYTHON]",
        help="with --ranks, more peers: the interpreters of environments that each have "
        "an MPI library, mpi4py and numpy",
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
