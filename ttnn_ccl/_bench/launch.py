"""Runs a function in a process for each rank, and leaves none behind however that ends.

The command and its ranks share a private folder: the job, the result, errors, progress, a lock,
and the pipes to the workers of other MPI libraries.
"""

import faulthandler
import fcntl
import importlib.util
import os
import pickle
import shutil
import signal
import socket
import subprocess
import sys
import sysconfig
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from ttnn_ccl import Error
from ttnn_ccl._bench.other_mpi import OPEN_MPI_FLAGS, OtherMpi

_Result = TypeVar("_Result")

_POLL_SECONDS = 0.1
_GRACE_SECONDS = 5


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


def _environment(ranks: int) -> dict[str, str]:
    defaults = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    if ranks > len(os.sched_getaffinity(0)):  # Open MPI would spin on a core that a peer needs.
        defaults["OMPI_MCA_mpi_yield_when_idle"] = "1"
    with suppress(OSError):  # Otherwise gloo looks the host's name up, and listens there.
        socket.if_nametoindex("lo")
        defaults["GLOO_SOCKET_IFNAME"] = "lo"
    fixed = {"OMP_NUM_THREADS": "1", "LOCAL_WORLD_SIZE": str(ranks), "TTNN_CCL_PIN": ""}
    return defaults | dict(os.environ) | fixed


def _commands(folder: Path, ranks: int, mpiexec: str | None) -> dict[str, list[str]]:
    script = folder / "rank.py"
    script.write_text(
        f"import os, sys\nsys.path[:] = {sys.path!a}\n"
        f"os.sched_setaffinity(0, {os.sched_getaffinity(0)})\n"  # mpiexec may have widened it.
        f"from {__name__} import serve\nserve()\n"
    )
    command = [sys.executable, str(script)]
    if mpiexec:
        return {"mpiexec": [mpiexec, "-n", str(ranks), *OPEN_MPI_FLAGS, *command]}
    return {f"rank {rank}": [*command, str(rank)] for rank in range(ranks)}


def _wait(
    processes: Sequence[subprocess.Popen[bytes]], poll: Callable[[], None]
) -> tuple[int, int] | None:
    """Until all have ended, or one has failed: then its index and exit code."""
    while True:
        codes = [process.poll() for process in processes]
        poll()
        if failed := [(index, code) for index, code in enumerate(codes) if code]:
            return min(failed, key=lambda pair: pair[1])  # A signal is the likelier cause.
        if None not in codes:
            return None
        time.sleep(_POLL_SECONDS)


def _stop(processes: Sequence[subprocess.Popen[bytes]]) -> None:
    for process in processes:
        process.terminate()  # mpiexec then ends its ranks, and removes their files.
    for process in processes:
        with suppress(subprocess.TimeoutExpired):
            process.wait(_GRACE_SECONDS)
        process.kill()
        process.wait()


def _explain(who: str, code: int, folder: Path) -> str:
    if code < 0:
        return f"{who} was ended by a signal: {signal.strsignal(-code)}"
    first_error = (folder / "errors").read_text().partition("\n")[0]  # The rest follow from it.
    return first_error or f"{who} exited with code {code}"


def launch(
    job: Callable[[int, Path, Callable[[_Result], None]], None],
    ranks: int,
    mpiexec: str | None,
    others: Sequence[OtherMpi] = (),
    advance: Callable[[int], None] = lambda _: None,
) -> _Result:
    """Calls `job(rank, store, deliver)` on each rank, and returns what one of them delivers.

    `store` is a path for the ranks to meet at. The workers of `others` run beside them, and
    `advance` is told how often `note_progress` has been called.
    """
    with (
        tempfile.TemporaryDirectory(prefix="ttnn-ccl-", ignore_cleanup_errors=True) as name,
        (Path(name) / "lock").open("w") as lock,
    ):
        folder = Path(name)
        fcntl.flock(lock, fcntl.LOCK_EX)
        (folder / "job").write_bytes(pickle.dumps(job))
        (folder / "errors").touch()
        (folder / "progress").touch()
        commands = _commands(folder, ranks, mpiexec)
        commands |= {f"{mpi.name}'s mpiexec": mpi.prepare(folder, ranks) for mpi in others}
        processes = []
        try:
            for command in commands.values():
                process = subprocess.Popen(
                    command,
                    env=_environment(ranks),
                    stdin=subprocess.DEVNULL,
                    stdout=2,  # Ours is for the results.
                    start_new_session=True,  # Ctrl-C reaches only this process.
                )
                processes.append(process)
            failure = _wait(processes, lambda: advance((folder / "progress").stat().st_size))
        finally:
            _stop(processes)

        if failure:
            index, code = failure
            reason = _explain(list(commands)[index], code, folder)
            if not (folder / "result").exists():
                raise Error(f"bench: {reason}")
            print(f"ttnn-ccl: warning: after the last measurement, {reason}", file=sys.stderr)
        result: _Result = pickle.loads((folder / "result").read_bytes())
        return result


def note_progress(store: Path) -> None:
    """From a rank. The command shows it, since under mpiexec a rank does not have the terminal."""
    with store.with_name("progress").open("a") as progress:
        progress.write(".")


def _end_with_the_command(folder: Path) -> None:
    """The kernel frees its lock even if it was killed."""
    with suppress(FileNotFoundError), (folder / "lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_SH)
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(1)


def serve() -> None:
    """The whole life of a rank."""
    faulthandler.enable()
    folder = Path(sys.argv[0]).parent
    rank = int(sys.argv[1] if sys.argv[1:] else os.environ["OMPI_COMM_WORLD_RANK"])
    threading.Thread(target=_end_with_the_command, args=(folder,), daemon=True).start()

    def deliver(result: object) -> None:
        (folder / "draft").write_bytes(pickle.dumps(result))
        (folder / "draft").rename(folder / "result")

    try:
        pickle.loads((folder / "job").read_bytes())(rank, folder / "store", deliver)
    except Exception as error:
        if not isinstance(error, Error):
            traceback.print_exc()
        with suppress(OSError), (folder / "errors").open("a") as errors:
            print(f"rank {rank}:", *(str(error) or repr(error)).split(), file=errors)
        os._exit(1)  # An orderly exit would wait for the other ranks.
