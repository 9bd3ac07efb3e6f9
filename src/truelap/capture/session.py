"""The recording of one process.

    Monitor ──► WindowDriver ──► AttachedSources ──► Source ──► SourceContext ──► Journal
    (timer,          │
    signals)    WindowMachine

A session builds these parts and wires them together. None of them knows the session itself.
"""

import atexit
import os
import platform
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import ModuleType

from truelap.capture.journal import Journal
from truelap.capture.monitor import Monitor
from truelap.capture.options import Options
from truelap.capture.process.ctrl_c import ctrl_c_held
from truelap.capture.process.identity import Process, rank_in_environment
from truelap.capture.process.usage import read_usage, usage_since
from truelap.capture.source import AttachedSources, SourceContext
from truelap.capture.sources import SOURCES
from truelap.capture.windows.driver import OnStopping, WindowDriver
from truelap.model.stored.run_folder import STEP_TALLY, STEP_TIMES, run_info

_FLUSH_TIMEOUT_S = 2

_sessions: list["Session"] = []


class Session:
    """Attaches a source to each framework that the program imports, and records windows.

    Frameworks allow one profiler at a time. So while a session runs inside another, the
    outer one is deactivated, and is then given a copy of the inner one's windows.
    """

    def __init__(
        self,
        run: Path,
        options: Options,
        *,
        is_worker: bool = False,
        report: Callable[[], None] | None = None,
    ) -> None:
        """Prepare to record. A `with` block gives a `report`, to call before the process dies."""
        self.run, self.options, self._report = run, options, report
        self._started_ns: int = run_info(run).get("started_ns") or time.time_ns()
        self._sources = AttachedSources(self._on_attached)
        self._rank = rank_in_environment()
        self._monitor: Monitor | None = None
        self._build_for_this_process(is_worker=is_worker)

    def start(self) -> None:
        """Begin recording. The thread that calls this must also call `finish`."""
        with ctrl_c_held(), ExitStack() as stack:
            if _sessions:
                stack.enter_context(_sessions[-1].windows.own_time())
                _sessions[-1]._deactivate()
            _sessions.append(self)
            if self._report:
                self.journal.begin()
            self._activate()

    def finish(
        self,
        *,
        is_exiting: bool = False,
        on_stopping: OnStopping | None = None,
        spent: list[object] | None = None,
    ) -> None:
        """Write any open window, undo every patch, and give a block's report."""
        if self not in _sessions or not self._process.is_current:
            return
        self._process.spent = spent
        outer = _sessions[-2] if _sessions[-1] is self and len(_sessions) > 1 else None
        # These run last first, and even after a Ctrl-C that was held.
        with self.windows.own_time(), ExitStack() as afterwards, ctrl_c_held():
            self._end(on_stopping)
            if outer:
                outer.windows.adopt(self.windows)
            if outer and not is_exiting:
                afterwards.enter_context(outer._activated_afterwards())
            if self._report:
                afterwards.callback(self._report)

    def add_rows(self, table: str, rows: list[dict[str, object]]) -> None:
        """Add rows to one of the recording's tables. The reader adds their `pid`."""
        # The sessions around this one have no sources meanwhile, so the rows are theirs too.
        around = _sessions[: _sessions.index(self)] if self in _sessions else []
        for session in (*around, self):
            session.journal.write("rows", table=table, rows=rows)

    def flush(self) -> None:
        """Put the sources' rows on disk, first waiting for any other thread that is doing so."""
        if self._flushing.acquire(timeout=_FLUSH_TIMEOUT_S):
            try:
                self._sources.flush()
            finally:
                self._flushing.release()

    def _end(self, on_stopping: OnStopping | None) -> None:
        usage = usage_since(self._usage)
        self._deactivate(on_stopping)
        if runs := self.windows.step_times.runs:
            self.journal.write("rows", table=STEP_TIMES, rows=[*map(vars, runs)])
            tally = self.windows.step_times.tally()
            self.journal.write("rows", table=STEP_TALLY, rows=[tally.row()])
        self.journal.write_lazily("usage", **usage)
        self.journal.write_lazily("end", end_ns=time.time_ns(), steps=self.windows.steps.count)
        with suppress(OSError):
            self.journal.folder.rmdir()
        _sessions.remove(self)

    def _build_for_this_process(self, *, is_worker: bool) -> None:
        is_block = self._report is not None
        thread = threading.current_thread() if is_block else threading.main_thread()
        self._process = process = Process(thread, self._started_ns, is_worker, is_block)
        process.has_peers = self._rank is not None
        self._flushing, self._usage = threading.RLock(), read_usage()
        self.journal = journal = Journal(self.run)
        host = platform.node()
        journal.write_lazily("start", pid=process.pid, host=host, rank=self._rank, worker=is_worker)
        journal.write_lazily("thread", tid=threading.get_native_id())
        journal.write_lazily("versions", versions={"python": platform.python_version()})
        self.windows = WindowDriver(self.options, process, journal, self._sources, self._promote)
        self._context = SourceContext(
            options=self.options,
            process=process,
            windows=self.windows,
            folder=journal.folder,
            note=journal.note,
            report_failure=journal.report_failure,
            add_rows=self.add_rows,
            flush_all=self.flush,
            set_rank=self._set_rank,
        )

    def _on_attached(self, name: str, module: ModuleType) -> None:
        if version := getattr(module, "__version__", None):
            self.journal.write_lazily("versions", versions={name: str(version)})
        # The last handler registered runs first, so this precedes the framework's own clean-up.
        atexit.unregister(self.finish)
        atexit.register(self.finish)

    def _set_rank(self, rank: int) -> None:
        self._rank, self._process.has_peers = rank, True
        self.journal.write_lazily("rank", rank=rank)
        if not self._process.is_starting:
            self._promote()
            self.windows.act_if_safe()

    def _promote(self) -> None:
        """Treat a worker that takes steps or joins a process group as a program."""
        if self._process.is_worker and self._monitor:
            self._process.is_worker = False
            self.journal.write_lazily("promoted")
            self._monitor.handle_sigterm()
            self.windows.start_over()

    def _activate(self) -> None:
        self._start_sources()
        self._start_monitor()

    @contextmanager
    def _activated_afterwards(self) -> Iterator[None]:
        """Record again once a block has ended. SIGTERM waits for that, and is then handled."""
        with self.windows.busy():
            self._start_monitor()
            try:
                yield
            finally:
                self._start_sources()

    def _start_sources(self) -> None:
        self._process.is_starting = True
        self._sources.attach(SOURCES, self._context)
        self.windows.resume()
        self._process.is_starting = False

    def _start_monitor(self) -> None:
        self._monitor = Monitor(self.windows, self.journal, self.flush, _finish_all)
        # A worker has nothing to save, and whoever ends one expects it to die at once.
        if not self._process.is_worker:
            self._monitor.handle_sigterm()

    def _deactivate(self, on_stopping: OnStopping | None = None) -> None:
        atexit.unregister(self.finish)
        if monitor := self._monitor:
            monitor.stop_timer()
            # The signals stay ours meanwhile, so that SIGTERM cannot cut the writing short.
            with self.windows.busy():
                self.windows.close(on_stopping=on_stopping)
                self._sources.detach()
                self._monitor = None
                monitor.undo()

    def _after_fork(self) -> None:
        """Keep the sources' patches, and record as a worker in a folder of the child's own."""
        if monitor := self._monitor:
            monitor.undo()
        self._report = None
        self._build_for_this_process(is_worker=True)
        if monitor:
            self._sources.after_fork(self._context)
            self.windows.resume()
            self._monitor = Monitor(self.windows, self.journal, self.flush, _finish_all)


def current_session() -> Session | None:
    """Return the innermost session, or None if this process is not being recorded."""
    return _sessions[-1] if _sessions else None


def begin_step() -> None:
    """Start the current step now. What has run since the last one ended belongs to no step."""
    if session := current_session():
        session.windows.steps.restart_step()


def _finish_all() -> None:
    for session in _sessions[::-1]:
        with suppress(Exception):
            session.finish(is_exiting=True)


def _after_fork() -> None:
    for session in _sessions:
        session._after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
