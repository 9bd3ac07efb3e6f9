"""Joins a process to a run that another began, through an environment variable."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

from truelap.capture.folder import shared_run
from truelap.capture.options import Options
from truelap.capture.process.identity import is_truelap_command, warn, was_started_as_worker
from truelap.model.stored.run_folder import HANDOVER_VARIABLE, RUN_DIR_VARIABLE


def handover(run: Path, options: Options) -> dict[str, str]:
    """Return the environment variable by which child processes find a run."""
    info = {"run": str(run), "options": asdict(options), "launcher": os.getpid()}
    return {HANDOVER_VARIABLE: json.dumps(info)}


@contextmanager
def handing_over(run: Path, options: Options) -> Iterator[None]:
    """Have children that import truelap join a run, unless they are already part of one."""
    if HANDOVER_VARIABLE in os.environ:
        yield
        return
    os.environ.update(handover(run, options))
    try:
        yield
    finally:
        os.environ.pop(HANDOVER_VARIABLE, None)


def join() -> None:
    """Record until this process exits, as its environment asks. Never raises."""
    try:
        if not is_truelap_command():
            _join()
    except Exception as error:
        warn(f"this process is not recorded: {error}")


def _join() -> None:
    from truelap.capture.session import Session
    from truelap.timing.laps import DISABLED

    if HANDOVER_VARIABLE not in os.environ:
        if DISABLED:
            return
        parent = Path(os.environ[RUN_DIR_VARIABLE]).expanduser()
        os.environ.update(handover(shared_run(parent), Options()))
    info = json.loads(os.environ[HANDOVER_VARIABLE])
    is_worker = was_started_as_worker()
    session = Session(Path(info["run"]), Options(**info["options"]), is_worker=is_worker)
    if info["launcher"] == os.getppid() and not is_worker:
        # If the program itself is killed, the report says so even with nothing else to say.
        session.journal.begin()
    session.start()
