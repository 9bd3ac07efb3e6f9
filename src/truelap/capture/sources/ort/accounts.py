"""What becomes of each session's runs: a profile in a window, and rows in the journal."""

import threading
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from truelap.base.units import counted
from truelap.capture.sources.ort.explain import Explainer
from truelap.capture.sources.ort.sample import Sample
from truelap.capture.sources.ort.tally import Tally
from truelap.capture.sources.ort.unprofiled import Unprofiled
from truelap.capture.sources.ort.watched import Watched
from truelap.model.fallbacks import CALLS
from truelap.model.onnx.sessions import (
    CPU,
    EVENT_BUDGET,
    FIRST_RUNS,
    asynchronous,
    enqueue_only,
    write_profile,
)
from truelap.model.stored.run_folder import FEWEST_EVENTS

if TYPE_CHECKING:
    from truelap.capture.session import Session

_MOST_NOTES = 10
_WEIGHT = 3
"""How many of a window's events one of the runtime's counts as, so the window fills first."""
MOST_SESSIONS = 200
MOST_EVENTS = 3 * EVENT_BUDGET
"""Of all the sessions whose profiles wait for a window to close."""


@dataclass(eq=False)
class Account:
    """One session."""

    watched: Watched
    tally: Tally
    owes_first_runs: bool = False
    """A window has seen it run and has none of its nodes, so the first runs must stand in."""


@dataclass
class _Window:
    folder: Path
    opened_ns: int
    unprofiled: Unprofiled
    has_sessions: bool = False


class Accounts:
    """The runtime profiles a session from its creation and cannot start again once stopped.

    So a profile goes on until it is full or a window that it has runs in closes. After that,
    runs are only timed.
    """

    def __init__(self, session: "Session", explainer: Explainer) -> None:
        self._session, self._explainer = session, explainer
        self._accounts: list[Account] = []
        self._waiting: list[Watched] = []
        self._waiting_events = 0
        self._window: _Window | None = None
        self._noted: dict[str, set[str]] = {}
        # Re-entrant, because a signal's handler can end the recording at any point.
        self._lock, self._studying = threading.RLock(), threading.RLock()

    def has_room(self) -> bool:
        """Whether a window could take one more session's profile. If not, a note says so."""
        if len(self._waiting) < MOST_SESSIONS and self._waiting_events < MOST_EVENTS:
            return True
        self.note("capped", "There were too many ONNX Runtime sessions to profile them all.")
        return False

    def enter(self, watched: Watched) -> Account:
        """Begin a session's account."""
        account = Account(watched, Tally(watched.facts))
        account.tally.needs_sample &= watched.folder is not None
        with self._lock:
            self._accounts.append(account)
            if watched.wants_operators:
                self._waiting.append(watched)
                self._waiting_events += watched.events
        self._start_the_windows_clock()
        return account

    def count_run(self, account: Account, ns: int, *, failed: bool) -> None:
        """A run of this thread's has just ended."""
        watched = account.watched
        with self._lock:
            if watched.is_recording or not failed:
                account.tally.add(ns, was_profiled=watched.is_recording)
            if not watched.is_recording:
                self._keep_unprofiled(account, ns)
                return
            before = watched.events
            watched.count_run(ns)
            added = (watched.events - before) * watched.wants_operators
            self._waiting_events += added
            self._session.windows.count_events(_WEIGHT * added)
            if watched.is_full() or self._waiting_events >= MOST_EVENTS:
                watched.stop()

    def open(self, folder: Path) -> None:
        """Sessions are profiled whether or not a window is open; this says where they go."""
        now = time.time_ns()
        self._window = _Window(folder, now, Unprofiled(now, is_worker=self._session.is_worker))
        if self._accounts:
            self._start_the_windows_clock()

    def close(self) -> None:
        """End each profile that has runs in the window, and put it there."""
        with self._lock:
            window, self._window = self._window, None
            if window is None:
                return
            for place, watched in enumerate(list(self._waiting)):
                self._collect(watched, window, window.folder / f"onnxruntime-{place}.json")
            # Nobody asked for a later window, and whole runs alone would only dilute the first.
            whole = self._session.windows.open
            if not (whole and whole.plan.reason == "later" and whole.written < FEWEST_EVENTS):
                window.unprofiled.write(window.folder / "onnxruntime-unprofiled.json")
                if left_out := window.unprofiled.left_out:
                    runs = counted(left_out, "unprofiled run")
                    self.note("capped", f"A window had no room for {runs} of ONNX models.")

    def end_samples(self, fewest_runs: int) -> None:
        """Fallbacks are known only from a profile that has ended."""
        with self._lock:
            for account in self._accounts:
                watched = account.watched
                is_enough = watched.runs - watched.inherited_runs >= fewest_runs
                if watched.is_sample and account.tally.needs_sample and is_enough:
                    watched.stop()

    def unstudied(self) -> list[Account]:
        """The sessions whose profiles have ended, and have yet to be summed."""
        # Summing a large profile would slow the very runs that a window is timing.
        is_idle = self._window is None
        accounts = list(self._accounts)
        wanted = (
            it for it in accounts if it.tally.needs_sample or (it.owes_first_runs and is_idle)
        )
        return [it for it in wanted if it.watched.profile()]

    def study(self, *, wait: bool = False) -> None:
        """Sum finished profiles, and ask the runtime for its reasons. That can take seconds."""
        if not self._studying.acquire(blocking=wait):
            return
        try:
            for account in self.unstudied():
                self._study(account)
        finally:
            self._studying.release()
        self.flush()

    def flush(self) -> None:
        """Hand the journal what is known, and forget the sessions that are over."""
        with self._lock:
            if rows := [row for it in self._accounts for row in it.tally.new_rows()]:
                self._session.add_rows(CALLS, rows)
            for account in self._accounts:
                if account.tally.estimated_runs:
                    self._note_estimate(account.watched)
            self._accounts = [it for it in self._accounts if not self._forget(it)]

    def finish(self) -> None:
        """End every profile, and hand over the last of the fallbacks."""
        for account in list(self._accounts):
            watched = account.watched
            watched.stop()
            if watched.is_programs_own and watched.is_recording:
                self._note_own_profiler()
        self.study(wait=True)

    def note(self, kind: str, message: str) -> None:
        """Each message once, and no more of a kind than anyone would read."""
        noted = self._noted.setdefault(kind, set())
        if message not in noted and len(noted) < _MOST_NOTES:
            noted.add(message)
            self._session.note(kind, message)

    def _start_the_windows_clock(self) -> None:
        """A window's time runs from when there is something to record."""
        if (window := self._window) and not window.has_sessions:
            window.has_sessions = True
            self._session.windows.profiler_started()

    def _keep_unprofiled(self, account: Account, ns: int) -> None:
        watched, window, now = account.watched, self._window, time.time_ns()
        if window is None:
            return
        window.unprofiled.add(f"unprofiled runs of {watched.label}", now - ns, now)
        if watched.runs:
            account.owes_first_runs = (
                bool(watched.folder) and watched.last_run_ns < window.opened_ns
            )
            self.note(
                "first-runs",
                f"Nodes are of the first {counted(watched.runs, 'run')} of {watched.label}: ONNX "
                "Runtime profiles a session only once, and keeps every event in memory. Later "
                "runs are only timed whole.",
            )

    def _collect(self, watched: Watched, window: _Window, target: Path) -> None:
        has_runs, is_new = (
            it >= window.opened_ns for it in (watched.last_run_ns, watched.start_ns)
        )
        if has_runs:
            watched.stop()
        if raw := watched.profile():
            if has_runs or is_new:
                with raw.open("rb") as events:
                    facts = replace(watched.facts, since_ns=window.opened_ns)
                    write_profile(events, target, watched.start_ns, facts)
            self._stop_waiting(watched)
        elif is_new:
            creation = (watched.start_ns, watched.created_ns, watched.thread)
            window.unprofiled.add("session_initialization", *creation)

    def _stop_waiting(self, watched: Watched) -> None:
        self._waiting.remove(watched)
        self._waiting_events -= watched.events
        watched.wants_operators = False

    def _study(self, account: Account) -> None:
        watched, raw = account.watched, account.watched.profile()
        assert raw
        sample = Sample(raw, skip=watched.inherited_runs)
        nodes = sample.nodes(warm=True)
        if account.tally.needs_sample:
            on_cpu = any(node.provider == CPU for node in nodes)
            reasons = watched.reasons(self._explainer) if on_cpu else {}
            with self._lock:
                account.tally.learn(sample, reasons)
            used = dict.fromkeys(node.provider for node in nodes if node.provider)
            for provider in [] if sample.has_device_events else asynchronous(used):
                self.note(**vars(enqueue_only(provider)))
        if account.owes_first_runs:
            self._session.add_rows(FIRST_RUNS, sample.rows(watched.label))
            with self._lock:
                account.owes_first_runs = False
                watched.discard()

    def _forget(self, account: Account) -> bool:
        """Whether it is over. A profile that ends between windows has no runs in the next."""
        watched = account.watched
        has_ended = watched.is_gone or not watched.is_recording
        if watched.wants_operators and has_ended and self._window is None:
            self._stop_waiting(watched)
        if not watched.is_gone or watched.wants_operators:
            return False
        if watched.is_programs_own and watched.is_recording:
            self._note_own_profiler()
        elif account.tally.needs_sample or account.owes_first_runs:
            return False
        watched.discard()
        return True

    def _note_estimate(self, watched: Watched) -> None:
        branches = ", though its loops and branches may differ" * watched.size.has_bodies
        self.note(
            "estimated",
            f"After the first {counted(watched.runs, 'run')} of {watched.label}, each run was "
            f"timed whole. The fallback table divides it among nodes as those were{branches}.",
        )

    def _note_own_profiler(self) -> None:
        self.note(
            "own-profiler",
            "The program profiles an ONNX Runtime session itself, and had not ended that "
            "profile. `truelap report` reads the file that it saves.",
        )
