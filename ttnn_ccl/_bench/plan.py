"""The cases and peers that the options ask for."""

import argparse
from collections.abc import Collection, Iterator
from typing import Any

from ttnn_ccl import ArgumentError, DataType, MeshDevice
from ttnn_ccl._base.dtypes import to_torch_dtype
from ttnn_ccl._bench import jax_peer
from ttnn_ccl._bench.case import FUSED, REDUCER, Case, FusedCase, ReducerCase
from ttnn_ccl._bench.option_checks import check_options_apply
from ttnn_ccl._bench.options import HIDDEN, REPLICATIONS
from ttnn_ccl._bench.peers import (
    BY_HAND,
    COMPILED_STACKED,
    JAX,
    OPS_OF_PEER,
    PER_UPDATE,
    STACKED,
)
from ttnn_ccl._cli.text import format_bytes

# The dtype, and the smallest and largest size.
_DEFAULTS = {
    "cpu": (DataType.FLOAT32, 1 << 10, 64 << 20),
    "cuda": (DataType.BFLOAT16, 16 << 10, 256 << 20),
}
_SIZE_FACTOR = 4
_ROWS = {"cpu": (1, 8, 64, 1024, 4096), "cuda": (1, 8, 64, 1024, 16384)}
_UPDATE_SIZE = 4 << 20
_DTYPE_OF_OP = {FUSED: DataType.BFLOAT16, REDUCER: DataType.FLOAT32}
_DEFAULT_PEERS = {
    "cpu": (BY_HAND, STACKED, JAX, PER_UPDATE),
    "cuda": (BY_HAND, STACKED, COMPILED_STACKED, PER_UPDATE),
}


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


def _cases_of_op(op: str, args: argparse.Namespace, backend: str, devices: int) -> Iterator[Case]:
    dtype, smallest, largest = _DEFAULTS["cpu" if args.ranks else backend]
    fields: dict[str, Any] = {
        "op": op,
        "devices": devices,
        "dtype": to_torch_dtype("bench", args.dtype or _DTYPE_OF_OP.get(op, dtype)),
    }
    if op == REDUCER:
        fields["updates"] = args.updates or ReducerCase.updates
        for size in _sizes(args, _UPDATE_SIZE, _UPDATE_SIZE):
            for replication in args.replication or REPLICATIONS:
                yield ReducerCase.of_size(size, None, replication=replication, **fields)
        return
    fields |= {"strategies": tuple(dict.fromkeys(args.strategy)), "as_list": args.form == "list"}
    if op == FUSED:
        fusion = args.fusion or FusedCase.fusion
        for rows in args.rows or _ROWS[backend]:
            yield FusedCase(shape=(rows, args.hidden or HIDDEN), fusion=fusion, **fields)
        return
    fields |= {"math_op": args.math_op, "topology": args.topology, "num_links": args.num_links}
    for size in _sizes(args, smallest, largest):
        yield Case.of_size(size, args.row_bytes if args.dim == "last" else None, **fields)


def cases(args: argparse.Namespace, backend: str, devices: int) -> list[Case]:
    check_options_apply(args)
    asked = (case for op in args.op for case in _cases_of_op(op, args, backend, devices))
    return list(dict.fromkeys(asked))  # Rounding can make two sizes one.


def peers(args: argparse.Namespace, mesh: MeshDevice) -> tuple[list[str], list[str]]:
    """The peers that some op has, and notes on those that are left out."""
    names = [
        name
        for name in dict.fromkeys(args.peers or _DEFAULT_PEERS[mesh.backend])
        if name and set(OPS_OF_PEER[name]) & set(args.op)
    ]
    if JAX not in names or not (reason := jax_peer.why_left_out(mesh.backend)):
        return names, []
    if args.peers:
        raise ArgumentError(f"bench: {JAX} cannot be a peer: {reason}")
    names.remove(JAX)
    return names, [f"{JAX} is left out: {reason}"]


def settings(args: argparse.Namespace, mesh: MeshDevice, peers: Collection[str]) -> dict[str, Any]:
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
        "jax": jax_peer.version() if JAX in peers else None,
    }
