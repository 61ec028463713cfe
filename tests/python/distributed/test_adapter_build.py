"""Building the backend on first use. A script that copies the real library is the compiler."""

import os
import shlex
import signal
import subprocess
import sys
import time

import pytest
import torch
import torch.distributed as dist
from ranks import Ranks

import ttnn_ccl as ttnn
from ttnn_ccl.distributed._adapter import build

COMPILER = """#!/bin/sh
cd {folder}
while [ "$1" != -o ]; do shift; done
echo "half a library" > "$2"
echo $$ >> runs
[ -e hang ] && exec sleep 60
[ -e fail ] && echo "module.cpp:1: error: no good" >&2 && exit 1
sleep {seconds}
cp {library} "$2"
"""


@pytest.fixture
def empty_cache(tmp_path):
    """Gives the environment for it, with a compiler that takes so many seconds."""
    library = build()

    def environment(seconds=0):
        paths = {"folder": shlex.quote(str(tmp_path)), "library": shlex.quote(str(library))}
        compiler = tmp_path / "compiler"
        compiler.write_text(COMPILER.format(seconds=seconds, **paths))
        compiler.chmod(0o755)
        return {"CXX": shlex.quote(str(compiler)), "TORCH_EXTENSIONS_DIR": str(tmp_path / "cache")}

    return environment


def _runs(folder):
    """The process ids of the compilers that have started."""
    runs = folder / "runs"
    return list(map(int, runs.read_text().split())) if runs.exists() else []


def _count_ranks():
    dist.init_process_group("ttnn_ccl")
    dist.all_reduce(total := torch.ones(1))
    return total.item()


def _refusal():
    with pytest.raises(ttnn.Error) as caught:
        dist.init_process_group("ttnn_ccl")
    return str(caught.value)


def test_eight_ranks_that_start_together_build_once(empty_cache, tmp_path):
    with Ranks(8, empty_cache(seconds=1), timeout=None) as pool:
        assert pool.run(_count_ranks) == [8] * 8
    assert len(_runs(tmp_path)) == 1


def test_a_start_after_a_killed_build_works(empty_cache, tmp_path):
    environment = empty_cache()
    (tmp_path / "hang").touch()
    with Ranks(1, environment, timeout=None) as pool:  # Leaving it kills the rank.
        pool.start(_count_ranks)
        deadline = time.monotonic() + 30
        while not _runs(tmp_path):
            assert time.monotonic() < deadline
            time.sleep(0.01)
        time.sleep(0.1)
    try:  # The compiler has outlived its rank.
        (tmp_path / "hang").unlink()
        with Ranks(2, environment, timeout=None) as pool:
            assert pool.run(_count_ranks, patience=30) == [2, 2]
    finally:
        os.kill(_runs(tmp_path)[0], signal.SIGKILL)
    assert len(_runs(tmp_path)) == 2


def test_a_failed_build_shows_the_compilers_words_and_is_not_kept(empty_cache, tmp_path):
    (tmp_path / "fail").touch()
    with Ranks(1, empty_cache(), timeout=None) as pool:
        assert "error: no good" in pool.run(_refusal)[0]
        (tmp_path / "fail").unlink()
        assert pool.run(_count_ranks) == [1]


def test_a_missing_compiler_gives_an_error_that_names_the_command(empty_cache, tmp_path):
    with Ranks(2, {**empty_cache(), "CXX": str(tmp_path / "missing")}, timeout=None) as pool:
        for message in pool.run(_refusal):
            assert "`ttnn-ccl build`" in message


def test_after_the_command_no_compiler_is_needed(empty_cache, tmp_path):
    environment = empty_cache()
    printed = subprocess.check_output(
        [sys.executable, "-m", "ttnn_ccl", "build"], env=os.environ | environment, text=True
    )
    assert printed.startswith(environment["TORCH_EXTENSIONS_DIR"])
    (tmp_path / "compiler").unlink()
    with Ranks(2, environment, timeout=None) as pool:
        assert pool.run(_count_ranks) == [2, 2]
