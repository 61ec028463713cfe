"""Where the devices of a mesh live."""

import os
from collections.abc import Sequence
from typing import TypeAlias

import torch

from ttnn_ccl._base import _core
from ttnn_ccl._base.errors import ArgumentError

Backend: TypeAlias = str | torch.device | Sequence[str | torch.device]


def why_cuda_is_unusable() -> str:
    """Empty if a mesh can be opened on a GPU."""
    if reason := _core.why_cuda_is_unusable():
        return reason
    if not torch.cuda.is_available():
        return f"torch {torch.__version__} cannot use the GPU; install a CUDA build of it"
    if torch.cuda.get_device_capability() < (7, 5):
        return f"{torch.cuda.get_device_name()} is older than sm_75"
    return ""


def default_backend() -> str:
    return os.environ.get("TTNN_CCL_BACKEND") or ("cpu" if why_cuda_is_unusable() else "cuda")


def _place(name: str | torch.device) -> torch.device:
    try:
        place = torch.device(name)
    except (RuntimeError, TypeError):
        place = None
    if place is None or place.type not in ("cpu", "cuda"):
        raise ArgumentError(
            f"open_mesh_device: backend {name!r} is unknown; use 'cpu', 'cuda' or 'cuda:N'"
        )
    if place.type == "cpu":
        return torch.device("cpu")
    if reason := why_cuda_is_unusable():
        raise ArgumentError(f"open_mesh_device: backend {name!r} is not available: {reason}")
    return torch.device("cuda", torch.cuda.current_device() if place.index is None else place.index)


def resolve_backend(backend: Backend | None, devices: int, tiled: bool) -> tuple[torch.device, ...]:
    """One torch device that the whole mesh shares, or one for each of its `devices`."""
    backend = default_backend() if backend is None else backend
    if isinstance(backend, str) or not isinstance(backend, Sequence):
        return (_place(backend),)
    places = tuple(map(_place, backend))
    if len(places) != devices:
        raise ArgumentError(
            f"open_mesh_device: backend lists {len(places)} devices; the mesh has {devices}"
        )
    if len({place.type for place in places}) > 1:
        raise ArgumentError("open_mesh_device: backend mixes the CPU with GPUs; use one kind")
    shared = len(set(places)) == 1 and (tiled or places[0].type == "cpu")
    return places[:1] if shared else places
