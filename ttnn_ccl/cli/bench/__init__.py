"""Times the collectives beside their peers and floors, and checks every bit of their results."""

import argparse
import json
import sys
from collections.abc import Sequence

import ttnn_ccl
from ttnn_ccl.cli.bench import collectives, fused, options, report
from ttnn_ccl.cli.bench.case import Case, FusedCase
from ttnn_ccl.cli.bench.contest import Contest, measure
from ttnn_ccl.cli.bench.floors import measure_floors
from ttnn_ccl.cli.bench.hardware import Hardware, hardware_of
from ttnn_ccl.cli.bench.options import add_arguments
from ttnn_ccl.cli.info import describe_machine

__all__ = ["add_arguments", "run"]


def _set_up(case: Case, hardware: Hardware, peers: Sequence[str]) -> Contest:
    if isinstance(case, FusedCase):
        return fused.set_up(case, hardware, peers)
    return collectives.set_up(case, hardware, peers)


def run(args: argparse.Namespace) -> int:
    with (
        ttnn_ccl.create_mesh_device(
            args.mesh, backend=args.backend, execution=args.execution, distributed=False
        ) as mesh,
        hardware_of(mesh) as hardware,
    ):
        cases, peers = options.cases(args, mesh), options.peers(args, mesh)
        for case in cases:
            if isinstance(case, FusedCase):
                fused.check_runs(case, hardware, peers)
            else:
                collectives.check_runs(case, hardware)
        floors = measure_floors(hardware)
        rows = []
        for number, case in enumerate(cases, 1):
            print(f"[{number}/{len(cases)}] {case}", file=sys.stderr, flush=True)
            rows += measure(case, _set_up(case, hardware, peers), hardware, floors)
        results = report.Report(
            hardware.label(), describe_machine(), options.settings(args, mesh), floors, rows
        )

    print(json.dumps(results.to_json(), indent=2) if args.json else results.to_text())
    if results.wrong:
        raise ttnn_ccl.Error(f"bench: {results.wrong} elements differ from the reference")
    return 0
