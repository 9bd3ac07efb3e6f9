"""Run a program in a process of its own, with recording switched on.

Being a real `python script.py`, it has its own argv, `__main__`, tracebacks and exit, and
none of truelap's dependencies is loaded beside it.
"""

import os
import platform
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NoReturn

from truelap.capture.folder import request_window
from truelap.capture.join import handover
from truelap.capture.options import Options
from truelap.errors import TruelapError
from truelap.launch.signals import relaying_signals
from truelap.model.stored.run_folder import PROCESS_PREFIX, journals_of, records

BOOT = Path(__file__).absolute().parent / "boot"

_WAIT_FOR_THE_REST_S = 1
_WAIT_AFTER_A_SIGNAL_S = 15


def python_command(program: Sequence[str], *, is_module: bool) -> list[str]:
    """The command that runs a script or a module, and its arguments, under this Python."""
    if not is_module and program[0] != "-" and not os.path.exists(program[0]):
        advice = "to run a module, put -m before it"
        advice += ", or -- for a command" * bool(shutil.which(program[0]))
        raise TruelapError(f"{program[0]}: no such script; {advice}")
    return [sys.executable, *["-m"] * is_module, *program]


def any_command(program: Sequence[str]) -> list[str]:
    """What follows `--`. A script is still run by this Python."""
    if program[0].endswith(".py") and os.path.isfile(program[0]):
        return python_command(program, is_module=False)
    if not shutil.which(program[0]):
        raise TruelapError(f"{program[0]}: no such command, or it may not be executed")
    return list(program)


def start(
    command: Sequence[str], boot: Path, variables: Mapping[str, str], *, keep_stdout: bool
) -> "subprocess.Popen[bytes]":
    """Start a command whose Pythons first run the `sitecustomize` in the folder `boot`."""
    python_path = os.pathsep.join(filter(None, [str(boot), os.environ.get("PYTHONPATH")]))
    environment = {**os.environ, **variables, "PYTHONPATH": python_path}
    stdout = None if keep_stdout else sys.stderr
    try:
        return subprocess.Popen(command, env=environment, stdout=stdout, close_fds=False)
    except OSError as error:
        raise TruelapError(f"{command[0]}: cannot be run: {error.strerror}") from error


def launch(command: Sequence[str], run: Path, options: Options, *, keep_stdout: bool) -> int:
    """Run to the end, and return the exit status, or minus the signal that ended it."""
    child = start(command, BOOT, handover(run, options), keep_stdout=keep_stdout)

    def takes(number: int) -> bool:
        """SIGUSR2 would kill a shell, or any other launcher that is not Python."""
        if number == getattr(signal, "SIGUSR2", 0) and not _is_recorded(run, child.pid):
            request_window(run)
            return False
        return True

    with relaying_signals(child, takes):
        status = child.wait()
        _wait_for_the_rest(run, _WAIT_AFTER_A_SIGNAL_S if status < 0 else _WAIT_FOR_THE_REST_S)
    return status


def exit_like(status: int) -> NoReturn:
    """End as the program did. A shell stops its script only for a child that died of Ctrl-C."""
    if status < 0 and -status in (signal.SIGINT, signal.SIGTERM):
        sys.stdout.flush()
        signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    sys.exit(status if status >= 0 else 128 - status)


def _is_recorded(run: Path, pid: int) -> bool:
    return any(run.glob(f"{PROCESS_PREFIX}{pid}-*"))


def _wait_for_the_rest(run: Path, seconds: float) -> None:
    """A shell dies of a signal at once, while the Python that it started is still writing."""
    deadline, writing = time.monotonic() + seconds, journals_of(run)
    while (writing := list(filter(_is_writing, writing))) and time.monotonic() < deadline:
        time.sleep(0.05)


def _is_writing(journal: Path) -> bool:
    found = {record.get("record"): record for record in records(journal)}
    began = found.get("start", {})
    is_worker = began.get("worker") and "promoted" not in found
    if os.name != "posix" or is_worker or "end" in found or began.get("host") != platform.node():
        return False
    try:
        os.kill(began["pid"], 0)
    except OSError:
        return False
    return True
