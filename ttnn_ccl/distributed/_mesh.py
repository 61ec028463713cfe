"""A mesh whose devices are the processes of a group. Each holds only its own shards."""

import math
import os
from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import partial
from typing import Any

import torch
import torch.distributed as dist

from ttnn_ccl import _core
from ttnn_ccl._backends import Backend, default_backend, resolve_backend
from ttnn_ccl._enums import ReduceType, Topology
from ttnn_ccl._errors import ArgumentError
from ttnn_ccl._mesh import MeshDevice
from ttnn_ccl._replay.trace import refuse_in_capture
from ttnn_ccl._shapes import MeshShape
from ttnn_ccl._tensor import Shards
from ttnn_ccl.distributed._backend import NAME
from ttnn_ccl.distributed._engines import Engines
from ttnn_ccl.distributed._group import Group

_MAX_DIMS = 64  # torch's own limit.


class ProcessMesh(MeshDevice):
    def __init__(
        self, shape: MeshShape, place: torch.device, group: Group, owns_group: bool
    ) -> None:
        self._group = group
        self._owns_group = owns_group
        super().__init__(shape, (place,))
        self._local = range(group.rank(), group.rank() + 1)

    def _set_shape(self, shape: MeshShape) -> None:
        super()._set_shape(shape)
        self._twin = self._core  # The same mesh within this process.
        gpus = [place.index for place in self._places if place.type == "cuda"]
        self._storage = self._core = _core.Mesh([1], gpus, None, 1)
        self._direct_core = None
        if not isinstance(self._group.transport, Engines):
            self._direct_core = self._core = _core.Mesh.across(shape, gpus, self._group.transport)

    @property
    def is_distributed(self) -> bool:
        return True

    @property
    def execution(self) -> str:
        return "concurrent"

    def create_submesh(
        self, shape: Sequence[int], offset: Sequence[int] | None = None
    ) -> MeshDevice:
        raise ArgumentError("create_submesh: this mesh spans processes; use cluster_axis instead")

    def _spanning(self, ids: tuple[int, ...]) -> MeshDevice:
        """Always a mesh in this process, for copies of the others' shards."""
        return self._row_of(ids)

    def _everyones(self, op: str, shards: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor, ...]:
        refuse_in_capture(op, self, "fetch the shards of other processes")
        return self._fetched(shards[0])

    def _fetched(self, own: torch.Tensor) -> tuple[torch.Tensor, ...]:
        transport = self._group.transport
        shapes = torch.empty(len(self._ids), _MAX_DIMS, dtype=torch.int64, device="cpu")
        padded = [*own.shape, *[-1] * (_MAX_DIMS - own.ndim)]
        transport.all_gather(shapes, torch.tensor(padded, device="cpu"))
        everyones = [own.new_empty(shape[shape >= 0].tolist()) for shape in shapes]
        everyones[self._local[0]] = own
        transport.all_gather(everyones, own)
        return tuple(everyones)

    def _skip_call(self) -> None:
        self._group.transport.skip_call()

    def _relayed(self, op: str, kernel: Callable[..., Any]) -> Callable[..., Any]:
        return self._fused if op == "all_reduce_fused" else partial(self._collective, op, kernel)

    def _collective(
        self,
        op: str,
        kernel: Callable[..., tuple[Shards, int]],
        mesh: _core.Mesh,
        shards: Shards,
        replicated: int,
        results: int,
        output: Shards | None,
        cluster_axis: int | None,
        topology: int,
        *rest: Any,
    ) -> tuple[Shards, int]:
        """Over the engines, as a rule, each process fetches all shards and runs the whole mesh."""
        if len(shards) != 1:
            raise ArgumentError(f"{op}: got {len(shards)} shards; each process gives only its own")
        if op == "all_reduce" and cluster_axis is None and topology == Topology.Direct.value:
            own, replicated = shards[0].clone(), self._all_axes
            self._group.transport.all_reduce(own, rest[1])
        else:
            kept = None if output is None else self._fetched(output[0].clone())
            inputs = self._fetched(shards[0])
            outputs, replicated = kernel(
                self._twin, inputs, replicated, results, kept, cluster_axis, topology, *rest
            )
            own = outputs[self._local[0]].clone()
        if output is None:
            return (own,) if isinstance(shards, tuple) else own[None], replicated
        if (output[0].shape, output[0].dtype) != (own.shape, own.dtype):
            raise ArgumentError(
                f"{op}: output_tensor must be {own.dtype} of shape {list(own.shape)}"
            )
        output[0].copy_(own)
        return output, replicated

    def _fused(
        self, mesh: _core.Mesh, shards: Shards, replicated: int, results: int, *rest: Any
    ) -> tuple[list[Shards], int]:
        *options, strategy, cluster_axis = rest
        total, replicated = self._collective(
            "all_reduce", _core.all_reduce, mesh, shards, replicated, results, None,
            cluster_axis, Topology.Direct.value, None, ReduceType.Sum.value, strategy,
        )  # fmt: skip
        finish: Callable[..., tuple[list[Shards], int]] = _core.all_reduce_fused
        outputs, of_operands = finish(
            self._storage, total, replicated, results, *options, strategy, None
        )
        return outputs, replicated & of_operands

    def _close(self) -> None:
        super()._close()
        if (
            self._owns_group
            and dist.is_initialized()
            and self._group in dist.distributed_c10d._world.pg_map
        ):
            dist.destroy_process_group(self._group)


def _own_place(backend: Backend | None, devices: int) -> torch.device:
    backend = default_backend() if backend is None else backend
    if not isinstance(backend, str) and isinstance(backend, Sequence):
        if len(backend) != devices:
            raise ArgumentError(
                f"open_mesh_device: backend lists {len(backend)} devices; the mesh has {devices}"
            )
        backend = backend[_rank()]
    if str(backend) == "cuda" and torch.cuda.is_available():
        backend = f"cuda:{int(os.environ.get('LOCAL_RANK', _rank())) % torch.cuda.device_count()}"
    return resolve_backend(backend, 1, True)[0]


def _rank() -> int:
    return dist.get_rank() if dist.is_initialized() else int(os.environ["RANK"])


def open_across(shape: MeshShape, backend: Backend | None, timeout: float) -> MeshDevice:
    """All processes must call this together."""
    place = _own_place(backend, math.prod(shape))
    if not dist.is_initialized():
        dist.init_process_group(NAME)
    # Its own group, so that the mesh's calls need no order with those of torch.distributed.
    group = dist.new_group(backend=NAME, timeout=timedelta(seconds=timeout))
    return ProcessMesh(shape, place, group, owns_group=True)
