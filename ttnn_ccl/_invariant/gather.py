"""The all_gather with which a product may begin, which joins the devices' columns.

Where the devices share a memory, nothing needs to move: the kernel reads each column where it lies.
"""

from collections.abc import Sequence

from ttnn_ccl._base.enums import Topology
from ttnn_ccl._base.errors import ArgumentError
from ttnn_ccl._collectives.plain import all_gather
from ttnn_ccl._compute.dispatch import unpack
from ttnn_ccl._mesh.recording import derive
from ttnn_ccl._mesh.replication import BOTH_AXES, REPLICATED
from ttnn_ccl._mesh.tensor import Tensor, make_tensor
from ttnn_ccl._mesh.topology import spread_of


def gathered(
    op: str, x: Tensor, others: Sequence[Tensor], columns: int, topology: Topology | None
) -> tuple[Tensor, bool]:
    """The first `columns` of all devices, and whether the kernel has yet to join them.

    `others` are the op's other tensors. With any that is no stack, each device has its own kernel.
    """
    mesh, inputs = unpack(op, [x, *others])
    devices, shapes = mesh.get_num_devices(), x._all_shapes(op)
    if not all(shapes) or sum(shape[-1] for shape in shapes) < columns:
        raise ArgumentError(
            f"{op}: the input has shards of {list(shapes[0])} on {devices} devices; "
            f"their last dims together must have {columns} elements"
        )
    spread, last = spread_of(x._origin, mesh._shape), len(shapes[0]) - 1
    for size, placement in zip(spread.grid, spread.placements, strict=True):
        if size > 1 and (dim := getattr(placement, "dim", None)) not in (None, -1, last):
            raise ArgumentError(
                f"{op}: the input is split along dim {dim}, and gather joins only the last; "
                "use all_gather with a cluster_axis"
            )
    is_tiled = topology in (None, Topology.Direct) and not mesh._core.is_concurrent()
    if (devices > 1 and not is_tiled) or any(isinstance(each, tuple) for each in inputs):
        x = all_gather(x, -1, topology=topology)
        return (x[..., :columns] if x.shape[-1] > columns else x), False
    # The stack stands for what the kernel will make of it, which is the same on every device.
    origin = derive(op, mesh, mesh._shape, [x._origin], lambda _: REPLICATED * BOTH_AXES)
    return make_tensor(inputs[0], mesh, origin, x._layout, x._memory_config), True
