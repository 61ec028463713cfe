"""The ops that ttnn keeps under `ttnn.transformer`."""

from typing import TYPE_CHECKING

from ttnn_ccl._base.spellings import explain_missing
from ttnn_ccl._compute.attention import scaled_dot_product_attention

__all__ = ["scaled_dot_product_attention"]

if not TYPE_CHECKING:  # A type checker would take it to mean that every name exists.
    __getattr__ = explain_missing(__name__)
