"""Builds the torch.distributed backend for the installed torch, so that its first use need not."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It has none."""


def run(args: argparse.Namespace) -> int:
    from ttnn_ccl.distributed._adapter import build  # Not every torch has torch.distributed.

    print(build())
    return 0
