"""The kernels of the invariant ops, for each backend.

All take stacks, and write into their last argument. kernels/triton/ names the others.
"""

import functools
import importlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import torch

from ttnn_ccl._base import _core
from ttnn_ccl._base.dtypes import DType, block_float, to_torch_dtype
from ttnn_ccl._base.errors import ArgumentError
from ttnn_ccl._compute.dispatch import Kernel
from ttnn_ccl._mesh.device import MeshDevice
from ttnn_ccl._mesh.recording import Repeat, Repeatable, captures
from ttnn_ccl._mesh.tensor import Tensor, check_tensor

FLOATS = (torch.float32, torch.bfloat16, torch.float16)


class Packing(NamedTuple):
    """A packed weight is [panels, lines, outputs, inputs], with zeros where it has no weights."""

    outputs: int  # Of a panel.
    inputs: int | None  # Of a line. With None, a panel has one line.
    output_step: int  # The sizes are rounded up to multiples of these two.
    input_step: int


_Writer: TypeAlias = Callable[..., None]


class Kernels(NamedTuple):
    packing: Callable[[torch.dtype], Packing]
    longest_run: Callable[[torch.dtype, int], int]  # Of tokens, by the dtype and the head's size.
    linear: _Writer
    embedding: _Writer
    rms_norm: _Writer
    log_softmax: _Writer
    argmax: _Writer
    attention: _Writer


@functools.cache
def _of_backend(backend: str) -> Kernels:
    if backend == "cpu":  # kernels/cpu/invariant.hpp gives the packing.
        return Kernels(
            lambda dtype: Packing(16, 4 // dtype.itemsize, 16, 32),
            lambda dtype, head_dim: 48,
            _core.invariant_linear,
            _core.invariant_embedding,
            _core.invariant_rms_norm,
            _core.invariant_log_softmax,
            _core.invariant_argmax,
            _core.invariant_attention,
        )
    product, rows, attention = (
        importlib.import_module(f"ttnn_ccl.triton.{name}")
        for name in ("product", "rows", "attention")
    )
    return Kernels(
        lambda dtype: Packing(1, None, 256, 1),
        attention.longest_run,
        product.linear,
        rows.embedding,
        rows.rms_norm,
        rows.log_softmax,
        rows.argmax,
        attention.attention,
    )


def kernels_of(mesh: MeshDevice) -> Kernels:
    return _of_backend(mesh._backend)


class Call(NamedTuple):
    """A kernel with all arguments but its result, which has this shape and dtype."""

    kernel: _Writer
    arguments: tuple[Any, ...]
    shape: Sequence[int]
    dtype: torch.dtype

    def run(self) -> torch.Tensor:
        first: torch.Tensor = self.arguments[0]
        if first.is_cuda:
            y = first.new_empty(self.shape, dtype=self.dtype)
        else:  # The library's memory, which is reused without page faults.
            y = _core.invariant_empty(self.shape, self.dtype)
        self.into(y)()
        return y

    def into(self, y: torch.Tensor) -> Repeat:
        return functools.partial(self.kernel, *self.arguments, y)


def kernel_from(call_for: Callable[..., Call]) -> Kernel:
    """For `dispatch`. `call_for` checks the stacks, but not their values, which a replay skips."""

    def kernel(*stacks: torch.Tensor) -> torch.Tensor:
        return call_for(*stacks).run()

    return Repeatable(kernel, lambda y, *stacks: call_for(*stacks).into(y)) if captures else kernel


def settle(weights: Tensor) -> None:
    """Waits until they are written. A GPU's kernel reads them before the one ahead has ended."""
    for place in {shard.device for shard in weights._shards("invariant.pack")}:
        if place.type == "cuda":
            torch.cuda.current_stream(place).synchronize()


def stored_dtype(op: str, name: str, tensor: Tensor) -> torch.dtype:
    """That of a tensor which the kernels can take."""
    data = tensor._live(op)
    if (dtype := data[0].dtype) not in FLOATS:
        raise ArgumentError(f"{op}: {name} has dtype {dtype}; use float32, bfloat16 or float16")
    return dtype


def plain_dtype(op: str, dtype: DType) -> torch.dtype:
    if (stored := to_torch_dtype(op, dtype)) not in FLOATS or block_float(dtype):
        raise ArgumentError(f"{op}: dtype is {dtype}; use float32, bfloat16 or float16")
    return stored


def check_input(op: str, tensor: Tensor) -> Tensor:
    """A result takes its input's dtype, and the blocks of a block float depend on the mesh."""
    if block := block_float(check_tensor(op, tensor)._dtype):
        raise ArgumentError(f"{op}: the input is {block.value}; use float32, bfloat16 or float16")
    return tensor


def check_rows(x: torch.Tensor, width: int | None = None) -> None:
    """For a kernel, whose errors `dispatch` completes."""
    if x.dtype not in FLOATS:
        raise ValueError("use float32, bfloat16 or float16")
    if x.ndim < 2 or (width is not None and x.shape[-1] != width):
        raise ValueError(f"the last dim must have {width or 'some'} elements")
