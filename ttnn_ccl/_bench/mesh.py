"""Measures the cases on a mesh in this process."""

import argparse
from collections.abc import Sequence
from contextlib import nullcontext

import ttnn_ccl
from ttnn_ccl._bench import collectives, fused, jax_peer, plan, reducer
from ttnn_ccl._bench.case import Case, FusedCase, ReducerCase
from ttnn_ccl._bench.contest import Contest
from ttnn_ccl._bench.contest import measure as measure_contest
from ttnn_ccl._bench.floors import measure_floors
from ttnn_ccl._bench.hardware import Hardware, hardware_of
from ttnn_ccl._bench.peers import JAX, OPS_OF_PEER
from ttnn_ccl._bench.progress import progress_of
from ttnn_ccl._bench.remote import Worker
from ttnn_ccl._bench.report import Report
from ttnn_ccl._cli.info import describe_machine


def _peers_of(case: Case, peers: Sequence[str]) -> list[str]:
    return [peer for peer in peers if case.op in OPS_OF_PEER[peer]]


def _check_runs(case: Case, hardware: Hardware, peers: Sequence[str]) -> None:
    if isinstance(case, FusedCase):
        fused.check_runs(case, hardware, peers)
    elif isinstance(case, ReducerCase):
        reducer.check_runs(case, hardware)
    else:
        collectives.check_runs(case, hardware, peers)


def _set_up(case: Case, hardware: Hardware, peers: Sequence[str], jax: Worker | None) -> Contest:
    if isinstance(case, FusedCase):
        return fused.set_up(case, hardware, peers)
    if isinstance(case, ReducerCase):
        return reducer.set_up(case, hardware, peers)
    contest = collectives.set_up(case, hardware, peers)
    if jax:
        contest.peers[JAX] = jax.set_up(case)
    return contest


def measure(args: argparse.Namespace) -> Report:
    shape = args.mesh or ttnn_ccl.MeshShape(1, 8)
    with (
        ttnn_ccl.create_mesh_device(
            shape, backend=args.backend, execution=args.execution, distributed=False
        ) as mesh,
        hardware_of(mesh) as hardware,
    ):
        cases = plan.cases(args, mesh.backend, mesh.get_num_devices())
        peers, notes = plan.peers(args, mesh)
        for case in cases:
            _check_runs(case, hardware, _peers_of(case, peers))
        floors = measure_floors(hardware)
        rows = []
        with (
            jax_peer.start(mesh.get_num_devices()) if JAX in peers else nullcontext() as jax,
            progress_of(cases) as advance,
        ):
            for number, case in enumerate(cases, 1):
                advance(number)
                contest = _set_up(case, hardware, _peers_of(case, peers), jax)
                rows += measure_contest(case, contest, hardware, floors)
                del contest  # Its memory, before the next case takes more.
        settings = plan.settings(args, mesh, peers)
        return Report(hardware.label(), describe_machine(), settings, floors, rows, notes)
