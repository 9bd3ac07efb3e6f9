"""Collects what ONNX Runtime's sessions have recorded."""

import io
import json
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from truelap.base.units import counted
from truelap.capture.source import Source
from truelap.capture.sources.ort.explain import Explainer
from truelap.capture.sources.ort.sample import Sample, Tally
from truelap.capture.sources.ort.tracked import TrackedSession
from truelap.devices.overhead import overhead
from truelap.model.fallbacks import CALLS
from truelap.model.onnx import sessions as onnx

MAX_SESSIONS, MAX_EVENTS = 200, 3 * onnx.EVENT_BUDGET
"""Limits on all the sessions whose profiles wait for a window to close."""
MAX_SPANS, _MAX_SPANS_IN_A_WORKER = 50_000, 5_000
_EVENT_WEIGHT = 3
"""How many of a window's events one of the runtime's counts as, so the window fills first."""
_MIN_OWN_WORK_NS = 200_000
CREATION = "session_initialization"
"""The runtime's own name for the making of a session."""
_OWN_PROFILER = (
    "The program profiles an ONNX Runtime session itself, and had not ended that "
    "profile. `truelap report` reads the file that it saves."
)


class _Window:
    """The open window, with a span for each run that the runtime's profiler did not see."""

    def __init__(self, folder: Path, max_spans: int) -> None:
        self.folder, self._max_spans, self.opened_ns = folder, max_spans, time.time_ns()
        self.has_sessions, self.spans_left_out = False, 0
        self._spans: list[tuple[str, int, int, int]] = []

    def add_span(self, name: str, start_ns: int, end_ns: int, thread: int | None = None) -> None:
        if len(self._spans) >= self._max_spans:
            self.spans_left_out += 1
            return
        start_us, end_us = (max(ns - self.opened_ns, 0) // 1000 for ns in (start_ns, end_ns))
        self._spans.append((name, thread or threading.get_native_id(), start_us, end_us))

    def write_spans(self) -> None:
        """Write any spans in the format of the runtime's own profiles."""
        common = {"cat": onnx.UNPROFILED, "ph": "X", "pid": os.getpid()}
        events = [
            common | {"name": name, "tid": thread, "ts": start, "dur": end - start}
            for name, thread, start, end in self._spans
        ]
        if events:
            text, opened_ns = io.BytesIO(json.dumps(events).encode()), self.opened_ns
            target = self.folder / "onnxruntime-unprofiled.json"
            onnx.write_profile(text, target, opened_ns, onnx.SessionInfo(since_ns=opened_ns))


class Collector:
    """Puts the sessions' profiles into windows, and their fallbacks into the journal.

    The runtime profiles a session from its creation and cannot start again once stopped. So a
    profile goes on until it is full or a window with its runs closes. Later runs are only timed.
    """

    def __init__(self, source: Source, explainer: Explainer) -> None:
        self._context, self._note, self._explainer = source.context, source.note_once, explainer
        self._tracked: list[TrackedSession] = []
        self._waiting: list[TrackedSession] = []
        self._waiting_events = 0
        self._window: _Window | None = None
        # Re-entrant, because a signal's handler can end the recording at any point.
        self._lock, self._summing = threading.RLock(), threading.RLock()

    def has_room(self) -> bool:
        """Return whether a window could take one more session's profile. If not, add a note."""
        if len(self._waiting) < MAX_SESSIONS and self._waiting_events < MAX_EVENTS:
            return True
        self._note("capped", "There were too many ONNX Runtime sessions to profile them all.")
        return False

    def add(self, tracked: TrackedSession) -> None:
        """Start to count a session's runs."""
        tracked.tally, tracked.needs_first_runs = Tally(tracked.info), False
        tracked.tally.needs_sample &= tracked.folder is not None
        with self._lock:
            self._tracked.append(tracked)
            if tracked.wants_operators:
                self._waiting.append(tracked)
                self._waiting_events += tracked.events
        self._report_first_session()

    def count_run(self, tracked: TrackedSession, ns: int, *, failed: bool) -> None:
        """Count a run that has just ended on this thread."""
        with self._lock:
            if tracked.is_recording or not failed:
                tracked.tally.add(ns, was_profiled=tracked.is_recording)
            if not tracked.is_recording:
                self._keep_unprofiled(tracked, ns)
                return
            before = tracked.events
            tracked.count_run(ns)
            if tracked.wants_operators:
                self._waiting_events += tracked.events - before
                self._context.windows.count_events(_EVENT_WEIGHT * (tracked.events - before))
            if tracked.is_full() or self._waiting_events >= MAX_EVENTS:
                self.end_profile(tracked)

    def end_profile(self, tracked: TrackedSession) -> None:
        """Have the runtime write a profile, on a thread of the program's but not in its time."""
        with self._lock, self.own_work():
            tracked.stop()

    @contextmanager
    def own_work(self) -> Iterator[None]:
        """Keep the block's time out of the program's laps, and give it a row if it is long."""
        start_ns = time.time_ns()
        yield
        end_ns = time.time_ns()
        overhead.ns += max(end_ns - start_ns, 0)
        if end_ns - start_ns >= _MIN_OWN_WORK_NS:
            self.add_span(onnx.OWN_WORK, start_ns, end_ns)

    def add_span(self, name: str, start_ns: int, end_ns: int) -> None:
        """Give the open window, if any, some of this thread's time that no profile will have."""
        if window := self._window:
            window.add_span(name, start_ns, end_ns)

    def open(self, folder: Path) -> None:
        """Set the window that profiles go into. Sessions are profiled with or without one."""
        is_worker = self._context.process.is_worker
        self._window = _Window(folder, _MAX_SPANS_IN_A_WORKER if is_worker else MAX_SPANS)
        if self._tracked:
            self._report_first_session()

    def close(self) -> None:
        """End each profile that has runs in the window, and put it there."""
        with self._lock:
            window, self._window = self._window, None
            if window is None:
                return
            for place, tracked in enumerate(list(self._waiting)):
                self._collect(tracked, window, window.folder / f"onnxruntime-{place}.json")
            # Nobody asked for a later window, and whole runs alone would only dilute the first.
            if not self._context.windows.is_empty_follow_up():
                window.write_spans()
                if window.spans_left_out:
                    runs = counted(window.spans_left_out, "unprofiled run")
                    self._note("capped", f"A window had no room for {runs} of ONNX models.")

    def end_samples(self, min_runs: int) -> None:
        """End the samples that have `min_runs`: only an ended profile shows fallbacks."""
        with self._lock:
            for tracked in self._tracked:
                is_enough = tracked.runs - tracked.inherited_runs >= min_runs
                if tracked.is_sample and tracked.tally.needs_sample and is_enough:
                    tracked.stop()

    def unsummed(self) -> list[TrackedSession]:
        """Return the sessions whose profiles have ended, and have yet to be summed."""
        # Summing a large profile would slow the very runs that a window is timing.
        is_idle = self._window is None
        return [
            tracked
            for tracked in list(self._tracked)
            if tracked.tally.needs_sample or (tracked.needs_first_runs and is_idle)
            if tracked.profile()
        ]

    def sum_profiles(self, *, wait: bool = False) -> None:
        """Sum finished profiles, and ask the runtime for its reasons. That can take seconds."""
        if not self._summing.acquire(blocking=wait):
            return
        try:
            for tracked in self.unsummed():
                self._sum_profile(tracked)
        finally:
            self._summing.release()
        self.flush()

    def flush(self) -> None:
        """Hand the journal what is known, and forget the sessions that are over."""
        with self._lock:
            if rows := [row for tracked in self._tracked for row in tracked.tally.new_rows()]:
                self._context.add_rows(CALLS, rows)
            for tracked in self._tracked:
                if tracked.tally.estimated_runs:
                    self._note_estimate(tracked)
            self._tracked = [tracked for tracked in self._tracked if not self._retire(tracked)]

    def finish(self) -> None:
        """End every profile, and hand over the last of the fallbacks."""
        for tracked in list(self._tracked):
            tracked.stop()
            if tracked.is_programs_own and tracked.is_recording:
                self._note("own-profiler", _OWN_PROFILER)
        self.sum_profiles(wait=True)

    def _report_first_session(self) -> None:
        """Start the window's clock, which runs from when there is something to record."""
        if (window := self._window) and not window.has_sessions:
            window.has_sessions = True
            self._context.windows.profiler_started()

    def _keep_unprofiled(self, tracked: TrackedSession, ns: int) -> None:
        window, now = self._window, time.time_ns()
        if window is None:
            return
        window.add_span(f"unprofiled runs of {tracked.label}", now - ns, now)
        if tracked.runs:
            has_no_nodes = tracked.last_run_ns < window.opened_ns
            tracked.needs_first_runs = bool(tracked.folder) and has_no_nodes
            self._note(
                "first-runs",
                f"Nodes are of the first {counted(tracked.runs, 'run')} of {tracked.label}: ONNX "
                "Runtime profiles a session only once, and keeps every event in memory. Later "
                "runs are only timed whole.",
            )

    def _collect(self, tracked: TrackedSession, window: _Window, target: Path) -> None:
        has_runs = tracked.last_run_ns >= window.opened_ns
        is_new = tracked.start_ns >= window.opened_ns
        if has_runs:
            tracked.stop()
        if raw := tracked.profile():
            if has_runs or is_new:
                with raw.open("rb") as events:
                    info = replace(tracked.info, since_ns=window.opened_ns)
                    onnx.write_profile(events, target, tracked.start_ns, info)
            self._stop_waiting(tracked)
        elif is_new:
            window.add_span(CREATION, tracked.start_ns, tracked.created_ns, tracked.thread)

    def _stop_waiting(self, tracked: TrackedSession) -> None:
        self._waiting.remove(tracked)
        self._waiting_events -= tracked.events
        tracked.wants_operators = False

    def _sum_profile(self, tracked: TrackedSession) -> None:
        raw = tracked.profile()
        assert raw
        sample = Sample(raw, skip=tracked.inherited_runs)
        nodes = sample.nodes(warm=True)
        if tracked.tally.needs_sample:
            on_cpu = any(node.provider == onnx.CPU for node in nodes)
            reasons = tracked.reasons(self._explainer) if on_cpu else {}
            with self._lock:
                tracked.tally.set_sample(sample, reasons)
            used = dict.fromkeys(node.provider for node in nodes if node.provider)
            if not sample.has_device_events:
                for note in onnx.enqueue_notes(used, tracked.info):
                    self._note(note.kind, note.message)
        if tracked.needs_first_runs:
            self._context.add_rows(onnx.FIRST_RUNS, sample.rows(tracked.label))
            with self._lock:
                tracked.needs_first_runs = False
                tracked.discard()

    def _retire(self, tracked: TrackedSession) -> bool:
        """Release what is no longer needed of a session. Return whether it can be dropped."""
        has_ended = tracked.is_freed or not tracked.is_recording
        if tracked.wants_operators and has_ended and self._window is None:
            self._stop_waiting(tracked)
        if not tracked.is_freed or tracked.wants_operators:
            return False
        if tracked.is_programs_own and tracked.is_recording:
            self._note("own-profiler", _OWN_PROFILER)
        elif tracked.tally.needs_sample or tracked.needs_first_runs:
            return False
        tracked.discard()
        return True

    def _note_estimate(self, tracked: TrackedSession) -> None:
        branches = ", though its loops and branches may differ" if tracked.size.has_bodies else ""
        self._note(
            "estimated",
            f"After the first {counted(tracked.runs, 'run')} of {tracked.label}, each run was "
            f"timed whole. The fallback table divides it among nodes as those were{branches}.",
        )
