import os

import pytest
from hypothesis import HealthCheck, settings
from targets import TARGETS, needs_gpu

import ttnn_ccl as ttnn

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("TTNN_CCL_TEST_EXAMPLES", 40)),
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")


def own_shard():
    text = os.environ.get("TTNN_CCL_TEST_SHARD", "0/1")
    index, _, count = text.partition("/")
    if not (index.isdecimal() and count.isdecimal() and int(index) < int(count)):
        raise pytest.UsageError(f"TTNN_CCL_TEST_SHARD is {text!r}; use i/n, with i from 0 to n - 1")
    return slice(int(index), None, int(count))


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if needs_gpu.mark in item.iter_markers():
            item.add_marker("gpu")
    yield  # To -m and -k.
    items[:] = items[own_shard()]


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def backend(request):
    return request.param


@pytest.fixture(
    params=[
        pytest.param(each, id=str(each), marks=[needs_gpu] if each.on_gpu else [])
        for each in TARGETS
    ]
)
def target(request):
    """Each way to run a program: a backend and an execution."""
    return request.param


@pytest.fixture
def mesh(backend):
    with ttnn.create_mesh_device((2, 4), backend=backend) as opened:
        yield opened
