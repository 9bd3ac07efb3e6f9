"""Counting a program's steps."""

import time
import weakref
from typing import NamedTuple


class Step(NamedTuple):
    """A whole step, in Unix time."""

    number: int
    start_ns: int
    end_ns: int


class StepCounter:
    """`truelap.step()` ends a step. Until the program calls that, an optimiser's step does."""

    def __init__(self) -> None:
        self.count = 0
        self.last_ns = 0
        """How long the latest step took."""
        self.is_explicit = False
        self._began_ns = self._ended_ns = time.time_ns()
        self._leader: weakref.ref[object] | None = None
        self._others: set[int] = set()

    def end_step(self, optimiser: object | None = None) -> Step | None:
        """The step that ends here, if one does."""
        if optimiser is None and not self.is_explicit:
            self.is_explicit, self.count, self._ended_ns = True, 0, self._began_ns
        elif optimiser is not None and (self.is_explicit or not self._leads(optimiser)):
            return None
        step = Step(self.count, self._ended_ns, time.time_ns())
        self.count, self.last_ns = self.count + 1, step.end_ns - step.start_ns
        self._ended_ns = step.end_ns
        return step

    def begin_again(self) -> None:
        """The step that is under way starts only now, such as after a pause of truelap's own."""
        self._ended_ns = time.time_ns()
        if not self.count:
            self._began_ns = self._ended_ns

    def _leads(self, optimiser: object) -> bool:
        """Several optimisers make one step. One that steps twice in a row takes the lead."""
        leader = self._leader and self._leader()
        if leader is None or leader is optimiser or id(optimiser) in self._others:
            self._leader = weakref.ref(optimiser)
            self._others.clear()
            return True
        self._others.add(id(optimiser))
        return False
