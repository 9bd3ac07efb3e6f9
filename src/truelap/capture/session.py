"""The recording of one process."""

import atexit
import os
import platform
import shutil
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import ModuleType

from truelap.capture.folder import Journal
from truelap.capture.imports import ImportWatcher
from truelap.capture.options import Options
from truelap.capture.source import Source
from truelap.capture.sources import SOURCES
from truelap.model.run_folder import WINDOW_PREFIX

_sessions: list["Session"] = []


def warn(message: str) -> None:
    """Tell the user. `warnings.warn` would raise into a program run with `-W error`."""
    with suppress(Exception):
        print(f"truelap: warning: {message}", file=sys.stderr)


class Session:
    """Attaches a source to each framework that the program imports, and records windows.

    Frameworks allow one profiler at a time. So while a session runs inside another, the
    outer one stands aside, and is then given a copy of the inner one's windows.
    """

    def __init__(self, run: Path, options: Options) -> None:
        self.options = options
        self.thread = threading.current_thread()
        self.starting = False
        """True while sources attach to what was imported before the session began."""
        self._journal = Journal(run)
        self._pid = os.getpid()
        self._sources: list[Source] = []
        self._watchers: list[ImportWatcher] = []
        self._window: Path | None = None
        self._windows: list[Path] = []
        self._can_write = True

    @property
    def is_ours(self) -> bool:
        """False in a forked child, which inherits the session but must leave it alone."""
        return os.getpid() == self._pid

    def start(self) -> None:
        """Begin recording. The thread that calls this must also call `finish`."""
        if outer := self._outer():
            outer._stand_down()
        _sessions.append(self)
        self.write("start", pid=self._pid)
        self.write("versions", versions={"python": platform.python_version()})
        self._stand_up()

    def finish(self) -> None:
        """Write what is open, and undo every patch."""
        if self not in _sessions or not self.is_ours:
            return
        was_innermost = _sessions[-1] is self
        self._stand_down()
        self.write("end")
        _sessions.remove(self)
        if was_innermost and (outer := self._outer()):
            for window in self._windows:
                outer._adopt(window)
            outer._stand_up()

    def note(self, kind: str, message: str) -> None:
        """Add a note to the report."""
        self.write("note", kind=kind, message=message)

    def add_rows(self, table: str, rows: list[dict[str, object]]) -> None:
        """Add rows to one of the recording's tables. The reader adds their `pid`."""
        # The sessions around this one stand aside meanwhile, so the rows are theirs too.
        around = _sessions[: _sessions.index(self)] if self in _sessions else []
        for session in (*around, self):
            if session.is_ours:
                session.write("rows", table=table, rows=rows)

    def write(self, record: str, **fields: object) -> None:
        """Add a record to the journal. A disk that refuses costs one warning."""
        try:
            if self._can_write:
                self._journal.write(record, **fields)
        except OSError as error:
            self._can_write = False
            warn(f"recording has stopped, and the program goes on: {error}")

    def attempt(self, source: Source, action: Callable[[], None]) -> None:
        """Run a source's code. If that fails, the program goes on without the source."""
        if source not in self._sources or not self.is_ours:
            return
        try:
            action()
        except Exception as error:
            self._sources.remove(source)
            with suppress(Exception):
                source.close()
            source.patches.undo()
            message = f"Stopped recording {source.MODULE}, after {type(error).__name__}: {error}"
            warn(message)
            self.note("source-failed", message)

    def _outer(self) -> "Session | None":
        return _sessions[-1] if _sessions and _sessions[-1].is_ours else None

    def _stand_up(self) -> None:
        self._window = self._journal.folder / f"{WINDOW_PREFIX}{time.time_ns()}"
        with suppress(OSError):
            self._window.mkdir()
        self.starting = True
        for kind in SOURCES:
            if self.options.only and self.options.only not in kind.RECORDS:
                continue
            if module := sys.modules.get(kind.MODULE):
                self._attach(kind, module)
            else:
                self._watchers.append(ImportWatcher(kind.MODULE, partial(self._attach, kind)))
        self.starting = False
        self._finish_at_exit()

    def _stand_down(self) -> None:
        atexit.unregister(self.finish)
        while self._watchers:
            self._watchers.pop().stop()
        for source in list(self._sources):
            self.attempt(source, source.close)
            self.attempt(source, source.flush)
            source.patches.undo()
        self._sources.clear()
        if self._window:
            self._add_window(self._window)
        self._window = None

    def _attach(self, kind: type[Source], module: ModuleType) -> None:
        if not self.is_ours:
            return
        source = kind(self, module)
        self._sources.append(source)
        if version := getattr(module, "__version__", None):
            self.write("versions", versions={kind.MODULE: str(version)})
        self.attempt(source, source.attach)
        if self._window:
            self.attempt(source, partial(source.open, self._window))
        self._finish_at_exit()

    def _finish_at_exit(self) -> None:
        """The last handler registered runs first, so this precedes a framework's own clean-up."""
        atexit.unregister(self.finish)
        atexit.register(self.finish)

    def _adopt(self, window: Path) -> None:
        with suppress(OSError):
            self._add_window(Path(shutil.copytree(window, self._journal.folder / window.name)))

    def _add_window(self, window: Path) -> None:
        self._windows.append(window)
        self.write("window", folder=window.name)
