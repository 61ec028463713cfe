"""What each device computes on its own shard, done by torch. `ttnn_ccl` exports the ops."""
