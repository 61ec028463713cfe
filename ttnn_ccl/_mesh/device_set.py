"""Which devices a mesh has, and which mesh it is a part of."""

from __future__ import annotations

from ttnn_ccl._base.errors import ArgumentError
from ttnn_ccl._base.shapes import MeshShape


class DeviceSet:
    """All that a trace needs to know of a `MeshDevice`."""

    _shape: MeshShape
    _ids: tuple[int, ...]
    _parent: DeviceSet | None  # Of a submesh.
    _is_open: bool

    def _check_open(self, op: str) -> None:
        if not self._is_open:
            raise ArgumentError(f"{op}: the {self._shape} mesh is closed; open a new one")

    def _is_within(self, outer: DeviceSet) -> bool:
        return self is outer or (self._parent is not None and self._parent._is_within(outer))

    def _shares_devices(self, other: DeviceSet) -> bool:
        return self._root() is other._root() and not set(self._ids).isdisjoint(other._ids)

    def _root(self) -> DeviceSet:
        return self if self._parent is None else self._parent._root()
