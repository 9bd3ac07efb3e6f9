"""Creates a run's folder, or finds the one that the rest of a job has created."""

import errno
import json
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from truelap.base.machine import machine
from truelap.capture.options import Options
from truelap.capture.process.identity import job_identity, rank_in_environment, warn
from truelap.errors import TruelapError
from truelap.model.stored.run_folder import REQUEST_FILE, RUN_FILE, run_info

if sys.platform != "win32":
    import fcntl

_Parent = str | os.PathLike[str] | None
_DISK_IS_FULL = (errno.ENOSPC, errno.EFBIG, getattr(errno, "EDQUOT", None))
_RANKS_START_WITHIN_NS = 60 * 10**9


@contextmanager
def new_run(parent: _Parent, options: Options, command: Sequence[str] = ()) -> Iterator[Path]:
    """Yield a new folder for one run: kept inside `parent`, or temporary if there is none."""
    info = {"command": list(command or sys.orig_argv), "chooses_window": options.chooses_window}
    folder = _create_with_fallback(parent, info)
    creator = os.getpid()
    try:
        yield folder
    finally:
        if os.getpid() == creator:
            discard_if_temporary(folder)


def discard_if_temporary(run: Path) -> None:
    """Delete a folder from `new_run`, unless it is one to keep."""
    if not run.name.startswith("run-"):
        shutil.rmtree(run, ignore_errors=True)


def shared_run(parent: Path) -> Path:
    """Return the run in `parent` for a process that was handed none, creating it if need be.

    It joins the newest run of the same job if another member is alive or, for a rank, if the
    run has just begun. A rank that the run has seen before means that the job is run again.
    """
    parent.mkdir(parents=True, exist_ok=True)
    job, rank = job_identity(), rank_in_environment()
    with (parent / ".lock").open("a") as lock_file:
        _lock(lock_file.fileno(), "LOCK_EX")
        started_ns, run = max(_runs_of_job(parent, job), default=(0, None))
        is_young = rank is not None and time.time_ns() - started_ns < _RANKS_START_WITHIN_NS
        if not run or (run / f"rank-{rank}").exists() or not (is_young or _has_members(run)):
            run = _create(parent, {"command": sys.orig_argv, "job": job})
        if rank is not None:
            (run / f"rank-{rank}").touch()
        # The lock lasts for as long as the process, however that ends.
        _lock(os.open(run / RUN_FILE, os.O_RDWR), "LOCK_SH")
    return run


def request_window(run: Path) -> None:
    """Have every process of a run open a window, whichever of them was signalled."""
    with suppress(OSError), (run / REQUEST_FILE).open("ab", buffering=0) as file:
        file.write(b".")


def count_requests(run: Path) -> int:
    """Return how many times a window has been asked for."""
    with suppress(OSError):
        return (run / REQUEST_FILE).stat().st_size
    return 0


def _create_with_fallback(parent: _Parent, info: Mapping[str, object]) -> Path:
    try:
        return _create(parent, info)
    except OSError as error:
        complaint = f"{parent or tempfile.gettempdir()}: cannot hold a run: {error.strerror}"
        if parent is None or error.errno not in _DISK_IS_FULL:
            raise TruelapError(complaint) from error
    warn(f"{complaint}; the recording will not be kept")
    return _create_with_fallback(None, info)


def _create(parent: _Parent, info: Mapping[str, object]) -> Path:
    if parent is not None:
        Path(parent).mkdir(parents=True, exist_ok=True)
    prefix = "truelap-" if parent is None else time.strftime("run-%Y%m%d-%H%M%S-")
    folder = Path(tempfile.mkdtemp(prefix=prefix, dir=parent)).absolute()
    info = {**info, **machine(), "started_ns": time.time_ns()}
    (folder / RUN_FILE).write_text(json.dumps(info))
    return folder


def _runs_of_job(parent: Path, job: list[str | None]) -> Iterator[tuple[int, Path]]:
    for run in parent.absolute().glob("run-*"):
        with suppress(OSError):
            if (info := run_info(run)).get("job") == job:
                yield info["started_ns"], run


def _has_members(run: Path) -> bool:
    with (run / RUN_FILE).open("r+") as file:
        return not _lock(file.fileno(), "LOCK_EX", wait=False)


def _lock(descriptor: int, kind: str, *, wait: bool = True) -> bool:
    """Lock a file. Return False only if another process holds it: some systems have no locks."""
    try:
        if sys.platform != "win32":
            fcntl.flock(descriptor, getattr(fcntl, kind) | (0 if wait else fcntl.LOCK_NB))
    except OSError as error:
        return not isinstance(error, BlockingIOError)
    return True
