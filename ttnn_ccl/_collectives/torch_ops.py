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
from ttnn_ccl._mesh.device import MeshDevice, checked_mesh_shape

Tensors: TypeAlias = list[torch.Tensor]
_Member = TypeVar("_Member", bound=Enum)
_Operator: TypeAlias = Callable[..., Tensors]

_LIBRARY = torch.library.Library("ttnn_ccl", "DEF")
# Any strides work, but others cost a copy that the compiler can avoid.
_TAGS = (torch.Tag.pt2_compliant_tag, torch.Tag.needs_contiguous_strides)
_MESH = "int? cluster_axis=None, int[]? mesh_shape=None"
_LINKS = "int? num_links=None, str topology='Direct'"
# A schema has no enums, so these parameters take the name of a member.
_ENUMS: dict[str, type[Enum]] = {
    "fusion_op": AllReduceFusionOp,
    "math_op": ReduceType,
    "strategy": AllReduceStrategy,
    "topology": Topology,
}


@functools.lru_cache(maxsize=64)
def _mesh_of(shape: MeshShape, places: tuple[torch.device, ...]) -> MeshDevice:
    return MeshDevice(shape, places)


def member_of(op: str, name: str, value: str, kind: type[_Member]) -> _Member:
    if value not in kind.__members__:
        choices = ", ".join(repr(member.name) for member in kind)
        raise ArgumentError(f"{op}: {name} is {value!r}; use one of {choices}")
    return kind[value]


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


def _checked_mesh_shape(
    op: str, devices: int, cluster_axis: int | None, mesh_shape: Sequence[int] | None
) -> MeshShape | None:
    if not devices:
        raise ArgumentError(f"{op}: the list is empty; give a tensor for each device")
    if mesh_shape is None:
        if cluster_axis is not None:
            raise ArgumentError(f"{op}: cluster_axis needs a mesh; give mesh_shape with it")
        return None
    shape = checked_mesh_shape(op, mesh_shape)
    if shape.mesh_size() != devices:
        raise ArgumentError(
            f"{op}: the input has {devices} shards; "
            f"give one for each of the {shape.mesh_size()} devices"
        )
    return shape


def _fake_results(op: str, shards: Tensors, shape: MeshShape, options: dict[str, Any]) -> Tensors:
    fusion_op = options.get("fusion_op")
    swizzled = fusion_op is not None and fused.is_swizzled(op, options["scale_layout"])
    groups = groups_of(op, shape, options["cluster_axis"])
    shapes = result_shapes.plain(op, [list(x.shape) for x in shards], groups, options.get("dim"))
    if fusion_op is None:
        return [x.new_empty(sizes) for x, sizes in zip(shards, shapes, strict=True)]
    by_device = [
        result_shapes.fused(op, list(x.shape), x.dtype, fusion_op, swizzled) for x in shards
    ]
    return [
        x.new_empty(sizes, dtype=dtype)
        for output in zip(*by_device, strict=True)
        for x, (sizes, dtype) in zip(shards, output, strict=True)
    ]


def _define_for_lists(name: str, collective: _Operator, parameters: str) -> None:
    """Defines an operator that calls `collective` on its first parameter, with the rest by name."""
    op = name.partition(".")[0]

    def function(is_fake: bool, mesh_shape: Sequence[int] | None, **options: Any) -> Tensors:
        shards = SeparateResults(options.pop(next(iter(options))))
        shape = _checked_mesh_shape(op, len(shards), options["cluster_axis"], mesh_shape)
        for key, kind in _ENUMS.items():
            if key in options:
                options[key] = member_of(op, key, options[key], kind)
        if is_fake:
            return _fake_results(op, shards, shape or MeshShape(len(shards)), options)
        if shape:
            options["mesh_device"] = _mesh_of(shape, form_of(op, shards, None, False).mesh._places)
        return collective(shards, **options)

    define(name, parameters, function)


def _flat_fused(x: Tensors, **options: Any) -> Tensors:
    """`all_reduce_fused`, with output k of device i at `k * N + i`."""
    for name in ("norm_weight", "bias", "scale"):
        if isinstance(options[name], list) and len(options[name]) == 1:
            options[name] = options[name][0]  # It serves every device.
    return [shard for output in fused.all_reduce_fused(x, **options) for shard in output]


for _name, _parameters in {
    "all_gather": f"int dim, {_MESH}, *, {_LINKS}",
    "line_all_gather": f"int dim, {_MESH}, *, int? num_links=None",
    "reduce_scatter": f"int dim, str math_op='Sum', *, {_MESH}, {_LINKS}",
    "all_reduce": f"str math_op='Sum', *, {_MESH}, str strategy='AUTO', {_LINKS}",
}.items():
    _define_for_lists(_name, getattr(plain, _name), f"Tensor[] input_tensor, {_parameters}")

for _overload, _scale in (("", "float?"), (".tensor_scale", "Tensor[]?")):
    _define_for_lists(
        f"all_reduce_fused{_overload}",
        _flat_fused,
        "Tensor[] x, str fusion_op, Tensor[]? residual=None, Tensor[]? norm_weight=None, "
        f"float eps=1e-06, Tensor[]? bias=None, {_scale} scale=None, "
        f"*, str scale_layout='swizzled', str strategy='AUTO', {_MESH}",
    )
