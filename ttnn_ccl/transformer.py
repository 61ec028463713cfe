"""The ops that ttnn keeps under `ttnn.transformer`."""

from ttnn_ccl.compute._attention import scaled_dot_product_attention

__all__ = ["scaled_dot_product_attention"]
