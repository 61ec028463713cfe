"""Shards too large for 32-bit offsets, and more calls than a slow leak would survive."""

import itertools
import math
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from targets import TOPOLOGIES, calls_in_a_loop, needs_gpu

import ttnn_ccl as ttnn
from ttnn_ccl import _core

GIB = 2**30
# Half of the rows are fewer than 2^31 elements, and all of them more.
ROWS, COLUMNS = 2**15 + 2, 2**16 + 6
CALLS = calls_in_a_loop(20_000)

both_executions = pytest.mark.parametrize("execution", ["tiled", "concurrent"])


def kib_field(path, name):
    return int(re.search(rf"{name}:\s*(\d+) kB", Path(path).read_text())[1]) * 1024


def release_memory(backend):
    _core.release_cached_memory()
    if backend == "cuda":
        torch.cuda.empty_cache()


def require_memory(backend, gib):
    release_memory(backend)
    if backend == "cuda":
        free = torch.cuda.mem_get_info()[0]
    else:
        free = kib_field("/proc/meminfo", "MemAvailable")
        limit, used = (Path("/sys/fs/cgroup", name) for name in ("memory.max", "memory.current"))
        if limit.exists() and limit.read_text().strip() != "max":
            free = min(free, int(limit.read_text()) - int(used.read_text()))
    if free < gib * GIB:
        pytest.skip(f"needs {gib} GiB of free {backend} memory; there are {free / GIB:.1f}")


def repeating(period, count, shift=0):
    """`period` again and again, from its element `shift`, without a temporary of that size."""
    result = torch.empty(count, dtype=period.dtype, device=period.device)
    whole = count // len(period) * len(period)
    result[:whole].view(-1, len(period)).copy_(period.roll(-shift))
    result[whole:] = period.roll(-shift)[: count - whole]
    return result


def assert_rows(actual, expected_rows):
    """Row i is `expected_rows[i % len(expected_rows)]`."""
    for block in actual.split(len(expected_rows)):
        expected = expected_rows[: len(block)]
        if block.is_cuda:
            assert torch.equal(block, expected)
        else:  # Many times faster than torch, which compares an element at a time.
            assert np.array_equal(*(each.view(torch.uint8).numpy() for each in (block, expected)))


@pytest.fixture(scope="class", params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def huge(request):
    """Two shards of over 2^31 bytes, the rows that each repeats, and a maker of outputs."""
    backend = request.param
    require_memory(backend, 12)
    # No power of two is a multiple of the period, so an offset that wraps reads other bytes.
    generator = torch.Generator().manual_seed(0)
    rows = torch.randint(256, (2, 28, COLUMNS), generator=generator, dtype=torch.uint8).to(backend)
    shards = [repeating(each.flatten(), ROWS * COLUMNS).view(ROWS, COLUMNS) for each in rows]
    # Fresh pages for each result would cost more than the ops.
    rooms = [shards[0].new_empty((ROWS + 10) * (COLUMNS + 10)) for _ in shards]

    def outputs(*shape):
        return [room[: math.prod(shape)].zero_().view(shape) for room in rooms]

    yield shards, rows, outputs
    shards.clear()
    rooms.clear()
    release_memory(backend)


@both_executions
class TestShardsOfMoreThan2To31Elements:
    @pytest.fixture
    def pair(self, huge, execution):
        with ttnn.create_mesh_device(
            (1, 2), backend=huge[1].device.type, execution=execution
        ) as mesh:
            yield mesh

    def test_all_reduce(self, huge, pair):
        shards, rows, outputs = huge
        for result in ttnn.all_reduce(
            shards, mesh_device=pair, output_tensor=outputs(ROWS, COLUMNS)
        ):
            assert_rows(result, rows[0] + rows[1])

    @pytest.mark.parametrize("dim", [0, -1])
    def test_reduce_scatter(self, huge, pair, dim):
        shards, rows, outputs = huge
        total = rows[0] + rows[1]
        expected = total.chunk(2, -1) if dim else (total, total.roll(-(ROWS // 2), 0))
        results = outputs(*shards[0].chunk(2, dim)[0].shape)
        ttnn.reduce_scatter(shards, dim, mesh_device=pair, output_tensor=results)
        for result, wanted in zip(results, expected, strict=True):
            assert_rows(result, wanted.contiguous())

    @pytest.mark.parametrize("dim", [0, -1])
    def test_all_gather(self, huge, pair, dim):
        """One shard is small, which halves the memory. It lands past 2^31 elements all the same."""
        shards, rows, outputs = huge
        small = shards[1][:, :10].contiguous() if dim else shards[1][:10]
        results = outputs(ROWS, COLUMNS + 10) if dim else outputs(ROWS + 10, COLUMNS)
        ttnn.all_gather([shards[0], small], dim, mesh_device=pair, output_tensor=results)
        for result in results:
            if dim:
                assert_rows(result, torch.cat([rows[0], rows[1, :, :10]], 1))
            else:
                assert_rows(result[:ROWS], rows[0])
                assert torch.equal(result[ROWS:], small)


def test_a_reducer_of_more_than_2_to_31_elements(backend):
    require_memory(backend, 10)
    generator = torch.Generator().manual_seed(0)
    rows = torch.randint(100, (28, COLUMNS), generator=generator).to(backend, torch.float16)
    x = repeating(rows.flatten(), ROWS * COLUMNS).view(ROWS, COLUMNS)
    with ttnn.create_mesh_device((1, 1), backend=backend) as mesh:
        reducer = ttnn.alloc_reducer(x.shape, ttnn.float16, mesh_device=mesh, init=1)
        reducer.update([x])
        reducer.update([rows[:2]], torch.tensor([ROWS - 1] * 2))
        result = ttnn.finalize_reducer(reducer)._data[0]
        assert_rows(result[:-1], rows + 1)
        assert torch.equal(result[-1], 1 + x[-1] + rows[0] + rows[1])


def small_calls(mesh):
    """Makes one call at each step. Most shapes come round again after 60,060, and some never."""
    source = torch.ones(4, 8192, device=mesh.backend)
    for step in itertools.count():
        shape = [1 + step % 5, 1 + step % 7, 1 + step % 11, 1 + step % 13]
        shape += [1] * (step % 3) + [1 + step % 2]
        shape.insert(step % 4, 0 if step % 17 == 0 else 1)
        if math.prod(shape) == 0:
            shape[-1] = step  # Free of cost, and never seen before.
        size = min(math.prod(shape), 8192)
        items = list(source[:, :size].view(4, *(shape if size < 8192 else [size])))
        options = {"mesh_device": mesh, "topology": TOPOLOGIES[step // 4 % 3]}
        if step % 19 == 0:
            reducer = ttnn.alloc_reducer(items[0].shape, ttnn.float32, mesh_device=mesh)
            reducer.update(items)
            yield ttnn.finalize_reducer(reducer)
        elif step % 23 < 8:
            yield ttnn.all_gather(items, step % items[0].ndim, **options)
        elif step % 23 < 16:
            yield ttnn.reduce_scatter(items, step % items[0].ndim, **options)
        else:
            yield ttnn.all_reduce(items, **options)


@both_executions
def test_small_calls_of_changing_shapes_leave_memory_flat(backend, execution, record_property):
    with ttnn.create_mesh_device((1, 4), backend=backend, execution=execution) as mesh:
        calls = small_calls(mesh)

        def after(count):
            next(itertools.islice(calls, count - 1, None))
            ttnn.synchronize_device(mesh)
            on_gpu = torch.cuda.memory_allocated() if backend == "cuda" else 0
            _core.release_cached_memory()
            resident = kib_field("/proc/self/status", "RssAnon")
            return mesh.num_program_cache_entries(), resident, on_gpu

        before, later = after(min(CALLS, 4000)), after(CALLS)
    record_property("programs, resident bytes, GPU bytes", (before, later))
    assert later[0] == before[0]
    assert later[1] - before[1] < 2**21  # 100 bytes a call by default, and 2 in a million.
    assert later[2] - before[2] < 2**20  # The latest result is alive.
