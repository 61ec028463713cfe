"""Attributes of ttnn's tensors and meshes that ours lack."""

from ttnn_ccl._compat.hooks import explain_missing_attributes
from ttnn_ccl._mesh.device import MeshDevice
from ttnn_ccl._mesh.tensor import Tensor

explain_missing_attributes(
    Tensor,
    """
    buffer buffer_address cpu_sharded device_coords devices extract_shard get_tile host_buffer
    is_contiguous item logical_volume pad pad_to_tile reshape shape_without_padding spec
    storage_type tensor_id tile to_torch_with_padded_shape unpad unpad_from_tile
    """,
)
explain_missing_attributes(
    MeshDevice,
    """
    arch core_grid dram_grid_size get_devices_on_column get_devices_on_row get_submeshes
    worker_core_from_logical_core
    """,
)
