"""Naming calls in torch.profiler's traces."""

from contextlib import AbstractContextManager, nullcontext

import torch


def profiled(op: str) -> AbstractContextManager[object]:
    """A block that a running profiler sees as a call of `op`, with the kernels that it launches."""
    if not torch.autograd.profiler._is_profiler_enabled:
        return nullcontext()
    return torch._C._profiler._RecordFunctionFast(f"ttnn_ccl::{op}")
