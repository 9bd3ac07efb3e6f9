"""Opening and closing one process's windows: a timer decides, and the program's thread acts."""

import shutil
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from typing import TYPE_CHECKING

from truelap import devices
from truelap.capture.windows import plans, safe_points
from truelap.capture.windows.event_estimate import Gauge, release_memory
from truelap.capture.windows.open_window import OpenWindow
from truelap.capture.windows.steps import StepCounter
from truelap.devices.overhead import overhead
from truelap.model.stored.run_folder import Ending, Window

if TYPE_CHECKING:
    from truelap.capture.session import Session

_LONGEST_WAIT_FOR_A_STEP_S = 5.0
_WAIT_FOR_A_LAP_S = 0.1
_FULL_ENOUGH, _URGENT, _OVERFLOWING = 0.6, 1.5, 4
_OVERFLOWED = (
    "A window was full, and the program reached no point at which it could be closed. "
    "Operators are missing from its end. Call `truelap.step()` outside compiled code."
)


class Windows:
    """Follows a plan, and then the next. With none left, no operator is recorded."""

    def __init__(self, session: "Session") -> None:
        self._session = session
        self.steps = StepCounter()
        self.plan: plans.Plan | None = self._first_plan()
        self.open: OpenWindow | None = None
        self.finished: list[Window] = []
        self.stopped_ns = 0
        """When recording last stopped. Writing a window out takes a while longer."""
        self.is_acting = False
        self.afterwards: Callable[[], None] | None = None
        """Something that came up while a window was being opened or closed."""
        self._number = 0
        self._due_since: float | None = None
        self._is_asked = self._was_interrupted = False

    def resume(self) -> None:
        """Open a window if its time has come. The caller knows that this is a safe point."""
        if self._session.journal.is_broken:
            self.plan = None
        if self.plan and (self._was_interrupted or self._is_time_to_open()):
            self._was_interrupted = False
            folder = self._session.journal.new_window()
            self.open = OpenWindow(self.plan, folder, self.steps.count)
            self._session.sources.open(folder)
            if not self.steps.count:
                self.steps.begin_again()

    def interrupt(self) -> None:
        """Close any window until `resume`."""
        if self.open:
            self._was_interrupted, self.stopped_ns = True, time.time_ns()
            self._close(self.open, "interrupted")

    def adopt(self, inner: "Windows") -> None:
        """Copy the windows of the session that interrupted this one's."""
        if not (self._was_interrupted and self.plan):
            return
        theirs, ours = inner._session.journal.folder, self._session.journal.folder
        for window in inner.finished:
            with suppress(OSError):
                shutil.copytree(theirs / window.folder, ours / window.folder)
                self._keep(replace(window, number=self._number, reason=self.plan.reason))

    def start_over(self) -> None:
        """Follow a program's plans, in a worker that has turned out to be one."""
        self.interrupt()
        self._was_interrupted, self.plan = False, self._first_plan()
        self._due_since = time.monotonic()

    def end_step(self, optimiser: object | None = None) -> None:
        """Count a step. Between two is where a window is best opened or closed."""
        was_explicit = self.steps.is_explicit
        if not (step := self.steps.end_step(optimiser)):
            return
        self._session.promote()
        if window := self.open:
            if self.steps.is_explicit and not was_explicit:
                window.steps.clear()
            # A whole program's first step would hold all of its setting up.
            if step.number or self._session.is_block:
                window.mark(step)
        if self.plan and self.plan.steps and self._is_due():
            self._due_since = self._due_since or time.monotonic()
        if self._due_since and self.act_if_safe() and self.open is not window:
            self.steps.begin_again()

    def begin_lap(self) -> None:
        """Before a lap is the next best place."""
        if self._due_since and self._overdue_s() >= 0:
            self.act_if_safe()

    def act(self) -> None:
        """Do whatever is due. The caller has made sure that this is a safe point."""
        if self.is_acting or not self._due_since:
            return
        with self._pause():
            if self._is_asked:
                self._make_way_for_request()
            if not (window := self.open):
                self.resume()
            elif ending := window.planned_ending(self.steps.count) or self._recount(window):
                self._close(window, ending)
                self._plan_next()

    def act_if_safe(self) -> bool:
        """The same, if this is a safe point. Returns whether anything was done."""
        is_home = threading.current_thread() is self._session.thread
        if self._due_since and is_home and safe_points.is_safe(safe_points.programs_frame()):
            self.act()
            return True
        return False

    @contextmanager
    def undisturbed(self) -> Iterator[None]:
        """Keep signal handlers from acting in the middle of a block."""
        self.is_acting = True
        try:
            yield
        finally:
            self._due_since, self.is_acting = None, False
            if self.afterwards:
                self.afterwards()

    def profiler_started(self) -> None:
        """A source has begun to hold events in memory."""
        self._session.journal.begin()
        if window := self.open:
            window.profiler_started()

    def count_events(self, count: int) -> None:
        """A source has written events to the window's folder."""
        if window := self.open:
            window.written += count

    def ask(self) -> None:
        """Have a window opened, unless one that was asked for is open. Any thread may call it."""
        session, window = self._session, self.open
        if not (session.is_worker or session.options.only):
            self._is_asked = not (window and window.plan.reason == "asked")

    def tick(self) -> bool:
        """From the timer's thread. Returns whether the program has to be interrupted."""
        if self.is_acting or self._session.is_worker:
            return False
        if (window := self.open) and window.gauge:
            window.gauge.read(is_importing=safe_points.is_importing(self._session.thread))
            if window.fullness() > _OVERFLOWING and not window.has_overflowed:
                window.has_overflowed = True
                self._session.sources.stop_growing()
                self._session.note("capped", _OVERFLOWED, window.folder)
        if self._is_due():
            self._due_since = self._due_since or time.monotonic()
        return self._overdue_s() > _WAIT_FOR_A_LAP_S

    def _first_plan(self) -> plans.Plan:
        session = self._session
        if session.is_worker or session.options.only:
            return plans.Plan("start")
        return plans.first_plan(session.options, session.started_ns / 1e9)

    def _plan_next(self) -> None:
        session = self._session
        release_memory()
        self._number += 1
        self.plan = plans.next_plan(self.finished[-1], session.started_ns / 1e9, session.run)

    def _is_due(self) -> bool:
        if not (window := self.open):
            return self._is_asked or self._is_time_to_open()
        is_over = window.planned_ending(self.steps.count) or window.fullness() >= 1
        return self._is_asked or bool(is_over)

    def _is_time_to_open(self) -> bool:
        if (plan := self.plan) and plan.steps:
            return self.steps.count in plan.steps
        return plan is not None and time.time() >= plan.opens_at

    def _overdue_s(self) -> float:
        """How long something has been due, beyond the time in which a step should have come."""
        due_since, plan, window = self._due_since, self.plan, self.open
        if not due_since:
            return -1
        is_urgent = (plan and plan.steps) or (window and window.fullness() > _URGENT)
        patience = min(2 * self.steps.last_ns / 1e9, _LONGEST_WAIT_FOR_A_STEP_S)
        return time.monotonic() - due_since - (0 if is_urgent else patience)

    @contextmanager
    def _pause(self) -> Iterator[None]:
        """Running laps take this time off, all but the wait for work that they had queued."""
        with self.undisturbed():
            if self.open:
                with suppress(Exception):
                    devices.synchronize()
            self.stopped_ns = time.time_ns()
            yield
            overhead.ns += max(time.time_ns() - self.stopped_ns, 0)

    def _make_way_for_request(self) -> None:
        if self.open:
            self._close(self.open, "interrupted")
        opens_at = 0.0
        if self.finished and safe_points.others_may_be_in_operators():
            opens_at = self.finished[-1].end_ns / 1e9 + plans.GAP_S
        self.plan = plans.asked_plan(self._session.options, opens_at)
        self._is_asked, self._number = False, self._number + 1

    def _recount(self, window: OpenWindow) -> Ending | None:
        """The gauge may be wrong. Stopping the profilers tells, and with room left they go on."""
        if window.fullness() < 1:
            return None
        self._session.sources.close(profilers_only=True)
        window.gauge = window.gauge and Gauge()
        if window.fullness() >= _FULL_ENOUGH or safe_points.others_may_be_in_operators():
            return "events"
        release_memory()
        self._session.sources.open(window.folder, profilers_only=True)
        window.pauses.append((self.stopped_ns, time.time_ns()))
        return None

    def _close(self, window: OpenWindow, ending: Ending) -> None:
        self._session.sources.close()
        self.open = None
        self._keep(window.finish(self._number, ending, self.stopped_ns, self.steps.count))

    def _keep(self, window: Window) -> None:
        self.finished.append(window)
        journal = self._session.journal
        try:
            (journal.folder / window.folder).rmdir()
        except OSError:
            journal.write("window", **asdict(window))
