"""Counts a program's steps. `truelap.step()` ends one; until that is called, an optimiser does."""

import threading
import time
import weakref
from typing import NamedTuple

from truelap.capture.journal import Span
from truelap.model.kinds import Kind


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
