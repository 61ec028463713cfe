"""Peers that run in processes of their own. Nothing here imports torch or the rest of ttnn_ccl."""
