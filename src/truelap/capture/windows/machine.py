"""The state machine that decides when a process records operators.

A profiler holds every event in memory, so operators are recorded only in bounded windows. The
machine follows one `Plan` at a time. It reads no clock and starts no profiler: `WindowDriver`
gives it the time and the counts, and carries out the `Action` that it answers with.

             schedule                open                begin_count
      IDLE ───────────► WAITING ───────────► RECORDING ◄────────────► COUNTING
       ▲                   ▲                  │  │  ▲     end_count      │
       │          schedule │      close       │  │  │                    │
       │                   │   (interrupted)  │  │  │ open               │
       │               SUSPENDED ◄────────────┘  │  │                    │
       │                   └─────────────────────│──┘                    │
       └─────────────────────────────────────────┴───────────────────────┘
                             close (time, steps or events)

Running profilers' events can only be estimated, so a window that seems full is COUNTING while
they are stopped for a true count. A session is SUSPENDED while another runs inside it.

Profilers crash unless the program's own thread starts and stops them, at a safe point. So the
timer never changes the state: `poll` only marks an action as due. The best safe point is the end
of a step. If none comes in time, the start of a lap will do, and then the program is interrupted.
"""

import math
from dataclasses import dataclass, field, replace
from enum import Enum
from pathlib import Path
from typing import NamedTuple

from truelap.capture.journal import Span
from truelap.capture.windows import plans
from truelap.capture.windows.plans import GAP_S, Plan
from truelap.model.stored.run_folder import Ending, Window

_MAX_WAIT_FOR_A_STEP_S = 5.0
_WAIT_FOR_A_LAP_S = 0.1
_WAIT_TO_OVERFLOW_S = 0.5
_FULL_ENOUGH, _URGENT, _OVERFLOWING = 0.7, 1.25, 4
"""Multiples of a window's limit on events."""
_ENOUGH_FOR_A_RANK = 0.1
_MIN_STEPS = 2
_LOOP_NUMBER = 1000
"""The number of the window in which the loop begins, on every rank, whatever came before."""

State = Enum("State", ["IDLE", "WAITING", "RECORDING", "COUNTING", "SUSPENDED"])
Action = Enum("Action", ["OPEN", "COUNT", "CLOSE"])


class Now(NamedTuple):
    """The clocks and counts at one moment."""

    unix_ns: int
    monotonic_s: float
    steps: int = 0
    last_step_ns: int = 0
    held_events: int = 0
    """An estimate of the events in the running profilers' memory."""


@dataclass(eq=False)
class OpenWindow:
    """The window that is being recorded."""

    plan: Plan
    folder: Path
    opened: Now
    timed_from_s: float | None
    began_ns: int = 0
    has_profiler: bool = False
    has_overflowed: bool = False
    lost_work: bool = False
    written_events: int = 0
    steps: list[Span] = field(default_factory=list)
    pauses: list[tuple[int, int]] = field(default_factory=list)

    def fullness(self, held_events: int) -> float:
        """Return the share of its limit on events that the window has used."""
        needs_steps = self.opened.steps and len(self.steps) < _MIN_STEPS
        size = max(self.plan.size, plans.LARGE if needs_steps else 1)
        return (self.written_events + len(self.steps) + held_events) / (size * plans.MAX_EVENTS)

    def planned_ending(self, now: Now) -> Ending | None:
        """Return which of the plan's limits on steps and time has been reached, if any."""
        if self.plan.steps and now.steps >= self.plan.steps.stop:
            return "steps"
        began_s = self.timed_from_s
        is_late = began_s is not None and now.monotonic_s - began_s >= self.plan.seconds
        return "time" if is_late else None


class WindowMachine:
    """The state of one process's windows. Only the program's thread may make a transition."""

    def __init__(self, plan: Plan) -> None:
        self.window: OpenWindow | None = None
        self.finished: list[Window] = []
        self.due_since_s: float | None = None
        self.is_requested = False
        self.loop_began_s: float | None = None
        """The Unix time of the program's first step or backward pass."""
        self._number = 0
        self.schedule(plan)

    # Questions and flags, which leave the state alone. Any thread may call these.

    def next_action(self, now: Now) -> Action | None:
        """Return what the plan calls for at a safe point."""
        if window := self.window:
            if window.planned_ending(now):
                return Action.CLOSE
            return Action.COUNT if window.fullness(now.held_events) >= 1 else None
        if self.state is State.SUSPENDED:
            return Action.OPEN
        if not (plan := self.plan):
            return None
        is_time = now.steps in plan.steps if plan.steps else now.unix_ns / 1e9 >= plan.opens_at
        return Action.OPEN if is_time else None

    def quiet_until_s(self) -> float:
        """Return the Unix time before which only a request can make an action due.

        That is 0 if the program may do so at any moment: by a step, or by beginning its loop.
        """
        plan = self.plan
        if self.window or self.due_since_s or not self.loop_began_s or (plan and plan.steps):
            return 0
        return plan.opens_at if plan else math.inf

    def poll(self, now: Now) -> None:
        """Mark an action as due, if there is one. It stays due until `clear_due`."""
        if self.due_since_s is None and (self.is_requested or self.next_action(now)):
            self.due_since_s = now.monotonic_s

    def clear_due(self) -> None:
        """Record that a safe point has been used."""
        self.due_since_s = None

    def may_act_at_lap(self, now: Now) -> bool:
        """Return whether an action has waited long enough for the end of a step."""
        return self._overdue_s(now) >= 0

    def must_interrupt(self, now: Now) -> bool:
        """Return whether an action has also waited long enough for a lap, or cannot wait."""
        is_urgent = self.window and self.window.fullness(now.held_events) > _URGENT
        return self._overdue_s(now) >= (0 if is_urgent else _WAIT_FOR_A_LAP_S)

    def detect_overflow(self, now: Now) -> OpenWindow | None:
        """Return the open window, once, when it is far too full and no safe point has come."""
        window = self.window
        if not window or window.has_overflowed or self._overdue_s(now) < _WAIT_TO_OVERFLOW_S:
            return None
        if window.fullness(now.held_events) > _OVERFLOWING:
            window.has_overflowed = True
            return window
        return None

    def request(self) -> None:
        """Ask for a window, as SIGUSR2 does, unless one that was asked for is open."""
        window = self.window
        self.is_requested = not (window and window.plan.reason == "asked")

    def sources_started(self, now: Now) -> None:
        """Record that the open window's time is the program's from now on."""
        if self.window:
            self.window.began_ns = now.unix_ns

    def profiler_started(self, now: Now) -> None:
        """Time the open window from its first profiler: until then it had nothing to record."""
        if (window := self.window) and not window.has_profiler:
            window.has_profiler, window.timed_from_s = True, now.monotonic_s

    def add_pause(self, began_ns: int, now: Now) -> None:
        """Record time that was not the program's, unless the window is opening or counting."""
        if self.window and self.window.began_ns and self.state is State.RECORDING:
            self.window.pauses.append((began_ns, now.unix_ns))

    # Transitions.

    def schedule(self, plan: Plan | None) -> None:
        """Follow a new plan, or none. No window may be open."""
        self.plan = plan
        self.state = State.WAITING if plan else State.IDLE

    def schedule_next(self, plan: Plan, *, others_are_busy: bool) -> None:
        """Follow a plan at once, or after a gap if other threads may be inside operators."""
        if self.finished and others_are_busy:
            plan = replace(plan, opens_at=self.finished[-1].end_ns / 1e9 + GAP_S)
        self.schedule(plan)

    def schedule_requested(self, plan: Plan, *, others_are_busy: bool) -> None:
        """Answer a request with `plan`."""
        self.is_requested, self._number = False, self._number + 1
        self.schedule_next(plan, others_are_busy=others_are_busy)

    def begin_loop(self, now: Now, *, others_are_busy: bool) -> None:
        """See that a window covers the start of the loop, unless the user chose the windows."""
        self.loop_began_s = now.unix_ns / 1e9
        if any(each and each.reason == "asked" for each in (self.plan, *self.finished)):
            return
        self._number = _LOOP_NUMBER
        if window := self.window:
            window.timed_from_s = window.timed_from_s and now.monotonic_s
            if window.plan.reason == "later":
                self.plan = window.plan = plans.loop_plan()
        elif self.state is not State.SUSPENDED and not (self.plan and self.plan.reason == "start"):
            self.schedule_next(plans.loop_plan(), others_are_busy=others_are_busy)

    def open(self, folder: Path, now: Now) -> None:
        """Open the plan's window. A "start" window is timed only once a profiler runs."""
        assert self.plan
        timed_from_s = None if self.plan.reason == "start" else now.monotonic_s
        self.window, self.state = OpenWindow(self.plan, folder, now, timed_from_s), State.RECORDING

    def begin_count(self) -> None:
        """Record that the profilers are stopping, which replaces the estimate with a count."""
        self.state = State.COUNTING

    def has_room(self, *, others_are_busy: bool, has_peers: bool = False) -> bool:
        """Return whether to go on after a count.

        A restart could crash a busy thread. And a long count shows in other ranks as a wait, unless
        the window ends there.
        """
        assert self.window
        is_awaited = has_peers and len(self.window.steps) > _MIN_STEPS
        enough = _ENOUGH_FOR_A_RANK if is_awaited else _FULL_ENOUGH
        return self.window.fullness(0) < enough and not others_are_busy

    def end_count(self, stopped_ns: int, now: Now) -> None:
        """Record that the profilers run again, after a pause that is not the program's time."""
        assert self.window
        self.window.pauses.append((stopped_ns, now.unix_ns))
        self.window.has_overflowed, self.state = False, State.RECORDING

    def close(self, ending: Ending, stopped_ns: int, now: Now) -> Window:
        """Close the open window and return its record. An interrupted one keeps its plan."""
        window, self.window = self.window, None
        assert window
        closed = Window(
            folder=window.folder.name,
            number=self._number,
            reason=window.plan.reason,
            ended_by=ending,
            start_ns=window.opened.unix_ns,
            end_ns=stopped_ns,
            events=window.written_events,
            first_step=window.opened.steps,
            end_step=now.steps,
            pauses=window.pauses,
            lost_work=window.lost_work,
            began_ns=window.began_ns,
        )
        self.finished.append(closed)
        if ending == "interrupted":
            self.state = State.SUSPENDED
        else:
            self._number += 1
            self.schedule(None)
        return closed

    def adopt(self, inner: Window) -> Window:
        """Return an inner session's window as a piece of the one that is suspended."""
        assert self.plan
        self.finished.append(replace(inner, number=self._number, reason=self.plan.reason))
        return self.finished[-1]

    def _overdue_s(self, now: Now) -> float:
        """Return how long an action has been due, less the time allowed for a step to end."""
        due_since_s, plan, window = self.due_since_s, self.plan, self.window
        if due_since_s is None:
            return -1
        is_urgent = (plan and plan.steps) or (window and window.fullness(now.held_events) > _URGENT)
        allowed_s = 0 if is_urgent else min(2 * now.last_step_ns / 1e9, _MAX_WAIT_FOR_A_STEP_S)
        return now.monotonic_s - due_since_s - allowed_s
