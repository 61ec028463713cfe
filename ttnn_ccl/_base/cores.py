"""Sets of cores on a Tenstorrent chip. They change no value."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from ttnn_ccl._base.errors import ArgumentError


@dataclass(frozen=True, order=True)
class CoreCoord:
    x: int
    y: int

    def __iter__(self) -> Iterator[int]:
        return iter((self.x, self.y))


@dataclass(frozen=True, kw_only=True)
class CoreGrid:
    x: int
    y: int

    @property
    def num_cores(self) -> int:
        return self.x * self.y


@dataclass(frozen=True, order=True, init=False)
class CoreRange:
    """A rectangle of cores. Both corners are in it."""

    start: CoreCoord
    end: CoreCoord

    def __init__(self, start: Iterable[int], end: Iterable[int]) -> None:
        first, last = CoreCoord(*start), CoreCoord(*end)
        if last.x < first.x or last.y < first.y:
            raise ArgumentError(f"CoreRange: end {last} must not be before start {first}")
        vars(self).update(start=first, end=last)

    def grid_size(self) -> CoreCoord:
        return CoreCoord(self.end.x - self.start.x + 1, self.end.y - self.start.y + 1)


@dataclass(frozen=True, init=False)
class CoreRangeSet:
    """Rectangles of cores, from a set or a list. Their order does not count."""

    _ranges: tuple[CoreRange, ...]

    def __init__(self, core_ranges: Iterable[CoreRange]) -> None:
        vars(self).update(_ranges=tuple(sorted(set(core_ranges))))

    def ranges(self) -> list[CoreRange]:
        return list(self._ranges)

    def num_cores(self) -> int:
        return sum(width * height for width, height in map(CoreRange.grid_size, self._ranges))

    def bounding_box(self) -> CoreRange:
        corners = [corner for each in self._ranges for corner in (each.start, each.end)]
        xs, ys = zip(*corners, strict=True)
        return CoreRange((min(xs), min(ys)), (max(xs), max(ys)))

    def __repr__(self) -> str:
        return f"CoreRangeSet({self.ranges()})"


Cores = CoreRangeSet | CoreRange | CoreGrid | CoreCoord | tuple[int, int]


def as_range_set(cores: Cores) -> CoreRangeSet:
    """`cores` as a set. A grid, a coordinate or an (x, y) pair is a size, from core (0, 0)."""
    if isinstance(cores, CoreRangeSet):
        return cores
    if not isinstance(cores, CoreRange):
        x, y = (cores.x, cores.y) if isinstance(cores, CoreGrid) else cores
        cores = CoreRange((0, 0), (x - 1, y - 1))
    return CoreRangeSet([cores])
