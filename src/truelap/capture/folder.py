"""Making a run's folder, or finding the one that the rest of a job has made."""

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
from typing import Any

from truelap.base.machine import machine
from truelap.capture.options import Options
from truelap.capture.process.identity import job_identity, rank_in_environment, warn
from truelap.errors import TruelapError
from truelap.model.stored.run_folder import REQUEST_FILE, RUN_FILE, facts_of

if sys.platform != "win32":
    import fcntl

_DISK_IS_FULL = (errno.ENOSPC, errno.EFBIG, getattr(errno, "EDQUOT", None))
_RANKS_START_WITHIN_NS = 60 * 10**9


@contextmanager
def new_run(
    parent: str | os.PathLike[str] | None, options: Options, command: Sequence[str] = ()
) -> Iterator[Path]:
    """A fresh folder for one run: kept inside `parent`, or temporary if there is none."""
    facts = {"command": list(command or sys.orig_argv), "chooses_window": options.chooses_window}
    folder = _make_somewhere(parent, facts)
    is_kept, maker = folder.name.startswith("run-"), os.getpid()
    try:
        yield folder
    finally:
        if not is_kept and os.getpid() == maker:
            shutil.rmtree(folder, ignore_errors=True)


def shared_run(parent: Path) -> Path:
    """The run in `parent` to which this process belongs, where nobody has told it.

    It joins the newest run of the same job if another member is alive or, for a rank, if the
    run has just begun. A rank that the run has seen before means that the job is run again.
    """
    parent.mkdir(parents=True, exist_ok=True)
    job, rank = job_identity(), rank_in_environment()
    with (parent / ".lock").open("a") as turn:
        _lock(turn.fileno(), "LOCK_EX")
        runs = {facts["started_ns"]: run for run, facts in _runs(parent) if facts.get("job") == job}
        started_ns = max(runs, default=0)
        run = runs.get(started_ns)
        is_young = rank is not None and time.time_ns() - started_ns < _RANKS_START_WITHIN_NS
        if not run or (run / f"rank-{rank}").exists() or not (is_young or _has_members(run)):
            run = _make(parent, {"command": sys.orig_argv, "job": job})
        if rank is not None:
            (run / f"rank-{rank}").touch()
        # The lock lasts for as long as the process, however that ends.
        _lock(os.open(run / RUN_FILE, os.O_RDWR), "LOCK_SH")
    return run


def request_window(run: Path) -> None:
    """Have every process of a run open a window, whichever of them was signalled."""
    with suppress(OSError), (run / REQUEST_FILE).open("ab", buffering=0) as file:
        file.write(b".")


def _make_somewhere(parent: str | os.PathLike[str] | None, facts: Mapping[str, object]) -> Path:
    try:
        return _make(parent, facts)
    except OSError as error:
        complaint = f"{parent or tempfile.gettempdir()}: cannot hold a run: {error.strerror}"
        if parent is None or error.errno not in _DISK_IS_FULL:
            raise TruelapError(complaint) from error
    warn(f"{complaint}; the recording will not be kept")
    return _make_somewhere(None, facts)


def _make(parent: str | os.PathLike[str] | None, facts: Mapping[str, object]) -> Path:
    if parent is not None:
        Path(parent).mkdir(parents=True, exist_ok=True)
    prefix = "truelap-" if parent is None else time.strftime("run-%Y%m%d-%H%M%S-")
    folder = Path(tempfile.mkdtemp(prefix=prefix, dir=parent)).absolute()
    facts = {**facts, **machine(), "started_ns": time.time_ns()}
    (folder / RUN_FILE).write_text(json.dumps(facts))
    return folder


def _runs(parent: Path) -> Iterator[tuple[Path, dict[str, Any]]]:
    for run in parent.absolute().glob("run-*"):
        with suppress(OSError):
            if facts := facts_of(run):
                yield run, facts


def _has_members(run: Path) -> bool:
    with (run / RUN_FILE).open("r+") as file:
        return not _lock(file.fileno(), "LOCK_EX", wait=False)


def _lock(descriptor: int, kind: str, *, wait: bool = True) -> bool:
    """False only if another process holds it. Some systems have no locks at all."""
    try:
        if sys.platform != "win32":
            fcntl.flock(descriptor, getattr(fcntl, kind) | (0 if wait else fcntl.LOCK_NB))
    except OSError as error:
        return not isinstance(error, BlockingIOError)
    return True
