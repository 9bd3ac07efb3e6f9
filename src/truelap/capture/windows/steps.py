"""Counts and times steps. `truelap.step()` ends one; until then, an optimiser does."""

import threading
import time
import weakref
from typing import NamedTuple

from truelap.capture.journal import Span
from truelap.model.kinds import Kind
from truelap.model.stored.run_folder import StepRun

_MAX_RUNS = 1024


class Step(NamedTuple):
    """A whole step, in Unix time."""

    number: int
    start_ns: int
    end_ns: int

    def span(self) -> Span:
        """Return the step as a span of the calling thread, named as PyTorch names steps."""
        name = f"ProfilerStep#{self.number}"
        return Kind.STEP.label, name, threading.get_native_id(), self.start_ns, self.end_ns


class StepCounter:
    """The number of steps so far, and the start of the current one."""

    def __init__(self) -> None:
        self.count = 0
        self.last_ns = 0
        """How long the latest step took."""
        self.is_explicit = False
        self._began_ns = self._ended_ns = time.time_ns()
        self._leader: weakref.ref[object] | None = None
        self._others: set[int] = set()

    def end_step(self, optimiser: object | None = None) -> Step | None:
        """Return the step that ends here, if one does. `truelap.step()` gives no optimiser."""
        if optimiser is None and not self.is_explicit:
            self.is_explicit, self.count, self._ended_ns = True, 0, self._began_ns
        elif optimiser is not None and (self.is_explicit or not self._is_leader(optimiser)):
            return None
        step = Step(self.count, self._ended_ns, time.time_ns())
        self.count, self.last_ns = self.count + 1, step.end_ns - step.start_ns
        self._ended_ns = step.end_ns
        return step

    def restart_step(self) -> None:
        """Move the start of the current step to now, such as after a pause of truelap's own."""
        self._ended_ns = time.time_ns()
        if not self.count:
            self._began_ns = self._ended_ns

    def _is_leader(self, optimiser: object) -> bool:
        """Return whether this is the one optimiser that counts. Stepping twice alone takes over."""
        leader = self._leader and self._leader()
        if leader is None or leader is optimiser or id(optimiser) in self._others:
            self._leader = weakref.ref(optimiser)
            self._others.clear()
            return True
        self._others.add(id(optimiser))
        return False


class StepTimes:
    """The times of all of a run's steps, in bounded memory: runs of steps, with their totals.

    Each run holds one step at first. When there are too many, neighbours are merged in pairs.
    """

    def __init__(self) -> None:
        self.runs: list[StepRun] = []
        self._width = 1

    def add(self, step: Step, *, is_recorded: bool) -> None:
        """Count a step, which ran either inside a window or outside all of them."""
        self._extend(StepRun(step.number, 1, step.end_ns - step.start_ns, is_recorded))
        if len(self.runs) > _MAX_RUNS:
            runs, self.runs, self._width = self.runs, [], 2 * self._width
            for run in runs:
                self._extend(run)

    def _extend(self, run: StepRun) -> None:
        last = self.runs[-1] if self.runs else None
        if last and last.is_recorded == run.is_recorded and last.steps + run.steps <= self._width:
            last.steps += run.steps
            last.ns += run.ns
        else:
            self.runs.append(run)
