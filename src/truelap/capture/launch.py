"""Run a program in a process of its own, with recording switched on.

Being a real `python script.py`, it has its own argv, `__main__`, tracebacks and exit, and
none of truelap's dependencies is loaded beside it.
"""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import NoReturn

from truelap.capture.options import ENVIRONMENT_VARIABLE, Options
from truelap.capture.signals import relaying_signals
from truelap.errors import TruelapError

BOOT = Path(__file__).absolute().parent / "boot"


def python_command(program: Sequence[str], *, is_module: bool) -> list[str]:
    """The command that runs a script or a module, and its arguments, under this Python."""
    if not is_module and program[0] != "-" and not os.path.exists(program[0]):
        raise TruelapError(f"{program[0]}: no such script; to run a module, put -m before it")
    return [sys.executable, *["-m"] * is_module, *program]


def launch(command: Sequence[str], run: Path, options: Options, *, keep_stdout: bool) -> int:
    """Run to the end, and return the exit status, or minus the signal that ended it."""
    python_path = os.environ.get("PYTHONPATH")
    handover = {"run": str(run), "options": asdict(options), "python_path": python_path}
    environment = os.environ | {
        ENVIRONMENT_VARIABLE: json.dumps(handover),
        "PYTHONPATH": os.pathsep.join(filter(None, [str(BOOT), python_path])),
    }
    stdout = None if keep_stdout else sys.stderr
    child = subprocess.Popen(command, env=environment, stdout=stdout, close_fds=False)
    with relaying_signals(child):
        return child.wait()


def exit_like(status: int) -> NoReturn:
    """End as the program did. A shell stops its script only for a child that died of Ctrl-C."""
    if status < 0 and -status in (signal.SIGINT, signal.SIGTERM):
        sys.stdout.flush()
        signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    sys.exit(status if status >= 0 else 128 - status)
