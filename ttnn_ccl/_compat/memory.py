"""Where a Tenstorrent chip would keep a tensor. Tensors carry this, and it changes no value."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum

from ttnn_ccl._base.cores import CoreRangeSet, Cores, as_range_set
from ttnn_ccl._base.dtypes import DType
from ttnn_ccl._base.enums import code_of
from ttnn_ccl._base.errors import ArgumentError, ArgumentTypeError
from ttnn_ccl._base.memory_config import BaseMemoryConfig
from ttnn_ccl._base.shapes import Shape
from ttnn_ccl._compat.hooks import method_of
from ttnn_ccl._compat.overloads import overloaded
from ttnn_ccl._compute.copies import to_memory_config
from ttnn_ccl._mesh.tensor import Tensor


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


class ShardStrategy(Enum):
    HEIGHT = 1
    WIDTH = 2
    BLOCK = 3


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
class MemoryConfig(BaseMemoryConfig):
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


@method_of(Tensor)
def memory_config(self: Tensor) -> object:
    """The config that the tensor was given, or else ttnn's default."""
    return DRAM_MEMORY_CONFIG if self._memory_config is None else self._memory_config


@method_of(Tensor)
def is_sharded(self: Tensor) -> bool:
    """Whether the memory config is sharded over cores. It says nothing of the mesh."""
    return isinstance(self._memory_config, MemoryConfig) and self._memory_config.is_sharded()


def create_sharded_memory_config(
    shape: Sequence[int],
    core_grid: Cores,
    strategy: ShardStrategy,
    orientation: ShardOrientation | None = None,
    halo: bool = False,
    use_height_and_width_as_shard_shape: bool = False,
) -> MemoryConfig:
    """The L1 config that spreads a tensor of `shape` over `core_grid`."""
    op = "create_sharded_memory_config"
    code_of(op, "strategy", strategy, ShardStrategy)
    if len(shape) < 2:
        raise ArgumentError(f"{op}: shape is {list(shape)}; it must have at least two dims")
    grid, orientation = as_range_set(core_grid), orientation or ShardOrientation.ROW_MAJOR

    if use_height_and_width_as_shard_shape:
        height, width = shape[-2:]
    else:
        down, across = _cuts(grid, strategy, orientation)
        height, width = -(-math.prod(shape[:-1]) // down), -(-shape[-1] // across)
    spec = ShardSpec(grid, (height, width), orientation, halo)
    return MemoryConfig(TensorMemoryLayout[f"{strategy.name}_SHARDED"], BufferType.L1, spec)


def _cuts(
    grid: CoreRangeSet, strategy: ShardStrategy, orientation: ShardOrientation
) -> tuple[int, int]:
    """Into how many parts the height and the width are cut."""
    if strategy is ShardStrategy.HEIGHT:
        return grid.num_cores(), 1
    if strategy is ShardStrategy.WIDTH:
        return 1, grid.num_cores()
    x, y = grid.bounding_box().grid_size()
    return (y, x) if orientation is ShardOrientation.ROW_MAJOR else (x, y)


@overloaded(
    "sharded_memory_config output_dtype",
    "grid shard_shape shard_scheme shard_orientation output_dtype",
)
def interleaved_to_sharded(
    input_tensor: Tensor,
    *,
    sharded_memory_config: MemoryConfig | None = None,
    grid: Cores | None = None,
    shard_shape: Sequence[int] | None = None,
    shard_scheme: TensorMemoryLayout | None = None,
    shard_orientation: ShardOrientation = ShardOrientation.ROW_MAJOR,
    output_dtype: DType | None = None,
) -> Tensor:
    """A copy that carries `sharded_memory_config`, or the L1 config made of its parts."""
    if sharded_memory_config is None:
        if grid is None or shard_shape is None or shard_scheme is None:
            raise ArgumentTypeError(
                "interleaved_to_sharded: give a memory config, "
                "or grid, shard_shape and shard_scheme"
            )
        spec = ShardSpec(grid, shard_shape, shard_orientation)
        sharded_memory_config = MemoryConfig(shard_scheme, BufferType.L1, spec)
    return to_memory_config(input_tensor, sharded_memory_config, output_dtype)


def sharded_to_interleaved(
    input_tensor: Tensor,
    memory_config: MemoryConfig | None = None,
    output_dtype: DType | None = None,
) -> Tensor:
    """A copy that carries `memory_config`, by default DRAM_MEMORY_CONFIG."""
    config = DRAM_MEMORY_CONFIG if memory_config is None else memory_config
    return to_memory_config(input_tensor, config, output_dtype)
