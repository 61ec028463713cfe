"""`torch.ops.ttnn_ccl`: the list forms as torch operators, which torch.compile can trace.

One function serves as an operator's kernel and as its fake, which only makes empty results of the
right shapes. `torch.library.custom_op` is not used: its first call loads torch._dynamo, which takes
seconds, and it doubles the time of every small call.
"""

import functools
from collections.abc import Callable, Sequence
from enum import Enum
from typing import Any, TypeAlias, TypeVar

import torch

from ttnn_ccl._base.enums import AllReduceFusionOp, AllReduceStrategy, ReduceType, Topology
from ttnn_ccl._base.errors import ArgumentError
from ttnn_ccl._base.overlap import check_disjoint
from ttnn_ccl._base.shapes import MeshShape, groups_of
from ttnn_ccl._collectives import fused, plain, result_shapes
from ttnn_ccl._collectives.gradients import refuse_gradients
from ttnn_ccl._collectives.operands import SeparateResults, form_of
from ttnn_ccl._collectives.result_shapes import Sizes
from ttnn_ccl._mesh.device import MeshDevice, checked_mesh_shape

Tensors: TypeAlias = list[torch.Tensor]
_Member = TypeVar("_Member", bound=Enum)
_Operator: TypeAlias = Callable[..., Tensors]

_LIBRARY = torch.library.Library("ttnn_ccl", "DEF")
# Any strides work, but others cost a copy that the compiler can avoid.
_TAGS = (torch.Tag.pt2_compliant_tag, torch.Tag.needs_contiguous_strides)
_MESH = "int? cluster_axis=None, int[]? mesh_shape=None"
_LINKS = "int? num_links=None, str topology='Direct'"


@functools.lru_cache(maxsize=64)
def _mesh_of(shape: MeshShape, places: tuple[torch.device, ...]) -> MeshDevice:
    return MeshDevice(shape, places)


def member_of(op: str, name: str, value: str, kind: type[_Member]) -> _Member:
    if value not in kind.__members__:
        choices = ", ".join(repr(member.name) for member in kind)
        raise ArgumentError(f"{op}: {name} is {value!r}; use one of {choices}")
    return kind[value]


class _Call:
    """What all operators take: the shards, and the mesh that they form."""

    def __init__(
        self,
        op: str,
        is_fake: bool,
        shards: Tensors,
        cluster_axis: int | None,
        mesh_shape: Sequence[int] | None,
    ) -> None:
        if not shards:
            raise ArgumentError(f"{op}: the list is empty; give a tensor for each device")
        if mesh_shape is None and cluster_axis is not None:
            raise ArgumentError(f"{op}: cluster_axis needs a mesh; give mesh_shape with it")
        self.op = op
        self.is_fake = is_fake
        self.shards = SeparateResults(shards)
        self.cluster_axis = cluster_axis
        self.mesh_shape = None if mesh_shape is None else checked_mesh_shape(op, mesh_shape)
        if self.mesh_shape and self.mesh_shape.mesh_size() != len(shards):
            raise ArgumentError(
                f"{op}: the input has {len(shards)} shards; "
                f"give one for each of the {self.mesh_shape.mesh_size()} devices"
            )

    def member(self, name: str, value: str, kind: type[_Member]) -> _Member:
        return member_of(self.op, name, value, kind)

    def run(self, function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        if self.mesh_shape:
            places = form_of(self.op, self.shards, None, False).mesh._places
            options["mesh_device"] = _mesh_of(self.mesh_shape, places)
        return function(self.shards, *arguments, cluster_axis=self.cluster_axis, **options)

    def fake(self, rule: Callable[..., list[Sizes]], *arguments: Any) -> Tensors:
        mesh_shape = self.mesh_shape or MeshShape(len(self.shards))
        groups = groups_of(self.op, mesh_shape, self.cluster_axis)
        shapes = rule(self.op, [list(shard.shape) for shard in self.shards], groups, *arguments)
        return [shard.new_empty(shape) for shard, shape in zip(self.shards, shapes, strict=True)]


def define(name: str, parameters: str, function: _Operator) -> None:
    """Defines an operator without a derivative. `function` gets `is_fake`, and all else by name."""
    op, _, overload = name.partition(".")
    _LIBRARY.define(f"{name}({parameters}) -> Tensor[]", tags=_TAGS)
    schema = getattr(getattr(torch.ops.ttnn_ccl, op), overload or "default")._schema
    defaults = {argument.name: argument.default_value for argument in schema.arguments}

    def kernel(is_fake: bool, *positional: Any, **keywords: Any) -> Tensors:
        arguments = defaults | dict(zip(defaults, positional, strict=False)) | keywords
        refuse_gradients(op, "the operator", **arguments)
        return function(is_fake, **arguments)

    _LIBRARY.impl(name, functools.partial(kernel, False), "CompositeExplicitAutograd")
    _LIBRARY.impl(name, torch.library.fallthrough_kernel, "Autograd")
    torch.library.register_fake(f"ttnn_ccl::{name}", functools.partial(kernel, True), lib=_LIBRARY)


def _write_outputs(op: str, outputs: Tensors, results: Tensors) -> None:
    """An operator, since only a run of the compiled code knows whether the outputs overlap."""
    check_disjoint(op, "output_tensor", outputs)
    for output, result in zip(outputs, results, strict=True):
        output.copy_(result)


_LIBRARY.define("_write_outputs(str op, Tensor(a!)[] outputs, Tensor[] results) -> ()")
_LIBRARY.impl("_write_outputs", _write_outputs, "CompositeExplicitAutograd")
torch.library.register_fake("ttnn_ccl::_write_outputs", lambda *arguments: None, lib=_LIBRARY)


def _operator(name: str, parameters: str) -> Callable[[_Operator], _Operator]:
    """Defines an operator on a list. Its function gets a `_Call`, and the rest by name."""

    def register(function: _Operator) -> _Operator:
        def with_call(is_fake: bool, **arguments: Any) -> Tensors:
            common = map(arguments.pop, (next(iter(arguments)), "cluster_axis", "mesh_shape"))
            return function(_Call(name.partition(".")[0], is_fake, *common), **arguments)

        define(name, parameters, with_call)
        return function

    return register


@_operator("all_gather", f"Tensor[] input_tensor, int dim, {_MESH}, *, {_LINKS}")
def _all_gather(call: _Call, dim: int, num_links: int | None, topology: str) -> Tensors:
    options = {"num_links": num_links, "topology": call.member("topology", topology, Topology)}
    if call.is_fake:
        return call.fake(result_shapes.gathered, dim)
    return list(call.run(plain.all_gather, dim, **options))


@_operator("line_all_gather", f"Tensor[] input_tensor, int dim, {_MESH}, *, int? num_links=None")
def _line_all_gather(call: _Call, dim: int, num_links: int | None) -> Tensors:
    if call.is_fake:
        return call.fake(result_shapes.gathered, dim)
    return list(call.run(plain.line_all_gather, dim, num_links=num_links))


@_operator(
    "reduce_scatter", f"Tensor[] input_tensor, int dim, str math_op='Sum', *, {_MESH}, {_LINKS}"
)
def _reduce_scatter(
    call: _Call, dim: int, math_op: str, num_links: int | None, topology: str
) -> Tensors:
    options = {
        "math_op": call.member("math_op", math_op, ReduceType),
        "num_links": num_links,
        "topology": call.member("topology", topology, Topology),
    }
    if call.is_fake:
        return call.fake(result_shapes.scattered, dim)
    return list(call.run(plain.reduce_scatter, dim, **options))


@_operator(
    "all_reduce",
    f"Tensor[] input_tensor, str math_op='Sum', *, {_MESH}, str strategy='AUTO', {_LINKS}",
)
def _all_reduce(
    call: _Call, math_op: str, strategy: str, num_links: int | None, topology: str
) -> Tensors:
    options = {
        "math_op": call.member("math_op", math_op, ReduceType),
        "strategy": call.member("strategy", strategy, AllReduceStrategy),
        "num_links": num_links,
        "topology": call.member("topology", topology, Topology),
    }
    if call.is_fake:
        return call.fake(result_shapes.reduced)
    return list(call.run(plain.all_reduce, **options))


def _fused_parameters(scale: str) -> str:
    return (
        "Tensor[] x, str fusion_op, Tensor[]? residual=None, Tensor[]? norm_weight=None, "
        f"float eps=1e-06, Tensor[]? bias=None, {scale} scale=None, "
        f"*, str scale_layout='swizzled', str strategy='AUTO', {_MESH}"
    )


@_operator("all_reduce_fused.tensor_scale", _fused_parameters("Tensor[]?"))
@_operator("all_reduce_fused", _fused_parameters("float?"))
def _all_reduce_fused(call: _Call, fusion_op: str, strategy: str, **options: Any) -> Tensors:
    """Output k of device i is at `k * N + i`."""
    pattern = call.member("fusion_op", fusion_op, AllReduceFusionOp)
    options["strategy"] = call.member("strategy", strategy, AllReduceStrategy)
    if call.is_fake:
        swizzled = fused.is_swizzled(call.op, options["scale_layout"])
        by_device = [
            [
                z.new_empty(shape, dtype=dtype)
                for shape, dtype in result_shapes.fused(
                    call.op, list(z.shape), z.dtype, pattern, swizzled
                )
            ]
            for z in call.fake(result_shapes.reduced)
        ]
        return [shard for output in zip(*by_device, strict=True) for shard in output]

    for name in ("norm_weight", "bias", "scale"):
        if isinstance(options[name], list) and len(options[name]) == 1:
            options[name] = options[name][0]  # It serves every device.
    outputs = call.run(fused.all_reduce_fused, pattern, **options)
    return [shard for output in outputs for shard in output]
