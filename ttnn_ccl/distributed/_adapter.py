"""Builds the c10d adapter against the installed torch, once, and loads it. See cpp/adapter."""

import fcntl
import hashlib
import importlib.machinery
import importlib.util
import os
import shlex
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import Any

import torch

from ttnn_ccl._base import _core
from ttnn_ccl._base.errors import Error

_NAME = "ttnn_ccl_adapter"
_SOURCES = Path(_core.__file__).with_name("_sources")

loaded: Any = None  # The adapter's module, once a group has needed it.


def _cache_folder() -> Path:
    """Where torch keeps its own extensions."""
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("TORCH_EXTENSIONS_DIR") or caches / "torch_extensions") / "ttnn_ccl"


def _library_path() -> Path:
    digest = hashlib.sha256(f"{torch.__version__} {torch.version.git_version}".encode())
    for source in sorted(_SOURCES.glob("*/*.?pp")):
        digest.update(source.read_bytes())
    return _cache_folder() / f"{digest.hexdigest()[:16]}{sysconfig.get_config_var('EXT_SUFFIX')}"


def _compile(target: Path) -> None:
    root = Path(torch.__file__).parent
    includes = (
        root / "include",
        root / "include/torch/csrc/api/include",
        sysconfig.get_path("include"),
    )
    command = [
        *shlex.split(os.environ.get("CXX") or "c++"),
        *("-std=c++20", "-O2", "-DNDEBUG", "-shared", "-fPIC", "-fno-plt", "-fvisibility=hidden"),
        *(f"-I{_SOURCES}", *(f"-isystem{each}" for each in includes)),
        *(str(_SOURCES / "adapter/module.cpp"), "-o", str(target), f"-L{root / 'lib'}"),
        *("-lc10", "-ltorch_cpu", "-ltorch_python"),
    ]
    try:
        run = subprocess.run(command, capture_output=True, text=True)
    except FileNotFoundError:
        raise Error(
            "the torch.distributed backend is built on first use, and there is no compiler "
            f"{command[0]!r}; run `ttnn-ccl build` where there is one, and keep {target.parent}"
        ) from None
    if run.returncode:
        raise Error(f"the torch.distributed backend did not build:\n{run.stderr[-4000:]}")


def build() -> Path:
    """The adapter's library. Ranks start together, so one builds it while the others wait."""
    library = _library_path()
    if library.exists():
        return library
    library.parent.mkdir(parents=True, exist_ok=True)
    with library.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # The kernel drops it if this process is killed.
        if not library.exists():
            print(
                f"ttnn_ccl: building the backend for torch {torch.__version__}, once",
                file=sys.stderr,
            )
            # The compiler of a killed build may still be writing, so each has a file of its own.
            partial = library.with_suffix(f".{os.getpid()}.partial")
            _compile(partial)
            partial.rename(library)
    return library


def adapter() -> Any:
    global loaded
    if loaded is None:
        loader = importlib.machinery.ExtensionFileLoader(_NAME, str(build()))
        spec = importlib.machinery.ModuleSpec(_NAME, loader, origin=loader.path)
        module = importlib.util.module_from_spec(spec)
        loader.exec_module(module)
        loaded = module
    return loaded
