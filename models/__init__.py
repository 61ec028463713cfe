"""Models written with the public ttnn_ccl API."""
