"""Times the collectives beside their peers and floors, and checks every bit of their results."""

import argparse
import json
from collections.abc import Sequence

import ttnn_ccl
from ttnn_ccl.cli.bench import collectives, fused, plan, ranks, reducer, report
from ttnn_ccl.cli.bench.case import Case, FusedCase, ReducerCase
from ttnn_ccl.cli.bench.contest import Contest, measure
from ttnn_ccl.cli.bench.floors import measure_floors
from ttnn_ccl.cli.bench.hardware import Hardware, hardware_of
from ttnn_ccl.cli.bench.options import add_arguments
from ttnn_ccl.cli.bench.peers import OPS_OF_PEER
from ttnn_ccl.cli.info import describe_machine

__all__ = ["add_arguments", "run"]


def _peers_of(case: Case, peers: Sequence[str]) -> list[str]:
    return [peer for peer in peers if case.op in OPS_OF_PEER[peer]]


def _check_runs(case: Case, hardware: Hardware, peers: Sequence[str]) -> None:
    if isinstance(case, FusedCase):
        fused.check_runs(case, hardware, peers)
    elif isinstance(case, ReducerCase):
        reducer.check_runs(case, hardware)
    else:
        collectives.check_runs(case, hardware)


def _set_up(case: Case, hardware: Hardware, peers: Sequence[str]) -> Contest:
    if isinstance(case, FusedCase):
        return fused.set_up(case, hardware, peers)
    if isinstance(case, ReducerCase):
        return reducer.set_up(case, hardware, peers)
    return collectives.set_up(case, hardware, peers)


def _measure_mesh(args: argparse.Namespace) -> report.Report:
    shape = args.mesh or ttnn_ccl.MeshShape(1, 8)
    with (
        ttnn_ccl.create_mesh_device(
            shape, backend=args.backend, execution=args.execution, distributed=False
        ) as mesh,
        hardware_of(mesh) as hardware,
    ):
        cases = plan.cases(args, mesh.backend, mesh.get_num_devices())
        peers = plan.peers(args, mesh)
        for case in cases:
            _check_runs(case, hardware, _peers_of(case, peers))
        floors = measure_floors(hardware)
        rows = []
        for case in report.with_progress(cases):
            rows += measure(case, _set_up(case, hardware, _peers_of(case, peers)), hardware, floors)
        return report.Report(
            hardware.label(), describe_machine(), plan.settings(args, mesh), floors, rows
        )


def run(args: argparse.Namespace) -> int:
    results = ranks.measure(args) if args.ranks else _measure_mesh(args)
    print(json.dumps(results.to_json(), indent=2) if args.json else results.to_text())
    if results.wrong:
        raise ttnn_ccl.Error(f"bench: {results.wrong} elements differ from the reference")
    return 0
