"""Opening and closing meshes, traces, and pictures."""
