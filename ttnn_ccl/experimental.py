"""The ops that ttnn keeps under `ttnn.experimental`."""

from typing import TYPE_CHECKING

from ttnn_ccl._base.spellings import explain_missing
from ttnn_ccl._compat.async_ops import (
    all_gather_async,
    all_gather_matmul_async,
    all_reduce,
    all_reduce_async,
    all_to_all_async_generic,
    matmul_reduce_scatter_async,
    reduce_scatter_minimal_async,
)
from ttnn_ccl._compute.reductions import fast_reduce_nc

__all__ = [
    "all_gather_async",
    "all_gather_matmul_async",
    "all_reduce",
    "all_reduce_async",
    "all_to_all_async_generic",
    "fast_reduce_nc",
    "matmul_reduce_scatter_async",
    "reduce_scatter_minimal_async",
]

if not TYPE_CHECKING:  # A type checker would take it to mean that every name exists.
    __getattr__ = explain_missing(__name__)
