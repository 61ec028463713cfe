"""Where a Tenstorrent chip would keep a tensor. Tensors carry this, and it changes no value."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum

from ttnn_ccl._base.cores import CoreRangeSet, Cores, as_range_set
from ttnn_ccl._base.errors import ArgumentTypeError
from ttnn_ccl._base.shapes import Shape


class TensorMemoryLayout(Enum):
    INTERLEAVED = 0
    HEIGHT_SHARDED = 2
    WIDTH_SHARDED = 3
    BLOCK_SHARDED = 4


class BufferType(Enum):
    DRAM = 0
    L1 = 1
    L1_SMALL = 3


class ShardOrientation(Enum):
    ROW_MAJOR = 0
    COL_MAJOR = 1


@dataclass(frozen=True, init=False)
class ShardSpec:
    """How one device's tensor is spread over its cores. It has nothing to do with the mesh."""

    grid: CoreRangeSet
    shape: Shape
    orientation: ShardOrientation
    halo: bool

    def __init__(
        self,
        grid: Cores,
        shard_shape: Sequence[int],
        shard_orientation: ShardOrientation = ShardOrientation.ROW_MAJOR,
        halo: bool = False,
    ) -> None:
        vars(self).update(
            grid=as_range_set(grid),
            shape=Shape(shard_shape),
            orientation=shard_orientation,
            halo=halo,
        )

    def num_cores(self) -> int:
        return self.grid.num_cores()


@dataclass(frozen=True)
class MemoryConfig:
    memory_layout: TensorMemoryLayout = TensorMemoryLayout.INTERLEAVED
    buffer_type: BufferType = BufferType.DRAM
    shard_spec: ShardSpec | None = None

    @property
    def interleaved(self) -> bool:
        return self.memory_layout is TensorMemoryLayout.INTERLEAVED

    def is_sharded(self) -> bool:
        return not self.interleaved


DRAM_MEMORY_CONFIG = MemoryConfig()
L1_MEMORY_CONFIG = MemoryConfig(buffer_type=BufferType.L1)
L1_HEIGHT_SHARDED_MEMORY_CONFIG = MemoryConfig(TensorMemoryLayout.HEIGHT_SHARDED, BufferType.L1)
L1_WIDTH_SHARDED_MEMORY_CONFIG = MemoryConfig(TensorMemoryLayout.WIDTH_SHARDED, BufferType.L1)
L1_BLOCK_SHARDED_MEMORY_CONFIG = MemoryConfig(TensorMemoryLayout.BLOCK_SHARDED, BufferType.L1)


def check_memory_config(op: str, memory_config: object) -> None:
    """Without this check, a dtype, a layout or a mapper in the wrong position would be ignored."""
    if memory_config is not None and not isinstance(memory_config, MemoryConfig):
        raise ArgumentTypeError(
            f"{op}: memory_config is {memory_config!r}; "
            "use a MemoryConfig, and pass any other argument by keyword"
        )
