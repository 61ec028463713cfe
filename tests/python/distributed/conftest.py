import pytest
from ranks import ENVIRONMENTS, Ranks

from ttnn_ccl.distributed._adapter import build

_MOST_IDLE_ON_A_GPU = 9


@pytest.fixture(scope="session", autouse=True)
def _built_backend():
    """So that no test's patience has to cover the build."""
    build()


@pytest.fixture(scope="session")
def _pools():
    """From the least recently used on."""
    pools = {}
    yield pools
    for each in pools.values():
        each.close()


@pytest.fixture(scope="session")
def ranks(_pools):
    """`ranks(size, transport)` is a pool that tests share. One that breaks it makes its own."""

    def pool(size, transport="auto"):
        key = size, transport
        _pools[key] = _pools.pop(key, None) or Ranks(size, ENVIRONMENTS[transport])
        return _pools[key]

    return pool


@pytest.fixture(autouse=True)
def _few_gpu_contexts(request, _pools):
    """Each process takes half a gigabyte of the GPU, and several tests run at once."""
    yield
    if request.node.get_closest_marker("gpu"):
        while sum(pool.size for pool in _pools.values()) > _MOST_IDLE_ON_A_GPU:
            _pools.pop(next(iter(_pools))).close()
