"""Inputs whose reductions are exact in any order and dtype, and what a peer must make of them."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
_COMBINE: dict[str, np.ufunc] = {"max": np.maximum, "min": np.minimum, "prod": np.multiply}


def make_inputs(devices: int, shape: list[int]) -> list[Array]:
    """Zeros and ones, in shifted windows on one random sequence."""
    count = int(np.prod(shape))
    bits = np.random.default_rng(count).integers(0, 2, count + devices, np.int8)
    return [bits[device : device + count].reshape(shape) for device in range(devices)]


def expected_outputs(op: str, math_op: str, inputs: list[Array], dtype: Any) -> list[Array]:
    if op == "all_gather":
        return [np.concatenate(inputs, -1).astype(dtype)] * len(inputs)
    total = inputs[0].astype(np.int16)
    for shard in inputs[1:]:
        _COMBINE.get(math_op, np.add)(total, shard, out=total)
    whole = (total / len(inputs) if math_op == "mean" else total).astype(dtype)
    return [whole] * len(inputs) if op == "all_reduce" else np.split(whole, len(inputs), -1)


def require(formulation: str, math_op: str, output: Array, expected: Array) -> None:
    if math_op == "mean":  # A peer may multiply by the reciprocal.
        is_right = np.allclose(output.astype(np.float32), expected.astype(np.float32), rtol=2**-7)
    else:
        is_right = np.array_equal(output, expected)
    if not is_right:
        raise ValueError(f"{formulation!r} gave a wrong result")
