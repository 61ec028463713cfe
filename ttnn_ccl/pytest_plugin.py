"""The fixtures that ttnn's tests expect. Opt in with `pytest -p ttnn_ccl.pytest_plugin`.

`ttnn-ccl run -m pytest` does so itself. A fixture of the same name in a conftest.py wins.
"""

import random
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import pytest
import torch

import ttnn_ccl as ttnn

_T3K_SHAPE = (1, 8)
_SEED = 0
# ttnn's own fixtures spend these on the chip's fabric and dispatch cores. They change no value.
_CHIP_SETUP = frozenset(
    {
        "dispatch_core_axis",
        "dispatch_core_type",
        "fabric_config",
        "fabric_router_config",
        "fabric_tensix_config",
        "reliability_mode",
        "worker_l1_size",
    }
)


def _open(
    shape: Sequence[int] | None, device_params: dict[str, Any]
) -> AbstractContextManager[ttnn.MeshDevice]:
    options = {name: value for name, value in device_params.items() if name not in _CHIP_SETUP}
    return ttnn.create_mesh_device(shape, **options)


def _requested_shape(request: pytest.FixtureRequest) -> Sequence[int] | None:
    shape = getattr(request, "param", None)
    return (1, shape) if isinstance(shape, int) else shape


@pytest.fixture
def device_params(request: pytest.FixtureRequest) -> dict[str, Any]:
    """Keywords for `open_mesh_device`, from an indirect parameter."""
    return dict(getattr(request, "param", {}))


@pytest.fixture
def mesh_device(
    request: pytest.FixtureRequest, device_params: dict[str, Any]
) -> Iterator[ttnn.MeshDevice]:
    """An open mesh. An indirect parameter gives its shape, or N for 1xN. By default 1x8."""
    with _open(_requested_shape(request), device_params) as mesh:
        yield mesh


@pytest.fixture
def t3k_mesh_device(device_params: dict[str, Any]) -> Iterator[ttnn.MeshDevice]:
    """An open 1x8 mesh, like the eight chips of a T3000."""
    with _open(_T3K_SHAPE, device_params) as mesh:
        yield mesh


@pytest.fixture
def t3k_device_mesh(t3k_mesh_device: ttnn.MeshDevice) -> ttnn.MeshDevice:
    """The 2024 name of `t3k_mesh_device`."""
    return t3k_mesh_device


@pytest.fixture
def all_devices(device_params: dict[str, Any]) -> Iterator[list[ttnn.MeshDevice]]:
    """A list of eight single devices, whose tensors `aggregate_as_tensor` can join."""
    with _open(_T3K_SHAPE, device_params) as mesh:
        yield [mesh._spanning((device_id,)) for device_id in mesh.get_device_ids()]


@pytest.fixture
def use_program_cache() -> None:
    """Asks for what already holds: every mesh opens with its program cache on."""


@pytest.fixture
def function_level_defaults() -> None:
    """Seeds torch, NumPy and `random`, so that a test draws the same numbers in every run."""
    torch.manual_seed(_SEED)
    np.random.seed(_SEED)
    random.seed(_SEED)
