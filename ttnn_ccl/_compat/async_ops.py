"""The collectives of `ttnn.experimental`, as calls of the plain ones.

On a Tenstorrent mesh the caller supplies their semaphores and scratch memory. Here those are
accepted and not needed, except that a persistent output buffer is written and returned.
"""

from collections.abc import Sequence
from typing import Any

from ttnn_ccl._base.cores import CoreCoord
from ttnn_ccl._base.enums import ReduceType
from ttnn_ccl._base.errors import ArgumentError, ArgumentTypeError, check_keywords
from ttnn_ccl._base.memory_config import check_memory_config
from ttnn_ccl._base.spellings import aliased
from ttnn_ccl._collectives import movement, plain
from ttnn_ccl._compat.fabric import GlobalSemaphore
from ttnn_ccl._compat.overloads import overloaded
from ttnn_ccl._compute.matmul import linear
from ttnn_ccl._mesh.entry import collective
from ttnn_ccl._mesh.tensor import Tensor, check_tensor, mesh_of

_COLLECTIVE_KEYWORDS = ("cluster_axis", "memory_config", "mesh_device", "num_links", "topology")
_MATMUL_KEYWORDS = (
    "activation",
    "bias",
    "compute_kernel_config",
    "core_grid",
    "dtype",
    "program_config",
    "transpose_a",
    "transpose_b",
)
_SEMAPHORE_KEYWORDS = (
    "ag_global_semaphores",
    "barrier_semaphore",
    "barrier_semaphores",
    "multi_device_global_semaphore",
    "rs_global_semaphores",
)
_UNNEEDED_KEYWORDS = ("use_broadcast", "use_optimal_ccl_for_llama")


def _take(keywords: dict[str, Any], names: Sequence[str]) -> dict[str, Any]:
    """Moves `names` out of `keywords`."""
    return {name: keywords.pop(name) for name in names if name in keywords}


def _misplaced(op: str, name: str, value: object, kind: str) -> ArgumentTypeError:
    """An argument that is not needed must still be checked, or it would swallow a misplaced one."""
    return ArgumentTypeError(
        f"{op}: {name} is {value!r}; use {kind}, and pass any other argument by keyword"
    )


def _holds_semaphores(value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_holds_semaphores, value))
    return isinstance(value, GlobalSemaphore | None)


def _check_offset(op: str, name: str, offset: object) -> None:
    match offset:
        case None | CoreCoord() | [int(), int()]:
            return
    raise _misplaced(op, name, offset, "a CoreCoord or an (x, y)")


def _plain(op: str, keywords: dict[str, Any]) -> dict[str, Any]:
    """Those of `keywords` that a plain collective acts on. The rest must be known."""
    options = _take(keywords, _COLLECTIVE_KEYWORDS)
    check_memory_config(op, options.get("memory_config"))
    for name, value in _take(keywords, _SEMAPHORE_KEYWORDS).items():
        if not _holds_semaphores(value):
            raise _misplaced(op, name, value, "semaphores from create_global_semaphore")
    _take(keywords, _UNNEEDED_KEYWORDS)
    check_keywords(op, keywords, plain.TUNING_KEYWORDS)
    return options


@collective
@overloaded(
    "dim cluster_axis mesh_device topology multi_device_global_semaphore",
    "dim multi_device_global_semaphore",
    "persistent_output_buffer dim multi_device_global_semaphore",
)
def all_gather_async(
    input_tensor: Tensor,
    *,
    dim: int,
    persistent_output_buffer: Tensor | None = None,
    persistent_output_tensor: Tensor | None = None,
    **keywords: Any,
) -> Tensor:
    """`all_gather`. The two names of the persistent buffer come from different overloads."""
    op = "all_gather_async"
    if persistent_output_buffer is None:
        persistent_output_buffer = persistent_output_tensor
    elif persistent_output_tensor is not None:
        raise ArgumentTypeError(
            f"{op}: give persistent_output_buffer or persistent_output_tensor, not both"
        )
    return plain.all_gather(
        input_tensor, dim, output_tensor=persistent_output_buffer, **_plain(op, keywords)
    )


@collective
@overloaded(
    "persistent_output_buffers dim multi_device_global_semaphore",
    "dim multi_device_global_semaphore",
)
def reduce_scatter_minimal_async(
    input_tensor: Tensor,
    *,
    dim: int,
    persistent_output_buffers: Sequence[Tensor] | None = None,
    **keywords: Any,
) -> Tensor:
    """`reduce_scatter` by Sum. The buffers are [intermediate, output]."""
    op = "reduce_scatter_minimal_async"
    match persistent_output_buffers:
        case None:
            output = None
        case [_, output]:
            pass
        case other:
            raise ArgumentError(
                f"{op}: persistent_output_buffers is {other!r}; give [intermediate, output]"
            )
    return plain.reduce_scatter(input_tensor, dim, output_tensor=output, **_plain(op, keywords))


@collective
def all_reduce(
    input_tensor: Tensor, math_op: ReduceType = ReduceType.Sum, **keywords: Any
) -> Tensor:
    """The plain `all_reduce`, which also takes the async forms' keywords."""
    return plain.all_reduce(input_tensor, math_op, **_plain("all_reduce", keywords))


@collective
@overloaded(
    "cluster_axis mesh_device barrier_semaphores rs_global_semaphores ag_global_semaphores math_op",
    "num_devices barrier_semaphores rs_global_semaphores ag_global_semaphores math_op",
)
def all_reduce_async(
    input_tensor: Tensor,
    *,
    math_op: ReduceType = ReduceType.Sum,
    num_devices: int | None = None,
    **keywords: Any,
) -> Tensor:
    """`all_reduce`. `num_devices`, if given, must be the size of a group."""
    op = "all_reduce_async"
    options = _plain(op, keywords)
    if num_devices is not None:
        shape = mesh_of(op, check_tensor(op, input_tensor)).shape
        sizes: dict[object, int] = dict([(None, shape.mesh_size()), *enumerate(shape)])
        # all_reduce itself refuses an axis that the mesh lacks.
        if (size := sizes.get(options.get("cluster_axis"), num_devices)) != num_devices:
            raise ArgumentError(
                f"{op}: num_devices is {num_devices}; a group of this {shape} mesh has {size}"
            )
    return plain.all_reduce(input_tensor, math_op, **options)


@collective
def all_to_all_async_generic(
    input_tensor: Tensor,
    in_dim: int,
    out_dim: int,
    *,
    persistent_output_buffer: Tensor | None = None,
    **keywords: Any,
) -> Tensor:
    """`all_to_all`, which splits `out_dim` and joins on `in_dim`."""
    options = _plain("all_to_all_async_generic", keywords)
    return movement.all_to_all(
        input_tensor, out_dim, in_dim, output_tensor=persistent_output_buffer, **options
    )


@collective
@aliased(weight="weight_tensor")
@overloaded(
    "weight_tensor persistent_output_buffer dim multi_device_global_semaphore "
    "all_gather_core_grid_offset",
    "weight_tensor dim multi_device_global_semaphore all_gather_core_grid_offset",
)
def all_gather_matmul_async(
    input_tensor: Tensor,
    *,
    weight_tensor: Tensor,
    dim: int,
    persistent_output_buffer: Tensor | None = None,
    all_gather_core_grid_offset: object = None,
    memory_config_ag: object = None,
    memory_config_mm: object = None,
    **keywords: Any,
) -> list[Tensor]:
    """`all_gather`, then `linear`. Returns [gathered, product]."""
    op = "all_gather_matmul_async"
    _check_offset(op, "all_gather_core_grid_offset", all_gather_core_grid_offset)
    matmul_options = _take(keywords, _MATMUL_KEYWORDS)
    keywords.setdefault("memory_config", memory_config_ag)
    options = _plain(op, keywords)
    gathered = plain.all_gather(input_tensor, dim, **options)
    product = linear(gathered, weight_tensor, memory_config=memory_config_mm, **matmul_options)
    if persistent_output_buffer is not None:  # Last, so that a refused call has written nothing.
        gathered = plain.all_gather(
            input_tensor, dim, output_tensor=persistent_output_buffer, **options
        )
    return [gathered, product]


@collective
@aliased(weight="weight_tensor")
def matmul_reduce_scatter_async(
    input_tensor: Tensor,
    weight_tensor: Tensor,
    persistent_intermediate_buffer: Tensor | None,
    persistent_output_buffer: Tensor | None,
    dim: int,
    multi_device_global_semaphore: object = None,
    reduce_scatter_core_grid_offset: object = None,
    *,
    memory_config_rs: object = None,
    intermediate_memory_config_rs: object = None,
    memory_config_mm: object = None,
    **keywords: Any,
) -> list[Tensor]:
    """`linear`, then `reduce_scatter`. Returns [product, scattered].

    Every device adds its `bias` to its own product, before the sum.
    """
    op = "matmul_reduce_scatter_async"
    _check_offset(op, "reduce_scatter_core_grid_offset", reduce_scatter_core_grid_offset)
    if not isinstance(persistent_intermediate_buffer, Tensor | None):
        raise _misplaced(
            op, "persistent_intermediate_buffer", persistent_intermediate_buffer, "a tensor"
        )
    keywords["multi_device_global_semaphore"] = multi_device_global_semaphore
    matmul_options = _take(keywords, _MATMUL_KEYWORDS)
    keywords.setdefault("memory_config", memory_config_rs)
    options = _plain(op, keywords)
    product = linear(input_tensor, weight_tensor, memory_config=memory_config_mm, **matmul_options)
    scattered = plain.reduce_scatter(
        product, dim, output_tensor=persistent_output_buffer, **options
    )
    return [product, scattered]
