"""A process for each device. Importing this registers the torch.distributed backend "ttnn_ccl"."""

from ttnn_ccl.distributed._backend import transport_of
from ttnn_ccl.distributed._fused import all_reduce_fused
from ttnn_ccl.distributed._pinning import pin

__all__ = ["all_reduce_fused", "pin", "transport_of"]
