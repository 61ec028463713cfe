"""Ops whose bits depend on neither the mesh nor the batch."""

from ttnn_ccl._invariant.attention import Heads, KVCache, Rope, attention
from ttnn_ccl._invariant.linear import PackedWeight, embedding, linear, pack
from ttnn_ccl._invariant.rows import argmax, log_softmax, rms_norm

__all__ = [
    "Heads",
    "KVCache",
    "PackedWeight",
    "Rope",
    "argmax",
    "attention",
    "embedding",
    "linear",
    "log_softmax",
    "pack",
    "rms_norm",
]
