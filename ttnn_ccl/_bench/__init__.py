"""Times the collectives beside their peers and floors, and checks every bit of their results."""

import argparse
import json
import sys

import ttnn_ccl
from ttnn_ccl._bench import mesh, plot, ranks, table
from ttnn_ccl._bench.option_checks import check_only_draws
from ttnn_ccl._bench.options import add_arguments

__all__ = ["add_arguments", "run"]


def run(args: argparse.Namespace) -> int:
    if args.plot:
        plot.check_can_draw(args.plot)
    if args.saved:
        check_only_draws(args)
        plot.draw_saved(args.saved, args.plot)
        print(f"drew {args.plot}", file=sys.stderr)
        return 0

    report = ranks.measure(args) if args.ranks else mesh.measure(args)
    print(json.dumps(table.to_json(report), indent=2) if args.json else table.to_text(report))
    if args.plot:
        plot.draw(table.to_json(report), args.plot)
        print(f"drew {args.plot}", file=sys.stderr)
    if report.wrong:
        raise ttnn_ccl.Error(f"bench: {report.wrong} elements differ from the reference")
    return 0
