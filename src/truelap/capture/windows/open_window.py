"""One window, while it is open."""

import threading
import time
from contextlib import suppress
from pathlib import Path

from truelap.capture.spans import Span, append_spans
from truelap.capture.windows.event_estimate import Gauge
from truelap.capture.windows.plans import Plan
from truelap.capture.windows.steps import Step
from truelap.model.kinds import Kind
from truelap.model.stored.run_folder import Ending, Window


class OpenWindow:
    """How long it has lasted, and how much it holds."""

    def __init__(self, plan: Plan, folder: Path, first_step: int) -> None:
        self.plan, self.folder = plan, folder
        self.written = 0
        """The events that are already in its folder."""
        self.gauge: Gauge | None = None
        """There is one once a profiler runs."""
        self.steps: list[Span] = []
        self.pauses: list[tuple[int, int]] = []
        self.has_overflowed = False
        self._first_step, self._opened_ns = first_step, time.time_ns()
        self._timed_from = None if plan.reason == "start" else time.monotonic()

    def profiler_started(self) -> None:
        """Its time runs from when there is something to record."""
        if self.gauge is None:
            self._timed_from = time.monotonic()
        self.gauge = Gauge()

    def mark(self, step: Step) -> None:
        """Keep a step, if all of it is inside."""
        if step.start_ns >= self._opened_ns:
            name, tid = f"ProfilerStep#{step.number}", threading.get_native_id()
            self.steps.append((Kind.STEP.label, name, tid, step.start_ns, step.end_ns))

    def fullness(self) -> float:
        """The share of its room for events that it seems to have used."""
        held = self.gauge.events if self.gauge else 0
        return (self.written + len(self.steps) + held) / self.plan.most_events

    def planned_ending(self, steps_taken: int) -> Ending | None:
        """Why it is over, if it is."""
        if self.plan.steps and steps_taken >= self.plan.steps.stop:
            return "steps"
        if self._timed_from and time.monotonic() - self._timed_from >= self.plan.seconds:
            return "time"
        return None

    def finish(self, number: int, ended_by: Ending, end_ns: int, end_step: int) -> Window:
        """Write its steps, once the sources have written their traces."""
        with suppress(OSError):
            append_spans(self.folder, self.steps)
        return Window(
            folder=self.folder.name,
            number=number,
            reason=self.plan.reason,
            ended_by=ended_by,
            start_ns=self._opened_ns,
            end_ns=end_ns,
            events=self.written,
            first_step=self._first_step,
            end_step=end_step,
            pauses=self.pauses,
        )
