"""Whether views of any strides share an element. Those that only interleave do not."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ttnn_ccl._base.errors import ArgumentError

# The question is a bounded Diophantine equation. Slices and transposes take a few steps of it.
_MAX_STEPS = 100_000


def check_disjoint(op: str, name: str, views: Sequence[torch.Tensor | NDArray[Any]]) -> None:
    """Raises if two of `views`, the shards of the argument `name`, share memory."""
    arrays = [_addresses_of(view) if isinstance(view, torch.Tensor) else view for view in views]
    spans = sorted((*_span_of(array), i) for i, array in enumerate(arrays) if array.size)
    for at, (_, end, one) in enumerate(spans):
        for start, _, other in spans[at + 1 :]:
            if start >= end:
                break
            if np.may_share_memory(arrays[one], arrays[other], _MAX_STEPS):  # type: ignore[arg-type]
                raise ArgumentError(
                    f"{op}: {name}'s shard {min(one, other)} overlaps its shard {max(one, other)}; "
                    "give each device memory of its own"
                )


def _addresses_of(tensor: torch.Tensor) -> NDArray[Any]:
    """An array that lies where `tensor` does. It must not be read: that may be on a GPU."""
    if tensor.layout != torch.strided or not tensor.data_ptr():  # It has no memory to share.
        return np.empty(0)
    interface = {
        "version": 3,
        "data": (tensor.data_ptr(), True),
        "typestr": f"|V{tensor.itemsize}",
        "shape": tuple(tensor.shape),
        "strides": tuple(stride * tensor.itemsize for stride in tensor.stride()),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))


def _span_of(array: NDArray[Any]) -> tuple[int, int]:
    reaches = [(size - 1) * step for size, step in zip(array.shape, array.strides, strict=True)]
    first = array.ctypes.data + sum(reach for reach in reaches if reach < 0)
    return first, first + sum(map(abs, reaches)) + array.itemsize
