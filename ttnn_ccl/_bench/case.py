"""What is measured at once: an op, a shape and the options of the call."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import torch

from ttnn_ccl import AllReduceFusionOp, AllReduceStrategy, ReduceType, Topology
from ttnn_ccl._cli.text import format_bytes, plural

COLLECTIVES = ("all_gather", "reduce_scatter", "all_reduce")
FUSED = "all_reduce_fused"
REDUCER = "reducer"
OPS = (*COLLECTIVES, FUSED, REDUCER)

_OUTPUTS = {
    AllReduceFusionOp.NONE: ("sum",),
    AllReduceFusionOp.RMS_NORM: ("norm",),
    AllReduceFusionOp.RESIDUAL_RMS_NORM: ("norm", "residual"),
    AllReduceFusionOp.RESIDUAL_RMS_NORM_QUANT_FP8: ("fp8", "residual"),
    AllReduceFusionOp.RESIDUAL_RMS_NORM_QUANT_NVFP4: ("fp4", "scales", "residual"),
    AllReduceFusionOp.RESIDUAL_RMS_NORM_OUT_QUANT_FP8: ("norm", "fp8", "residual"),
    AllReduceFusionOp.RESIDUAL_RMS_NORM_OUT_QUANT_NVFP4: ("norm", "fp4", "scales", "residual"),
}


@dataclass(frozen=True)
class Case:
    """The full tensor, a gather's output or a reduction's input, is cut on its last dim."""

    op: str
    devices: int
    dtype: torch.dtype
    shape: tuple[int, ...]
    math_op: ReduceType = ReduceType.Sum
    topology: Topology = Topology.Direct
    strategies: tuple[AllReduceStrategy, ...] = (AllReduceStrategy.AUTO,)
    num_links: int | None = None
    as_list: bool = False

    @classmethod
    def of_size(
        cls, size: int, row_bytes: int | None, *, devices: int, dtype: torch.dtype, **fields: Any
    ) -> Case:
        """A vector, or rows with `row_bytes` for each device. Rounded up to equal shards."""
        part = math.ceil(size / (dtype.itemsize * devices))
        shape: tuple[int, ...] = (part * devices,)
        if row_bytes is not None:
            width = min(part, math.ceil(row_bytes / dtype.itemsize))
            shape = (math.ceil(part / width), width * devices)
        return cls(devices=devices, dtype=dtype, shape=shape, **fields)

    @property
    def reduces(self) -> bool:
        return self.op != "all_gather"

    @property
    def is_all_reduce(self) -> bool:
        return self.op in ("all_reduce", FUSED)

    @property
    def type(self) -> str:
        return str(self.dtype).removeprefix("torch.")

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @property
    def size(self) -> int:
        return self.count * self.dtype.itemsize

    @property
    def part_shape(self) -> tuple[int, ...]:
        return (*self.shape[:-1], self.shape[-1] // self.devices)

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self.shape if self.reduces else self.part_shape

    @property
    def output_shape(self) -> tuple[int, ...]:
        return self.part_shape if self.op == "reduce_scatter" else self.shape

    @property
    def input_bytes(self) -> int:
        """On all devices together, as is `output_bytes`."""
        return self.devices * math.prod(self.input_shape) * self.dtype.itemsize

    @property
    def output_bytes(self) -> int:
        return self.devices * math.prod(self.output_shape) * self.dtype.itemsize

    @property
    def algorithm_bytes(self) -> int:
        """What algbw counts."""
        return self.size

    @property
    def bus_factor(self) -> float:
        """nccl-tests' ratio of busbw to algbw."""
        passes = 1 if self.op in ("all_gather", "reduce_scatter") else 2
        return passes * (self.devices - 1) / self.devices

    def __str__(self) -> str:
        return f"{self.op} of {format_bytes(self.size)}"


@dataclass(frozen=True)
class FusedCase(Case):
    """`shape` is (rows, hidden)."""

    fusion: AllReduceFusionOp = AllReduceFusionOp.RESIDUAL_RMS_NORM_QUANT_FP8

    @property
    def rows(self) -> int:
        return self.shape[0]

    @property
    def hidden(self) -> int:
        return self.shape[1]

    @property
    def outputs(self) -> tuple[str, ...]:
        """The names of what the pattern returns, in order."""
        return _OUTPUTS[self.fusion]

    @property
    def input_bytes(self) -> int:
        residual = self.size if "residual" in self.outputs else 0
        weight = 0 if "sum" in self.outputs else self.hidden * self.dtype.itemsize
        return self.devices * (self.size + residual + weight)

    @property
    def output_bytes(self) -> int:
        scale_tiles = math.ceil(self.rows / 128) * math.ceil(self.hidden / 64)
        narrow = {"fp8": self.count, "fp4": self.count // 2, "scales": 512 * scale_tiles}
        return self.devices * sum(narrow.get(name, self.size) for name in self.outputs)

    def __str__(self) -> str:
        return f"{self.op} of {plural(self.rows, 'row')}"


@dataclass(frozen=True)
class ReducerCase(Case):
    """`shape` is that of one update on one device, a vector."""

    updates: int = 16
    replication: str = "all"

    @property
    def output_shape(self) -> tuple[int, ...]:
        return self.shape if self.replication == "all" else self.part_shape

    @property
    def input_bytes(self) -> int:
        return self.updates * self.devices * self.size

    @property
    def algorithm_bytes(self) -> int:
        return self.updates * self.size

    def __str__(self) -> str:
        return (
            f"{super().__str__()}, {plural(self.updates, 'update')}, replication {self.replication}"
        )
