"""Under torch.compile, which cannot look into the extension, a call becomes a torch operator."""

import numbers
from collections.abc import Sequence
from enum import Enum
from typing import Any

import torch

from ttnn_ccl._base.enums import AllReduceStrategy, ReduceType, Topology, code_of
from ttnn_ccl._base.errors import ArgumentError, ArgumentTypeError
from ttnn_ccl._mesh.device import MeshDevice, check_mesh

# Exact types: the operators themselves call with a subclass, which must not come back here.
LISTS = (list, tuple)

_MATH_OPS = tuple(member.name for member in ReduceType)
_STRATEGIES = tuple(member.name for member in AllReduceStrategy)


def holds_torch_tensors(items: Any) -> bool:
    is_list = isinstance(items, list | tuple) and len(items) > 0
    return is_list and all(isinstance(item, torch.Tensor) for item in items)


def name_of(op: str, name: str, value: Enum, kind: type[Enum]) -> str:
    code_of(op, name, value, kind)
    return value.name


def collective(
    op: str,
    shards: Any,
    own_arguments: tuple[Any, ...],
    cluster_axis: int | None,
    mesh_device: MeshDevice | None,
    num_links: int | None,
    topology: Topology | None,
    output_tensor: Any,
) -> Any:
    """Takes what `run_collective` does."""
    if op not in ("all_gather", "line_all_gather", "reduce_scatter", "all_reduce"):
        raise ArgumentError(f"{op}: it has no torch operator; call it outside torch.compile")
    options = _mesh_options(op, cluster_axis, mesh_device) | {"num_links": num_links}
    if topology is not None:
        options["topology"] = name_of(op, "topology", topology, Topology)
    if op == "all_reduce":
        options["math_op"] = _MATH_OPS[own_arguments[0]]
        options["strategy"] = _STRATEGIES[own_arguments[1]]
    else:
        options["dim"] = own_arguments[0]
    if op == "reduce_scatter":
        options["math_op"] = _MATH_OPS[own_arguments[1]]

    results = getattr(torch.ops.ttnn_ccl, op)(list(shards), **options)
    if output_tensor is None:
        return results
    _write(op, results, _listed(op, "output_tensor", output_tensor))
    return output_tensor


def fused(
    op: str,
    x: Any,
    operands: dict[str, Any],
    cluster_axis: int | None,
    mesh_device: MeshDevice | None,
    **options: Any,
) -> tuple[Any, ...]:
    """`operands` are the arguments that are, or may be, tensors."""
    operator = torch.ops.ttnn_ccl.all_reduce_fused.tensor_scale
    for name, value in operands.items():
        if name == "scale" and isinstance(value, float | numbers.Real):
            operator = torch.ops.ttnn_ccl.all_reduce_fused.default
            options[name] = float(value)
        elif name != "residual" and isinstance(value, torch.Tensor):
            options[name] = [value]
        elif value is not None:
            options[name] = _listed(op, name, value)
    flat = operator(list(x), **options, **_mesh_options(op, cluster_axis, mesh_device))
    return tuple(flat[first : first + len(x)] for first in range(0, len(flat), len(x)))


def _mesh_options(op: str, cluster_axis: int | None, mesh: MeshDevice | None) -> dict[str, Any]:
    if mesh is not None:
        return {"cluster_axis": cluster_axis, "mesh_shape": list(check_mesh(op, mesh).shape)}
    if cluster_axis is not None:
        raise ArgumentError(f"{op}: cluster_axis needs a mesh; give mesh_device with a list")
    return {}


def _listed(op: str, name: str, value: Any) -> list[torch.Tensor]:
    if not holds_torch_tensors(value):
        raise ArgumentTypeError(f"{op}: {name} must be a list of torch tensors, as the input is")
    return list(value)


def _write(op: str, results: Sequence[torch.Tensor], outputs: Sequence[torch.Tensor]) -> None:
    if len(outputs) != len(results):
        raise ArgumentError(
            f"{op}: output_tensor has {len(outputs)} shards; "
            f"give one for each of the {len(results)} devices"
        )
    for device, (output, result) in enumerate(zip(outputs, results, strict=True)):
        # copy_ would broadcast and convert.
        if output.shape != result.shape or output.dtype != result.dtype:
            raise ArgumentError(
                f"{op}: output_tensor is {output.dtype} {list(output.shape)} on device {device}; "
                f"it must be {result.dtype} {list(result.shape)}"
            )
    torch.ops.ttnn_ccl._write_outputs(op, outputs, results)
