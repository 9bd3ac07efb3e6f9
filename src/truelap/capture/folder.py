"""Making a run folder, and writing a process's journal in it."""

import json
import os
import platform
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from truelap.errors import TruelapError
from truelap.model.run_folder import JOURNAL, RUN_FILE


@contextmanager
def new_run(parent: str | os.PathLike[str] | None, command: Sequence[str] = ()) -> Iterator[Path]:
    """A fresh folder for one run: kept inside `parent`, or temporary if there is none."""
    try:
        if parent is not None:
            Path(parent).mkdir(parents=True, exist_ok=True)
        prefix = "truelap-" if parent is None else time.strftime("run-%Y%m%d-%H%M%S-")
        folder = Path(tempfile.mkdtemp(prefix=prefix, dir=parent)).absolute()
        facts = {"command": list(command or sys.orig_argv), "host": platform.node()}
        (folder / RUN_FILE).write_text(json.dumps(facts))
    except OSError as error:
        where = parent or tempfile.gettempdir()
        raise TruelapError(f"{where}: cannot hold a run: {error.strerror}") from error
    maker = os.getpid()
    try:
        yield folder
    finally:
        if parent is None and os.getpid() == maker:
            shutil.rmtree(folder, ignore_errors=True)


class Journal:
    """One process's folder. Each record is on disk as soon as it is written."""

    def __init__(self, run: Path) -> None:
        self.folder = run / f"process-{os.getpid()}-{time.time_ns()}"

    def write(self, record: str, **fields: object) -> None:
        """Append a record. No file stays open, for the program to close or a fork to inherit."""
        self.folder.mkdir(exist_ok=True)
        with (self.folder / JOURNAL).open("a") as file:
            file.write(json.dumps({"record": record, **fields}) + "\n")
