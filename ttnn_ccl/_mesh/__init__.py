"""The mesh, its tensors, what is known of their replication, and the hook that records ops."""
