"""How a tensor lies over the devices of its mesh, in ttnn's words."""

from dataclasses import dataclass

from ttnn_ccl._base.shapes import MeshShape


@dataclass(frozen=True)
class PlacementReplicate:
    """The devices along a mesh axis hold the same."""


@dataclass(frozen=True)
class PlacementShard:
    """The devices along a mesh axis hold parts of `dim`. In a topology, None is an unknown dim."""

    dim: int | None


Placement = PlacementReplicate | PlacementShard


@dataclass(frozen=True)
class TensorTopology:
    """How a tensor lies over its devices, seen as a grid."""

    _shape: MeshShape
    _placements: tuple[Placement, ...]

    def distribution_shape(self) -> MeshShape:
        return self._shape

    def placements(self) -> list[Placement]:
        """One for each axis of `distribution_shape()`."""
        return list(self._placements)
