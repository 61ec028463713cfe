"""Refuses an option that a run would ignore, which would put the wrong label on its figures."""

import argparse

from ttnn_ccl import AllReduceStrategy, ArgumentError, ReduceType, Topology
from ttnn_ccl._bench.case import COLLECTIVES, FUSED, REDUCER
from ttnn_ccl._bench.options import PEER_OPTIONS, add_arguments
from ttnn_ccl._bench.peers import GLOO, OPEN_MPI, OPS_OF_PEER


def _check_ranks_apply(args: argparse.Namespace) -> None:
    named = {
        option: peer for option, peer in PEER_OPTIONS.items() if peer and peer in (args.peers or ())
    }
    for option, peer in named.items():
        if peer in (GLOO, OPEN_MPI) and not args.ranks:
            raise ArgumentError(f"bench: --peers {option} needs processes; give --ranks")
        if peer not in (GLOO, OPEN_MPI) and args.ranks:
            raise ArgumentError(f"bench: --peers {option} does not apply to --ranks; use gloo, mpi")
    if args.mpi and not args.ranks:
        raise ArgumentError("bench: --mpi needs processes; give --ranks")
    if args.mpi and args.peers and OPEN_MPI not in args.peers:
        raise ArgumentError("bench: --mpi came with --peers that leave MPI out; add mpi to them")
    mesh_only = {
        "--mesh": args.mesh is not None,
        "--execution": args.execution,
        f"--op {FUSED}": FUSED in args.op,
        f"--op {REDUCER}": REDUCER in args.op,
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


def check_options_apply(args: argparse.Namespace) -> None:
    _check_ranks_apply(args)
    sized = (*COLLECTIVES, REDUCER)
    # Whether each was given, and the ops that it is for.
    options: dict[str, tuple[object, tuple[str, ...]]] = {
        "--fusion": (args.fusion, (FUSED,)),
        "--rows": (args.rows, (FUSED,)),
        "--hidden": (args.hidden, (FUSED,)),
        "--updates": (args.updates, (REDUCER,)),
        "--replication": (args.replication, (REDUCER,)),
        "--sizes": (args.sizes, sized),
        "--min": (args.min, sized),
        "--max": (args.max, sized),
        "--dim": (args.dim != "first", COLLECTIVES),
        "--topology": (args.topology is not Topology.Direct, COLLECTIVES),
        "--num-links": (args.num_links, COLLECTIVES),
        "--math-op": (args.math_op is not ReduceType.Sum, COLLECTIVES),
        "--form": (args.form != "mesh", (*COLLECTIVES, FUSED)),
        "--strategy": (set(args.strategy) != {AllReduceStrategy.AUTO}, (*COLLECTIVES, FUSED)),
    }
    for option, peer in PEER_OPTIONS.items():
        if peer in OPS_OF_PEER:
            options[f"--peers {option}"] = (peer in (args.peers or ()), OPS_OF_PEER[peer])
    for name, (given, ops) in options.items():
        if given and set(ops).isdisjoint(args.op):
            raise ArgumentError(
                f"bench: {name} does not apply to {', '.join(args.op)}; "
                f"it is for --op {', '.join(ops)}"
            )


def check_only_draws(args: argparse.Namespace) -> None:
    if not args.plot:
        raise ArgumentError("bench: --from only draws; give --plot too")
    parser = argparse.ArgumentParser()
    add_arguments(parser)
    for name, default in vars(parser.parse_args([])).items():
        if name not in ("plot", "saved") and getattr(args, name) != default:
            raise ArgumentError(
                f"bench: --{name.replace('_', '-')} does not apply to --from; it only draws"
            )
