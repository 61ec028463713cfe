"""The invariant product, and its packed weights."""

from __future__ import annotations  # Else each call would evaluate those of its inner functions.

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch.nn import functional

from ttnn_ccl._base.dtypes import DType
from ttnn_ccl._base.enums import Topology, code_of
from ttnn_ccl._base.errors import ArgumentError, ArgumentTypeError
from ttnn_ccl._compute.dispatch import dispatch, unpack
from ttnn_ccl._compute.indices import in_range, integers
from ttnn_ccl._invariant.gather import gathered
from ttnn_ccl._invariant.kernels import (
    Call,
    Packing,
    check_input,
    check_rows,
    kernel_from,
    kernels_of,
    plain_dtype,
    settle,
    stored_dtype,
)
from ttnn_ccl._invariant.rows import check_norm
from ttnn_ccl._mesh.device import MeshDevice
from ttnn_ccl._mesh.entry import operation
from ttnn_ccl._mesh.graph_faults import Fault
from ttnn_ccl._mesh.recording import captures, derive, refuse_in_capture
from ttnn_ccl._mesh.replication import REPLICATED, Mapping, long_axes
from ttnn_ccl._mesh.storage import allocate, store
from ttnn_ccl._mesh.tensor import Tensor, check_tensor, make_tensor

_ACTIVATIONS = (None, "silu", "relu", "gelu", "gelu_approx")  # As in kernels/cpu/invariant.hpp.


@dataclass(frozen=True, eq=False, repr=False)
class PackedWeight:
    """A weight in the order in which `linear` reads it. `pack` makes one."""

    inputs: int
    width: int  # The outputs of the device that has most.
    outputs: int  # Of all devices together.
    is_gated: bool
    _mesh: MeshDevice
    _panels: Tensor
    _spans: Tensor  # The device's first output among all, and how many it has.
    _bias: Tensor | None

    def __repr__(self) -> str:
        return f"PackedWeight({self.inputs} inputs, {self.width} outputs on a device)"


@operation
def pack(
    weight: Tensor,
    *,
    bias: Tensor | None = None,
    gate: Tensor | None = None,
    gate_bias: Tensor | None = None,
) -> PackedWeight:
    """Copies a weight of [outputs, inputs] for `linear`. Devices may differ in their outputs.

    Args:
        bias: [outputs].
        gate: A second weight of the same shape. The product is then multiplied by the activation
            of the gate's, as in SwiGLU.
    """
    op = "invariant.pack"
    if (gate_bias is not None) != (gate is not None and bias is not None):
        raise ArgumentError(f"{op}: give gate_bias if, and only if, you give a gate and a bias")
    weights = [each for each in (gate, weight) if each is not None]
    biases = [each for each in (gate_bias, bias) if each is not None]
    mesh, _ = unpack(op, [weight, *weights, *biases])
    refuse_in_capture(op, mesh, "pack a weight")
    dtype, shapes = stored_dtype(op, "the weight", weight), weight._all_shapes(op)
    _check_shapes(op, shapes, weights, biases)

    counts, inputs = [shape[0] for shape in shapes], shapes[0][1]
    packing, width = kernels_of(mesh).packing(dtype), max(counts)
    origin = derive(op, mesh, mesh._shape, [each._origin for each in weights + biases])
    origin.mapping = _by_outputs(weight._origin.mapping) if min(counts) == width else None

    def packed(parts: Sequence[Tensor], packing: Packing, stored: torch.dtype) -> Tensor:
        own = zip(*(part._shards(op) for part in parts), strict=True)
        panels = [_panels_of(each, packing, width) for each in own]
        data = allocate(mesh, [panels[0].flatten(1).shape] * len(shapes), stored)
        for target, source in zip(data, panels, strict=True):
            target.view(source.shape).copy_(source)
        return make_tensor(data, mesh, origin)

    spans = torch.tensor([*zip(itertools.accumulate([0, *counts]), counts, strict=False)])
    bias_packing = packing._replace(inputs=1, input_step=1)
    result = PackedWeight(
        inputs,
        width,
        sum(counts),
        gate is not None,
        mesh,
        packed(weights, packing, dtype),
        make_tensor(store(op, mesh, spans.unbind(), torch.int32), mesh, origin),
        packed(biases, bias_packing, torch.float32) if biases else None,
    )
    settle(result._panels)
    return result


def _check_shapes(
    op: str, shapes: Sequence[torch.Size], weights: Sequence[Tensor], biases: Sequence[Tensor]
) -> None:
    if any(len(shape) != 2 or shape[1] != shapes[0][1] or not shape[1] for shape in shapes):
        raise ArgumentError(
            f"{op}: the weight has shapes {[*map(list, shapes)]}; each must be [outputs, inputs], "
            "with the same inputs, since a sum that is split would depend on the mesh"
        )
    if weights[0]._all_shapes(op) != shapes or weights[0].dtype != weights[-1].dtype:
        raise ArgumentError(f"{op}: the gate must have the weight's shapes and dtype")
    for bias in biases:
        stored_dtype(op, "a bias", bias)
        if bias._all_shapes(op) != [shape[:1] for shape in shapes]:
            raise ArgumentError(
                f"{op}: a bias has shape {list(bias.shape)}; give one element for each output"
            )


def _by_outputs(mapping: Mapping | None) -> Mapping | None:
    if mapping is None or not set(mapping[1]) <= {None, 0, -2}:
        return None
    return mapping[0], tuple(dim if dim is None else 0 for dim in mapping[1])


def _panels_of(parts: Sequence[torch.Tensor], packing: Packing, width: int) -> torch.Tensor:
    """[panels, lines, outputs, inputs], in which the panels of `parts` take turns."""
    stacked = torch.stack([part if part.ndim == 2 else part[:, None] for part in parts])
    _, outputs, inputs = stacked.shape
    missing = width - outputs + -width % packing.output_step
    stacked = functional.pad(stacked, (0, -inputs % packing.input_step, 0, missing))
    cut: torch.Tensor = stacked.unflatten(2, (-1, packing.inputs or inputs)).unflatten(
        1, (-1, packing.outputs)
    )
    return cut.permute(1, 0, 3, 2, 4).flatten(0, 1)


def _check_weight(op: str, weight: object) -> None:
    if not isinstance(weight, PackedWeight):
        raise ArgumentTypeError(f"{op}: the weight is {weight!r}; use one from invariant.pack")


def _are_replicated(op: str, tensors: Sequence[Tensor], mesh: MeshDevice) -> bool:
    """Over several devices."""
    everywhere = REPLICATED * long_axes(mesh._shape)
    return everywhere > 0 and all(
        check_tensor(op, each)._mesh is mesh
        and each._origin.read(op, mesh._shape) & everywhere == everywhere
        for each in tensors
    )


@operation
def linear(
    input_tensor: Tensor,
    weight: PackedWeight,
    *,
    norm_weight: Tensor | None = None,
    epsilon: float = 1e-12,
    activation: str | None = None,
    residual: Tensor | None = None,
    dtype: DType | None = None,
    gather: bool = False,
    topology: Topology | None = None,
) -> Tensor:
    """`activation(x @ weight.mT + bias) + residual`, computed in float32 and rounded once.

    A device with fewer outputs than `weight.width` has zeros after them.

    Args:
        norm_weight: With it, `x` is first given to `rms_norm`, with `epsilon`.
        activation: "silu", "relu", "gelu" or "gelu_approx". With a gate, it applies to that.
        residual: Has the shape of the result.
        dtype: By default the input's.
        gather: Takes as `x` all devices' columns side by side, up to `weight.inputs`, so any
            padding must come last. That is an all_gather over `topology`, which costs nothing
            where the devices share a memory.
    """
    op = "invariant.linear"
    _check_weight(op, weight)
    check_input(op, input_tensor)
    stored = None if dtype is None else plain_dtype(op, dtype)
    if activation not in _ACTIVATIONS:
        raise ArgumentError(f"{op}: activation is {activation!r}; use one of {_ACTIVATIONS}")
    if topology is not None:
        code_of(op, "topology", topology, Topology)
    mesh, code = weight._mesh, _ACTIVATIONS.index(activation)
    norms = [] if norm_weight is None else [norm_weight]
    given = (weight._panels, weight._spans, weight._bias, residual)
    others, joins = norms + [each for each in given if each is not None], False
    if gather:
        input_tensor, joins = gathered(op, input_tensor, others, weight.inputs, topology)
    tensors = [input_tensor, *others]
    # All devices may then read one copy. A replay's inputs may no longer be replicated.
    is_shared = (joins and not norms) or (
        not captures and _are_replicated(op, [input_tensor, *norms], mesh)
    )

    def call_for(x: torch.Tensor, *rest: torch.Tensor) -> Call:
        check_rows(x, None if joins else weight.inputs)
        norm: tuple[torch.Tensor | None, float] = None, 0.0
        if norms:
            check_norm(rest[0], weight.inputs, epsilon)
            norm, rest = (rest[0], float(epsilon)), rest[1:]
        bias = None if weight._bias is None else rest[2]
        added, shape = None if residual is None else rest[-1], (*x.shape[:-1], weight.width)
        if added is not None:
            check_rows(added)
            if added.shape != shape:
                raise ValueError(f"give a residual of the result's shape, {list(shape[1:])}")
        arguments = (
            x, weight.inputs if joins else None, is_shared, *norm, rest[0], rest[1], bias, added,
            code, weight.is_gated,
        )  # fmt: skip
        return Call(kernels_of(mesh).linear, arguments, shape, stored or x.dtype)

    def dims(index: int, dim: int, shape: Sequence[int], result: Sequence[int]) -> int | None:
        if index <= len(norms):
            return dim if dim < len(shape) - 1 else None
        return dim if tensors[index] is residual else len(result) - 1

    return dispatch(op, kernel_from(call_for), tensors, dtype, None, {}, dims=dims, promotion=None)


@operation
def embedding(ids: Tensor, weight: PackedWeight) -> Tensor:
    """The rows of a packed weight, counted through all devices, so that a head can be the table.

    A device has zeros for the ids of others. An `all_reduce` of the result is therefore exact.
    """
    op = "invariant.embedding"
    _check_weight(op, weight)
    if weight.is_gated or weight._panels._origin.has_replicas():
        raise ArgumentError(f"{op}: the weight has a gate or replicas; use a table split by rows")
    mesh = weight._mesh

    def kernel(wanted: torch.Tensor, panels: torch.Tensor, spans: torch.Tensor) -> torch.Tensor:
        wanted, faults = integers("the ids", wanted), mesh._graph_faults
        flag = faults.flag_for(Fault.BAD_ID, wanted.device) if wanted.is_cuda else None
        if flag is None or not torch.cuda.is_current_stream_capturing():  # A graph has the flag.
            in_range(faults, Fault.BAD_ID, wanted, weight.outputs)
        arguments = wanted[..., None], panels, spans, weight.outputs, flag
        shape = *wanted.shape, weight.inputs
        return Call(kernels_of(mesh).embedding, arguments, shape, panels.dtype).run()

    def dims(index: int, dim: int, shape: Sequence[int], result: Sequence[int]) -> int | None:
        return None if index else dim

    tensors = [ids, weight._panels, weight._spans]
    return dispatch(op, kernel, tensors, None, None, {}, dims=dims, promotion=None)
