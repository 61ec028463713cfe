"""From Hopper on, a kernel may start while the one before it runs.

That hides its launch, and it can meanwhile load the packed weights, which no kernel writes.
"""

import functools
from typing import Any

import torch
import triton
import triton.language as tl

_WAIT = tl.constexpr("griddepcontrol.wait;")


@functools.cache
def options_for(gpu: torch.device) -> dict[str, Any]:
    """Those of every launch. Fusing a multiply and an add would depend on the tile."""
    overlaps = torch.cuda.get_device_properties(gpu).major >= 9
    return {"enable_fp_fusion": False, "launch_pdl": overlaps, "OVERLAPS": overlaps}


def block_for(count: int) -> int:
    """The least power of two that holds `count`. Triton's own function takes microseconds."""
    return 1 << (count - 1).bit_length()


def pitch_of(stack: torch.Tensor | None) -> int:
    return 0 if stack is None else stack.stride(0)


@triton.jit
def allow_next_kernel(OVERLAPS: tl.constexpr) -> None:
    if OVERLAPS:
        tl.extra.cuda.gdc_launch_dependents()


@triton.jit
def await_previous_kernel(OVERLAPS: tl.constexpr) -> tl.tensor:
    """Returns a zero that the compiler cannot see. A load that adds it cannot be moved ahead."""
    code: tl.constexpr = (_WAIT if OVERLAPS else "") + "mov.u32 $0, 0;"
    return tl.inline_asm_elementwise(code, "=r", [], tl.int32, is_pure=False, pack=1)


@triton.jit
def take_turn(OVERLAPS: tl.constexpr) -> None:
    """The start of a kernel that has nothing to load early."""
    allow_next_kernel(OVERLAPS)
    await_previous_kernel(OVERLAPS)
