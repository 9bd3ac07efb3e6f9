"""Search a whole program, in a process of its own that is a plain `python script.py`."""

import atexit
import importlib.util
import json
import os
import sys
import tempfile
import threading
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from truelap.base.files import replacing
from truelap.capture.process.imports import ImportWatcher
from truelap.errors import TruelapError
from truelap.launch.program import start
from truelap.launch.signals import relaying_signals
from truelap.syncs.tally import Tally

_BOOT = str(Path(__file__).absolute().parent / "boot")
_HANDOVER = "TRUELAP_SYNCS"
_CUT_SHORT = {
    "kind": "cut-short",
    "message": "The program ended without Python's clean-up, so the counts may be too low.",
}


@dataclass(frozen=True)
class Outcome:
    """How the program ended, what was found, and any CUDA call that had to be refused."""

    status: int
    found: dict[str, Any]
    refused: str | None


def search_program(command: Sequence[str], *, keep_stdout: bool) -> Outcome:
    """Run a Python command to its end."""
    python_path = os.environ.get("PYTHONPATH")
    with tempfile.TemporaryDirectory(prefix="truelap-") as folder:
        result = Path(folder, "syncs.json")
        handover = {_HANDOVER: json.dumps([str(result), python_path])}
        child = start(command, Path(_BOOT), handover, keep_stdout=keep_stdout)
        with relaying_signals(child):
            status = child.wait()
        if not result.exists():
            raise TruelapError(f"the search did not start; check that {command[0]} imports truelap")
        return Outcome(status, **json.loads(result.read_text()))


def join() -> None:
    """In the program: put back what the launcher changed, and search once it imports PyTorch."""
    result, python_path = json.loads(os.environ.pop(_HANDOVER))
    if python_path is None:
        del os.environ["PYTHONPATH"]
    else:
        os.environ["PYTHONPATH"] = python_path
    sys.path.remove(_BOOT)
    _Program(Path(result))
    # The installation may have a sitecustomize of its own, which ours has hidden.
    ours = sys.modules.pop("sitecustomize")
    theirs = importlib.util.find_spec("sitecustomize")
    sys.modules["sitecustomize"] = importlib.import_module("sitecustomize") if theirs else ours


class _Program:
    """Saves at each new line as well as at exit, so that a killed program still has a report."""

    def __init__(self, result: Path) -> None:
        self._result, self._pid = result, os.getpid()
        self._tally = Tally(on_new=self._save)
        self._search = ExitStack()
        ImportWatcher("torch", self._start)
        atexit.register(self._finish)
        self._save()

    def _start(self, torch: ModuleType) -> None:
        if threading.current_thread() is not threading.main_thread():
            message = "PyTorch was first imported on another thread; import it on the main one."
            self._tally.note("not-watched", message)
            return
        from truelap.syncs.search import searching

        self._search.enter_context(searching(self._tally))

    def _finish(self) -> None:
        if "torch" not in sys.modules:
            self._tally.note("no-torch", "The program did not import PyTorch.")
        self._save(is_final=True)
        self._search.close()

    def _save(self, *, is_final: bool = False) -> None:
        if os.getpid() != self._pid:
            return
        found = self._tally.to_dict()
        found["notes"] += [] if is_final else [_CUT_SHORT]
        with replacing(self._result) as file:
            file.write(json.dumps({"found": found, "refused": self._tally.refused}).encode())
