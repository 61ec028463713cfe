"""Threads, closing, fork and exit all end in a right result or a clear error."""

import gc
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from targets import distribute, needs_gpu, shards_of

import ttnn_ccl as ttnn

EXECUTIONS = ["tiled", "concurrent"]
both_executions = pytest.mark.parametrize("execution", EXECUTIONS)


@both_executions
def test_threads_run_different_ops_while_the_program_cache_is_cleared(backend, execution):
    with ttnn.create_mesh_device((2, 2), backend=backend, execution=execution) as mesh:

        def work(turn):
            x = distribute([torch.full((4, 1 + 997 * turn), float(turn))] * 4, mesh)
            axis = [None, 0, 1][turn % 3]
            reducer = ttnn.alloc_reducer(x.shape, ttnn.float32, mesh_device=mesh, cluster_axis=axis)
            reducer.update(x)
            mesh.clear_program_cache()
            results = [
                ttnn.all_gather(ttnn.reduce_scatter(x, 0, cluster_axis=axis), 0, axis),
                ttnn.all_reduce_fused(x, ttnn.AllReduceFusionOp.NONE, cluster_axis=axis)[0],
                ttnn.finalize_reducer(reducer),
            ]
            total = turn * (4 if axis is None else 2)
            return all((shard == total).all() for each in results for shard in shards_of(each))

        with ThreadPoolExecutor(4) as pool:
            assert all(pool.map(work, range(40)))


@both_executions
def test_closing_a_mesh_under_threads_that_use_it(backend, execution):
    mesh = ttnn.open_mesh_device((1, 4), backend=backend, execution=execution)
    x = distribute([torch.ones(200_000)] * 4, mesh)
    started = threading.Barrier(4, timeout=60)

    def work():
        started.wait()
        while True:
            assert (shards_of(ttnn.all_reduce(x))[3] == 4).all()

    with ThreadPoolExecutor(3) as pool:
        workers = [pool.submit(work) for _ in range(3)]
        try:
            started.wait()
            ttnn.all_reduce(x)
        finally:
            ttnn.close_mesh_device(mesh)
    for worker in workers:
        with pytest.raises(ttnn.ArgumentError, match="mesh is closed"):
            worker.result()


@both_executions
def test_closing_a_mesh_with_tensors_and_reducers_alive(backend, execution):
    with ttnn.create_mesh_device((2, 2), backend=backend, execution=execution) as mesh:
        x = distribute([torch.ones(100_000)] * 4, mesh)
        row = mesh.create_submesh((1, 2))
        reducers = [ttnn.alloc_reducer(x.shape, ttnn.float32, mesh_device=at) for at in (mesh, row)]
        reducers[0].update(x)
        kept = ttnn.all_reduce([torch.ones(100_000, device=backend)] * 4, mesh_device=mesh)
    for reducer in reducers:
        assert "shape=[100000]" in repr(reducer)
        with pytest.raises(ttnn.ArgumentError, match="mesh is closed"):
            reducer.update(x)
        with pytest.raises(ttnn.ArgumentError, match="mesh is closed"):
            ttnn.finalize_reducer(reducer)

    with ttnn.create_mesh_device((2, 2), backend=backend, execution=execution) as fresh:
        y = distribute([torch.full((100_000,), 2.0)] * 4, fresh)
        del x, reducer, reducers, row, mesh
        gc.collect()
        assert (shards_of(ttnn.all_reduce(y))[0] == 8).all()
    assert all((shard == 4).all() for shard in kept)


PRELUDE = """
import os, signal, sys, threading, traceback, warnings
import torch
import ttnn_ccl as ttnn

warnings.simplefilter("ignore", DeprecationWarning)  # Python's, about fork with threads.
backend, execution = sys.argv[1:]
mesh = ttnn.open_mesh_device((1, 4), backend=backend, execution=execution)
x = ttnn.from_callback(lambda _: torch.ones(1 << 18), device=mesh)
reducer = ttnn.alloc_reducer(x.shape, ttnn.float32, mesh_device=mesh)
reducer.update(x)

def last(tensor):
    # Of one element: torch's own threads do not survive a fork.
    return ttnn.to_torch(ttnn.get_device_tensors(tensor)[3][-1]).item()

def keep_calling(call):
    started = threading.Event()
    def loop():
        while True:
            call()
            started.set()
    threading.Thread(target=loop, daemon=True).start()
    assert started.wait(60)

def in_child(call):
    if (child := os.fork()) == 0:
        signal.alarm(20)  # Ends a child that hangs.
        try:
            print(call(), flush=True)
        except BaseException as error:
            print(type(error).__name__, error, flush=True)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0, "the child hung or crashed"
"""


def lines_of(code, backend, execution):
    """What `code` prints in an interpreter of its own, which must then exit cleanly."""
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(code), backend, execution]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Exception ignored" not in done.stderr
    return done.stdout.splitlines()


@both_executions
def test_a_forked_child_uses_its_copy_of_a_cpu_mesh(execution):
    code = """
        def work():
            reducer.update(x)
            totals = last(ttnn.all_reduce(x)), last(ttnn.finalize_reducer(reducer))
            ttnn.close_mesh_device(mesh)
            return totals

        ttnn.all_reduce(x)
        in_child(work)
        in_child(lambda: last(ttnn.all_reduce(x)))
        print(last(ttnn.all_reduce(x)), last(ttnn.finalize_reducer(reducer)))
    """
    assert lines_of(code, "cpu", execution) == ["(4.0, 8.0)", "4.0", "4.0 4.0"]


@both_executions
def test_forking_while_another_thread_is_in_an_op(execution):
    code = """
        keep_calling(lambda: ttnn.all_reduce(x))
        for _ in range(10):
            in_child(lambda: last(ttnn.all_reduce(x)))
        print(last(ttnn.all_reduce(x)), flush=True)
        os._exit(0)
    """
    assert lines_of(code, "cpu", execution) == ["4.0"] * 11


def test_a_child_refuses_a_reducer_that_was_half_updated_at_the_fork():
    code = """
        def work():
            result = ttnn.finalize_reducer(reducer)
            return last(result) % 4

        keep_calling(lambda: reducer.update(x))
        for _ in range(10):
            in_child(work)
        os._exit(0)
    """
    lines = lines_of(code, "cpu", "tiled")
    assert len(lines) == 10
    assert all(line == "0.0" or "when this process was forked" in line for line in lines), lines


@needs_gpu
@both_executions
def test_a_forked_child_is_refused_the_gpu(execution):
    code = """
        ttnn.all_reduce(x)
        in_child(lambda: ttnn.all_reduce(x))
        in_child(lambda: reducer.update(x))
        print(last(ttnn.all_reduce(x)), last(ttnn.finalize_reducer(reducer)))
    """
    output = "\n".join(lines_of(code, "cuda", execution))
    assert output.count("spawn") == 2, output
    assert output.endswith("4.0 4.0")


@both_executions
def test_exit_with_a_mesh_open(backend, execution):
    code = """
        trace = ttnn.begin_trace_capture(mesh)
        traced = ttnn.all_reduce(x)
        ttnn.end_trace_capture(mesh, trace)
        ttnn.execute_trace(mesh, trace)
        print(last(traced))
        pending = [ttnn.all_reduce(x) for _ in range(20)]  # A GPU is still at work on these.
    """
    assert lines_of(code, backend, execution) == ["4.0"]


@both_executions
def test_exit_while_daemon_threads_are_in_ops(backend, execution):
    code = """
        print(last(ttnn.all_reduce(x)))
        keep_calling(lambda: ttnn.all_reduce(x))
        keep_calling(lambda: reducer.update(x))
    """
    assert lines_of(code, backend, execution) == ["4.0"]


@pytest.mark.parametrize("forked", [False, True])
def test_exit_while_a_daemon_thread_is_in_torch_between_ops(forked):
    code = f"""
        if {forked} and os.fork() != 0:
            sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
        torch.set_num_threads(1)
        square = torch.ones(400, 400)
        keep_calling(lambda: (ttnn.all_reduce([square[0]] * 4), square @ square @ square))
        print(last(ttnn.all_reduce(x)))
    """
    assert lines_of(code, "cpu", "tiled") == ["4.0"]
