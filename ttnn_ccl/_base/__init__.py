"""What all layers use: errors, dtypes, enums, shapes, block floats, and the C++ extension."""

# torch comes before the extension, so that the two share torch's OpenMP runtime.
import torch

from ttnn_ccl import _core

__all__ = ["_core"]
