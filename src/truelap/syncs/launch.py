"""Search a whole program for syncs, in a child process that is a plain `python script.py`."""

import atexit
import json
import os
import sys
import tempfile
import threading
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from truelap.base.files import replacing
from truelap.capture.process.imports import ImportWatcher
from truelap.errors import TruelapError
from truelap.launch.child_process import running_program, startup_call
from truelap.syncs.tally import Tally

_CUT_SHORT = "The program ended without Python's clean-up, so the counts may be too low."


class Outcome(NamedTuple):
    """How the program ended, what was found, and any CUDA call that had to be refused."""

    status: int
    found: dict[str, Any]
    refused: str | None


def search_program(command: Sequence[str], *, keep_stdout: bool) -> Outcome:
    """Run a Python command to its end, and return the syncs that it made."""
    with tempfile.TemporaryDirectory(prefix="truelap-") as folder:
        result = Path(folder, "syncs.json")
        variables = startup_call(_ProgramSearch, str(result))
        with running_program(command, variables, keep_stdout=keep_stdout) as child:
            status = child.wait()
        if not result.exists():
            raise TruelapError(f"the search did not start; check that {command[0]} imports truelap")
        return Outcome(status, **json.loads(result.read_text()))


class _ProgramSearch:
    """The search inside the program, which starts once the program imports PyTorch.

    It saves at each new line as well as at exit, so that a killed program still has a report.
    """

    def __init__(self, result: str) -> None:
        self._result, self._pid = Path(result), os.getpid()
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
        if not is_final:
            found["notes"].append({"kind": "cut-short", "message": _CUT_SHORT})
        with replacing(self._result) as file:
            file.write(json.dumps({"found": found, "refused": self._tally.refused}).encode())
