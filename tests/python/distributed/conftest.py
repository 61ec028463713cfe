import pytest
from ranks import Ranks

from ttnn_ccl.distributed._adapter import build

ENVIRONMENTS = {
    "auto": {"TTNN_CCL_TRANSPORT": "auto"},
    "torch": {"TTNN_CCL_TRANSPORT": "torch"},
    # Ranks that share a GPU take the kernels that are meant for a GPU each.
    "spin": {"TTNN_CCL_TRANSPORT": "auto", "PRETEND_A_GPU_EACH": "1"},
    # NCCL refuses ranks that share a GPU, unless it takes them for different hosts.
    "nccl": {
        "TTNN_CCL_TRANSPORT": "torch",
        "LOCAL_WORLD_SIZE": "1",
        "NCCL_HOSTID": "host {rank}",
        "NCCL_SOCKET_IFNAME": "lo",
        "NCCL_IB_DISABLE": "1",
    },
}


@pytest.fixture(scope="session", autouse=True)
def _built_backend():
    """So that no test's patience has to cover the build."""
    build()


@pytest.fixture(scope="session")
def ranks():
    """`ranks(size, transport)` is a pool that tests share. One that breaks it makes its own."""
    pools = {}

    def pool(size, transport="auto"):
        return pools.setdefault((size, transport), Ranks(size, ENVIRONMENTS[transport]))

    yield pool
    for each in pools.values():
        each.close()
