"""Finds MPI libraries: Open MPI in this environment, and any library in another.

Our ranks load Open MPI themselves. Each other library runs workers under its own mpiexec. Our rank
r drives worker r through two named pipes and sleeps meanwhile, so they take turns on the cores.
"""

import importlib.util
import json
import os
import shutil
import subprocess
import sysconfig
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ttnn_ccl import ArgumentError
from ttnn_ccl._bench.peers.remote import Worker, worker_command
from ttnn_ccl._bench.settings import Peer

OPEN_MPI_FLAGS = ("--oversubscribe", "--bind-to", "none")
_ISOLATED = "-E"  # PYTHONPATH is meant for this environment.


def find_open_mpi() -> str | None:
    """Its mpiexec, if mpi4py is there too. A virtual environment need not be on the PATH."""
    if importlib.util.find_spec("mpi4py") is None:
        return None
    for path in (sysconfig.get_path("scripts"), None):
        if mpiexec := shutil.which("mpiexec", path=path):
            version = subprocess.run([mpiexec, "--version"], capture_output=True, text=True).stdout
            if "Open MPI" in version or "OpenRTE" in version:
                return mpiexec
    return None


@dataclass(frozen=True)
class OtherMpi:
    name: str
    version: str
    launcher: tuple[str, ...]
    python: str

    def prepare(self, folder: Path, ranks: int) -> list[str]:
        """Makes the pipes, and returns the command that starts the workers."""
        for rank in range(ranks):
            for pipe in self._pipes(folder, rank):
                os.mkfifo(pipe)
        python = [self.python, _ISOLATED]
        worker = worker_command(python, "mpi_worker", "main", self._stem(folder), ranks)
        return [*self.launcher, "-n", str(ranks), *worker]

    def connect(self, folder: Path, rank: int) -> Worker:
        requests, replies = self._pipes(folder, rank)
        return Worker(self.name, requests.open("w"), replies.open())

    def _stem(self, folder: Path) -> Path:
        return folder / self.name.replace(" ", "-")

    def _pipes(self, folder: Path, rank: int) -> list[Path]:
        return [Path(f"{self._stem(folder)}.{rank}.{end}") for end in ("requests", "replies")]


def _probe(python: str) -> OtherMpi:
    def unusable(reason: str) -> ArgumentError:
        return ArgumentError(
            f"bench: --mpi {python}: {reason}; give the Python of an environment with an MPI "
            "library, mpi4py and numpy"
        )

    command = worker_command([python, _ISOLATED], "mpi_worker", "describe")
    try:
        probe = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        vendor, version, mpiexec = json.loads(probe.stdout.strip().rpartition("\n")[2])
    except OSError as error:
        raise unusable(str(error.strerror)) from None
    except ValueError:
        raise unusable(probe.stderr.strip().rpartition("\n")[2] or "it did not answer") from None
    if not mpiexec:
        raise unusable("it has no mpiexec")
    flags = OPEN_MPI_FLAGS if vendor == Peer.MPI else ()
    return OtherMpi(vendor, version, (mpiexec, *flags), python)


def find_others(pythons: Sequence[str]) -> list[OtherMpi]:
    """Each is named for its vendor, and for its version too where that name is taken."""
    found: dict[str, OtherMpi] = {}
    for python in pythons:
        mpi = _probe(os.path.expanduser(python))  # noqa: PTH111 - a shell leaves a ~ after a comma.
        if mpi.name == Peer.MPI or mpi.name in found:
            mpi = replace(mpi, name=f"{mpi.name} {mpi.version}")
        if mpi.name in found:
            raise ArgumentError(f"bench: --mpi has {mpi.name} twice; leave out {python}")
        found[mpi.name] = mpi
    return list(found.values())
