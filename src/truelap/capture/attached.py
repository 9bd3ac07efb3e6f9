"""The sources of one session, each attached once the program has imported its module."""

import atexit
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from truelap.capture.process.identity import warn
from truelap.capture.process.imports import ImportWatcher
from truelap.capture.source import Source
from truelap.capture.sources import SOURCES

if TYPE_CHECKING:
    from truelap.capture.session import Session


class Attached:
    """A source that fails is switched off, and the others go on."""

    def __init__(self, session: "Session") -> None:
        self._session = session
        self._sources: list[Source] = []
        self._watchers: list[ImportWatcher] = []

    def attach(self) -> None:
        """Attach to what has been imported, and watch for the rest."""
        only = self._session.options.only
        for kind in SOURCES:
            if only and only not in kind.RECORDS:
                continue
            if module := sys.modules.get(kind.MODULE):
                self._attach(kind, module)
            else:
                self._watchers.append(ImportWatcher(kind.MODULE, partial(self._attach, kind)))

    def detach(self) -> None:
        """Take the last rows, and undo every patch."""
        while self._watchers:
            self._watchers.pop().stop()
        self.close()
        self.flush()
        while self._sources:
            self._sources.pop().patches.undo()

    def open(self, window: Path, *, profilers_only: bool = False) -> None:
        """Start recording into a window's folder."""
        for source in self._chosen(profilers_only):
            self._open(source, window)

    def close(self, *, profilers_only: bool = False) -> None:
        """Have them write their traces."""
        for source in self._chosen(profilers_only):
            self.attempt(source, source.close)

    def flush(self) -> None:
        """Have them hand over their rows."""
        for source in self._chosen():
            self.attempt(source, source.flush)

    def stop_growing(self) -> None:
        """Have them take no more events."""
        for source in self._chosen():
            self.attempt(source, source.stop_growing)

    def forget(self) -> None:
        """In a forked child: have them drop what is the parent's."""
        for source in self._chosen():
            self.attempt(source, source.forget)

    def attempt(self, source: Source, action: Callable[[], None]) -> None:
        """Run a source's code. If that fails, the program goes on without the source."""
        if source not in self._sources or not self._session.is_ours:
            return
        try:
            action()
        except Exception as error:
            with suppress(ValueError):
                self._sources.remove(source)
            with suppress(Exception):
                source.close()
            source.patches.undo()
            self._report(source, error)

    def _report(self, source: Source, error: Exception) -> None:
        name = source.NAME or source.MODULE
        message = f"Stopped recording {name}, after {type(error).__name__}: {error}"
        self._session.note("source-failed", message)
        # A full disk has had its one warning.
        if not self._session.journal.is_broken:
            warn(message)

    def _chosen(self, profilers_only: bool = False) -> list[Source]:
        return [source for source in self._sources if source.HAS_PROFILER or not profilers_only]

    def _attach(self, kind: type[Source], module: ModuleType) -> None:
        session = self._session
        source = kind(session, module)
        self._sources.append(source)
        if version := getattr(module, "__version__", None):
            session.journal.mention("versions", versions={kind.MODULE: str(version)})
        self.attempt(source, source.attach)
        if window := session.windows.open:
            self._open(source, window.folder)
        # The last handler registered runs first, so this precedes the framework's own clean-up.
        atexit.unregister(session.finish)
        atexit.register(session.finish)

    def _open(self, source: Source, window: Path) -> None:
        if not (source.HAS_PROFILER and self._session.is_worker):
            self.attempt(source, partial(source.open, window))
