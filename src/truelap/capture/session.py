"""The recording of one process."""

import atexit
import os
import platform
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from truelap.capture.attached import Attached
from truelap.capture.journal import Journal
from truelap.capture.monitor import Watch
from truelap.capture.options import Options
from truelap.capture.process.identity import rank_in_environment
from truelap.capture.source import Source
from truelap.capture.windows.controller import Windows
from truelap.model.stored.run_folder import facts_of

_LONGEST_FLUSH_S = 2

_sessions: list["Session"] = []


class Session:
    """Attaches a source to each framework that the program imports, and records windows.

    Frameworks allow one profiler at a time. So while a session runs inside another, the
    outer one stands aside, and is then given a copy of the inner one's windows.

    A worker, which runs tasks for another process, gives laps and fallbacks but no operators.
    """

    def __init__(
        self,
        run: Path,
        options: Options,
        *,
        is_worker: bool = False,
        report: Callable[[], None] | None = None,
    ) -> None:
        """A session with a `report` is a block, which has to give one before the process dies."""
        self.run, self.options, self.is_worker = run, options, is_worker
        self.is_block, self._report = report is not None, report
        self.started_ns: int = facts_of(run).get("started_ns") or time.time_ns()
        self.starting = False
        """True while sources attach to what was imported before the session began."""
        self.sources = Attached(self)
        self._rank = rank_in_environment()
        self._watch: Watch | None = None
        self._take_this_process()

    @property
    def is_ours(self) -> bool:
        """False only in a child that was forked behind Python's back."""
        return os.getpid() == self._pid

    def start(self) -> None:
        """Begin recording. The thread that calls this must also call `finish`."""
        if _sessions:
            _sessions[-1]._stand_down()
        _sessions.append(self)
        if self.is_block:
            self.journal.begin()
        self._stand_up()

    def finish(self, *, is_exiting: bool = False) -> None:
        """Write what is open, and undo every patch."""
        if self not in _sessions or not self.is_ours:
            return
        was_innermost = _sessions[-1] is self
        self._stand_down()
        self.journal.mention("end", end_ns=time.time_ns(), steps=self.windows.steps.count)
        with suppress(OSError):
            self.journal.folder.rmdir()
        _sessions.remove(self)
        if was_innermost and _sessions:
            _sessions[-1].windows.adopt(self.windows)
            if not is_exiting:
                _sessions[-1]._stand_up()
        if self._report:
            self._report()

    def note(self, kind: str, message: str, window: Path | None = None) -> None:
        """Add a note to the report: to any, or only to one that ranks this `window`."""
        self.journal.write("note", kind=kind, message=message, window=window and window.name)

    def add_rows(self, table: str, rows: list[dict[str, object]]) -> None:
        """Add rows to one of the recording's tables. The reader adds their `pid`."""
        # The sessions around this one stand aside meanwhile, so the rows are theirs too.
        around = _sessions[: _sessions.index(self)] if self in _sessions else []
        for session in (*around, self):
            session.journal.write("rows", table=table, rows=rows)

    def attempt(self, source: Source, action: Callable[[], None]) -> None:
        """Run a source's code. If that fails, the program goes on without the source."""
        self.sources.attempt(source, action)

    def flush(self) -> None:
        """Put on disk what has been counted, also if another thread is just doing that."""
        if self._flushing.acquire(timeout=_LONGEST_FLUSH_S):
            try:
                self.sources.flush()
            finally:
                self._flushing.release()

    def take_rank(self, rank: int) -> None:
        """The process has joined a group."""
        self._rank = rank
        self.journal.mention("rank", rank=rank)
        if not self.starting:
            self.promote()
            self.windows.act_if_safe()

    def promote(self) -> None:
        """A worker that takes steps or joins a group is a program, and gives operators too."""
        if self.is_worker and self._watch:
            self.is_worker = False
            self.journal.mention("promoted")
            self._watch.outlive_sigterm()
            self.windows.start_over()

    def _take_this_process(self) -> None:
        self._pid = os.getpid()
        self.thread = threading.current_thread() if self.is_block else threading.main_thread()
        self._flushing = threading.RLock()
        self.journal = Journal(self.run)
        self.journal.mention(
            "start", pid=self._pid, host=platform.node(), rank=self._rank, worker=self.is_worker
        )
        self.journal.mention("versions", versions={"python": platform.python_version()})
        self.windows = Windows(self)

    def _stand_up(self) -> None:
        self.starting = True
        self.sources.attach()
        self.windows.resume()
        self.starting = False
        self._watch = Watch(self, _finish_all)

    def _stand_down(self) -> None:
        atexit.unregister(self.finish)
        if watch := self._watch:
            watch.stop_timer()
            # The signals stay ours meanwhile, so that SIGTERM cannot cut the writing short.
            with self.windows.undisturbed():
                self.windows.interrupt()
                self.sources.detach()
                self._watch = None
                watch.undo()

    def _become_child(self) -> None:
        """Keep the patches, and record as a worker in a folder of its own."""
        if watch := self._watch:
            watch.undo()
        self.is_worker, self.is_block, self._report = True, False, None
        self._take_this_process()
        if watch:
            self.sources.forget()
            self.windows.resume()
            self._watch = Watch(self, _finish_all)


def is_recording() -> bool:
    """Whether this process is part of a run, or inside a profile."""
    return bool(_sessions)


def begin_step() -> None:
    """What has run since the last step ended belongs to no step."""
    if _sessions:
        _sessions[-1].windows.steps.begin_again()


def _finish_all() -> None:
    for session in _sessions[::-1]:
        with suppress(Exception):
            session.finish(is_exiting=True)


def _after_fork() -> None:
    for session in _sessions:
        session._become_child()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
