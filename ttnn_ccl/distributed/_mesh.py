"""A mesh whose devices are the processes of a group. Each holds only its own shards."""

import json
import math
import os
from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import partial
from typing import Any

import torch
import torch.distributed as dist

from ttnn_ccl import _core
from ttnn_ccl._base.enums import ReduceType, Topology
from ttnn_ccl._base.errors import ArgumentError
from ttnn_ccl._base.shapes import MeshShape, groups_of
from ttnn_ccl._base.shards import Shards, with_shapes
from ttnn_ccl._collectives.result_shapes import reduced
from ttnn_ccl._mesh.backends import Backend, default_backend, resolve_backend
from ttnn_ccl._mesh.device import MeshDevice, process_meshes
from ttnn_ccl._mesh.recording import summary
from ttnn_ccl.distributed._backend import NAME
from ttnn_ccl.distributed._engines import Engines
from ttnn_ccl.distributed._group import Group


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
        return self._view_of(ids, self._shape if ids == self._ids else MeshShape(1, len(ids)))

    def _exchange(self, op: str, value: object) -> list[Any]:
        """Each process's `value`. It raises on all unless they have made the same calls."""
        messages = self._group.transport.exchange(op, json.dumps(value).encode())
        return list(map(json.loads, messages))

    def _jointly(
        self, op: str, work: Callable[[], list[Shards]], flags: Sequence[set[int]] = ()
    ) -> list[Shards]:
        try:
            results = work()
        except Exception as error:
            self._compare(op, [], flags, summary(error))
            raise
        by_device = self._compare(op, results, flags)
        return list(map(with_shapes, results, by_device))

    def _compare(
        self, op: str, results: list[Shards], flags: Sequence[set[int]], failure: str = ""
    ) -> list[list[list[int]]]:
        """For each of `results`, the shape that it has on each device."""
        own = [data[0] for data in results]
        report = (
            [str(x.dtype) for x in own],
            [x.shape for x in own],
            list(map(list, flags)),
            failure,
        )
        dtypes, shapes, all_flags, failures = zip(*self._exchange(op, report), strict=True)
        for ours, *theirs in zip(flags, *all_flags, strict=True):
            ours.update(*theirs)
        if failure:
            return []
        for device, reason in enumerate(failures):
            if reason:
                raise ArgumentError(f"{op}: it failed on device {device}, with {reason}")
        for device, kinds in enumerate(dtypes):
            if kinds != dtypes[0]:
                raise ArgumentError(
                    f"{op}: device {device} has results of dtypes {kinds} but device 0 has "
                    f"{dtypes[0]}; all must have one dtype"
                )
        return list(map(list, zip(*shapes, strict=True)))

    def _everyones(self, op: str, shards: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor, ...]:
        (shapes,) = self._compare(op, [shards], ())
        everyones = [shards[0].new_empty(shape) for shape in shapes]
        everyones[self._local[0]] = shards[0]
        self._group.transport.all_gather(everyones, shards[0])
        return tuple(everyones)

    def _skip_call(self) -> None:
        self._group.transport.skip_call()

    def _relayed(self, op: str, kernel: Callable[..., Any]) -> Callable[..., Any]:
        return self._fused if op == "all_reduce_fused" else partial(self._collective, op, kernel)

    def _collective(
        self,
        op: str,
        kernel: Callable[..., Shards],
        mesh: _core.Mesh,
        shards: Shards,
        results: int,
        output: Shards | None,
        cluster_axis: int | None,
        topology: int,
        *rest: Any,
    ) -> Shards:
        """Over the engines, as a rule, each process fetches all shards and runs the whole mesh."""
        if len(shards) != 1:
            raise ArgumentError(f"{op}: got {len(shards)} shards; each process gives only its own")
        if op == "all_reduce" and cluster_axis is None and topology == Topology.Direct.value:
            (shapes,) = self._compare(op, [shards], ())
            reduced(op, shapes, groups_of(op, self._shape, None))
            own = shards[0].clone()
            self._group.transport.all_reduce(own, rest[1])
        else:
            kept = None if output is None else self._everyones(op, (output[0].clone(),))
            inputs = self._everyones(op, (shards[0],))
            outputs = kernel(self._twin, inputs, results, kept, cluster_axis, topology, *rest)
            own, shapes = outputs[self._local[0]].clone(), [list(each.shape) for each in outputs]
        if output is None:
            return with_shapes((own,), shapes)
        if (output[0].shape, output[0].dtype) != (own.shape, own.dtype):
            raise ArgumentError(
                f"{op}: output_tensor must be {own.dtype} of shape {list(own.shape)}"
            )
        output[0].copy_(own)
        return output

    def _fused(self, mesh: _core.Mesh, shards: Shards, results: int, *rest: Any) -> list[Shards]:
        *options, strategy, cluster_axis = rest
        total = self._collective(
            "all_reduce", _core.all_reduce, mesh, shards, results, None,
            cluster_axis, Topology.Direct.value, None, ReduceType.Sum.value, strategy,
        )  # fmt: skip
        finish: Callable[..., list[Shards]] = _core.all_reduce_fused
        work = partial(finish, self._storage, total, results, *options, strategy, None)
        return self._jointly("all_reduce_fused", work) if isinstance(total, tuple) else work()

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
    mesh = ProcessMesh(shape, place, group, owns_group=True)
    process_meshes.add(mesh)
    return mesh
