"""Starts and stops the sources when `WindowMachine` says so, on the program's own thread."""

import shutil
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from truelap.base.machine import release_memory
from truelap.capture.journal import Journal, append_spans
from truelap.capture.options import Options
from truelap.capture.process.ctrl_c import ctrl_c_held, is_ctrl_c_pending
from truelap.capture.process.drain import drain
from truelap.capture.process.identity import Process
from truelap.capture.process.memory import EventEstimate
from truelap.capture.source import AttachedSources
from truelap.capture.windows import plans, safe_points
from truelap.capture.windows.machine import Action, Now, State, WindowMachine
from truelap.capture.windows.slowest import Slowest
from truelap.capture.windows.steps import Step, StepCounter, StepTimes
from truelap.devices.overhead import overhead
from truelap.model.stored.run_folder import MIN_EVENTS, Ending

_OVERFLOWED = (
    "A window was full, and the program reached no point at which it could be closed. "
    "Operators are missing from its end. Call `truelap.step()` outside compiled code."
)

OnStopping = Callable[[int], None]
"""Told about how many events a profiler is going to write, once the program's time has ended."""


class WindowDriver:
    """Connects the machine to the clocks, the sources and the journal of one process."""

    def __init__(
        self,
        options: Options,
        process: Process,
        journal: Journal,
        sources: AttachedSources,
        on_step: Callable[[], None],
    ) -> None:
        self._options, self._process, self._journal = options, process, journal
        self._sources, self._on_step = sources, on_step
        self.machine, self.steps = WindowMachine(plans.first_plan(options, process)), StepCounter()
        self.step_times, self.slowest = StepTimes(), Slowest()
        self.stopped_ns = 0
        self.is_busy = self.is_terminating = False
        self._deferred: Callable[[], None] | None = None
        self._estimate: EventEstimate | None = None
        self._events_per_second = 0.0
        """How fast the last window filled up, if it did."""

    # What sources see, as `source.Windows` describes it.

    def is_profiling(self) -> bool:
        """Return whether a framework's profiler is running."""
        window = self.machine.window
        return bool(window and window.has_profiler)

    def has_plan(self) -> bool:
        """Return whether a window is open or still to come."""
        return self.machine.state is not State.IDLE

    def is_empty_follow_up(self) -> bool:
        """Return whether the open window is one that nobody asked for, with next to no events."""
        window = self.machine.window
        return bool(window and window.plan.reason == "later" and window.written_events < MIN_EVENTS)

    def profiler_started(self, began_ns: int = 0) -> None:
        """Begin to estimate a profiler's events. One that was slow to start gives when it began."""
        self._journal.begin()
        if window := self.machine.window:
            self.machine.profiler_started(self._now())
            # Cutting a pause out would move this rank's clock away from its peers'.
            if began_ns and not self._process.has_peers:
                self.machine.add_pause(began_ns, self._now())
            is_like_the_last = window.plan.reason == "later" and not window.written_events
            self._estimate = EventEstimate(self._events_per_second if is_like_the_last else 0)

    def count_events(self, count: int) -> None:
        """Count events that a source has written to the window's folder."""
        if window := self.machine.window:
            window.written_events += count

    def mark_lost_work(self) -> None:
        """Record that a trace just written has launches without their device work."""
        if window := self.machine.window:
            window.lost_work = True

    def begin_backward(self) -> None:
        """Take the first backward pass for the start of the loop."""
        if self._begin_loop():
            self.act_if_safe()

    def end_step(self, optimiser: object | None = None) -> None:
        """Count a step, and do what is due: between steps is the best place for it."""
        machine = self.machine
        if not (step := self.steps.end_step(optimiser)):
            return
        if not machine.loop_began_s:
            self._on_step()
            self._begin_loop()
        window, has_taken_over = machine.window, not step.number
        if has_taken_over:
            self.step_times = StepTimes()
        self._keep_time(step)
        if window:
            if has_taken_over:
                window.steps.clear()
            # A whole program's first step would hold all of its setting up.
            has_start = step.number or self._process.is_block or self.steps.trainer
            if has_start and step.start_ns >= window.opened.unix_ns:
                window.steps.append(step.span())
        if machine.plan and machine.plan.steps:
            machine.poll(self._now())
        if machine.due_since_s and self.act_if_safe() and machine.window is not window:
            self.steps.restart_step()

    # On the timer's thread, which must start and stop nothing.

    def tick(self) -> bool:
        """Mark what is due. Return whether the program has to be interrupted for it."""
        if self.is_busy or self._process.is_worker:
            return False
        is_importing = bool(self._estimate) and safe_points.is_importing(self._process.thread)
        if estimate := self._estimate:
            estimate.update(is_importing=is_importing)
        now = self._now()
        if not is_importing and self.machine.detect_overflow(now):
            self._sources.stop_growing()
        self.machine.poll(now)
        return self.machine.must_interrupt(now)

    def request(self) -> None:
        """Ask for a window, if this process records operators at all."""
        if self._records_operators():
            self.machine.request()

    # On the program's thread.

    def begin_lap(self) -> None:
        """Do what is due, if no step has ended in time."""
        if self.machine.may_act_at_lap(self._now()):
            self.act_if_safe()

    def act_if_safe(self) -> bool:
        """Call `act` if something is due and this is a safe point. Return whether it was called."""
        may_act = self.machine.due_since_s and threading.current_thread() is self._process.thread
        if may_act and safe_points.is_safe(safe_points.calling_frame()):
            self.act()
            return True
        return False

    def act(self) -> None:
        """Carry out what is due. The caller has made sure that this is a safe point."""
        machine = self.machine
        if self.is_busy or not machine.due_since_s:
            return
        with self._pause():
            if machine.is_requested:
                self._close("interrupted")
                plan, are_busy = plans.asked_plan(self._options), self._others_are_busy()
                machine.schedule_requested(plan, others_are_busy=are_busy)
            now = self._now()
            action = machine.next_action(now)
            if action is Action.COUNT and self._count_and_restart():
                return
            if machine.window and action:
                self._close(machine.window.planned_ending(now) or "events")
                release_memory()  # If the next window reused it, the estimate would see no growth.
                self._plan_next()
            if not machine.window:
                self._open_if_due()

    def resume(self) -> None:
        """Open a window if its time has come. None is open, and this is a safe point."""
        if self.machine.next_action(self._now()) is Action.OPEN:
            self._drain()
        self._open_if_due()

    def close(self, ending: Ending = "interrupted", on_stopping: OnStopping | None = None) -> None:
        """Close any open window now. `resume` opens an interrupted one again."""
        if self.machine.window:
            self._drain()
            self.stopped_ns = time.time_ns()
            if on_stopping and self._estimate:
                on_stopping(self._estimate.events)
            self._close(ending)

    def start_over(self) -> None:
        """Follow a program's plans, in a worker that has turned out to be a program."""
        self.close()
        self.machine.schedule(plans.first_plan(self._options, self._process))
        self.machine.poll(self._now())

    def adopt(self, inner: "WindowDriver") -> None:
        """Copy the windows of the inner session that interrupted this one's window."""
        if self.machine.state is State.SUSPENDED:
            theirs, ours = inner._journal.folder, self._journal.folder
            for window in inner.machine.finished:
                with suppress(OSError):
                    shutil.copytree(theirs / window.folder, ours / window.folder)
                    self._journal.add_window(self.machine.adopt(window))

    @contextmanager
    def busy(self) -> Iterator[None]:
        """Keep the timer, signal handlers and Ctrl-C from acting in the middle of a block."""
        with ctrl_c_held():
            self.is_busy = True
            try:
                yield
            finally:
                self.machine.clear_due()
                self.is_busy = False
                if self._deferred:
                    self._deferred()

    @contextmanager
    def own_time(self) -> Iterator[None]:
        """Take the rest of a block off the running laps, once recording has stopped in it.

        The devices are idle from then on. Any earlier time may have hidden the program's work.
        """
        stopped_before_ns, overhead_before_ns = self.stopped_ns, overhead.ns
        try:
            yield
        finally:
            if self.stopped_ns != stopped_before_ns:
                spent_ns = time.time_ns() - self.stopped_ns
                overhead.ns = max(overhead.ns, overhead_before_ns + spent_ns)

    def defer(self, action: Callable[[], None]) -> None:
        """Call `action` once the `busy` block has ended."""
        self._deferred = action

    def _begin_loop(self) -> bool:
        """Tell the machine of the first sign of a loop. Return whether this was it."""
        machine = self.machine
        if machine.loop_began_s or self.is_busy or not self._records_operators():
            return False
        if threading.current_thread() is not self._process.thread:
            return False
        machine.begin_loop(self._now(), others_are_busy=self._others_are_busy())
        machine.poll(self._now())
        return True

    def _keep_time(self, step: Step) -> None:
        """Keep a step's time, unless it is the first or a window opened or closed during it."""
        window, finished = self.machine.window, self.machine.finished
        since_ns = window.opened.unix_ns if window else finished[-1].end_ns if finished else 0
        if step.number and step.start_ns >= since_ns:
            self.step_times.add(step, is_recorded=bool(window and window.has_profiler))
        self.slowest.offer("step", "step", step.start_ns, step.end_ns)

    def _plan_next(self) -> None:
        machine, started_s = self.machine, self._process.run_started_ns / 1e9
        last = machine.finished[-1]
        if not machine.loop_began_s and (plan := plans.watch_plan(last, started_s)):
            machine.schedule_next(plan, others_are_busy=self._others_are_busy())
        else:
            since_s = machine.loop_began_s or started_s
            machine.schedule(plans.next_plan(last, since_s, self._journal.run))

    def _open_if_due(self) -> None:
        if self._journal.is_broken:
            self.machine.schedule(None)
        if self.machine.next_action(self._now()) is Action.OPEN:
            folder, self._estimate = self._journal.new_window(), None
            self.machine.open(folder, self._now())
            self._sources.open(folder)
            self.machine.sources_started(self._now())
            if not self.steps.count:
                self.steps.restart_step()

    def _records_operators(self) -> bool:
        return not (self._process.is_worker or self._options.only)

    def _drain(self) -> None:
        if self._records_operators():
            drain(self._journal.note, lambda: self.is_terminating or is_ctrl_c_pending())

    def _others_are_busy(self) -> bool:
        """Return whether another thread may be in an operator that the last profiler saw begin."""
        window, finished = self.machine.window, self.machine.finished
        if window:
            return safe_points.others_are_busy(window.folder)
        return bool(finished) and safe_points.others_are_busy(
            self._journal.folder / finished[-1].folder
        )

    def _now(self) -> Now:
        estimate, steps = self._estimate, self.steps
        held_events = estimate.events if estimate else 0
        return Now(time.time_ns(), time.monotonic(), steps.count, steps.last_ns, held_events)

    @contextmanager
    def _pause(self) -> Iterator[None]:
        with self.busy(), self.own_time():
            self._drain()
            self.stopped_ns = time.time_ns()
            yield

    def _count_and_restart(self) -> bool:
        """Stop the profilers, as the estimate may be wrong. Return whether they were restarted."""
        window, estimate = self.machine.window, self._estimate
        assert window
        self.machine.begin_count()
        earlier_events = window.written_events
        self._sources.close_profilers()
        count = window.written_events - earlier_events
        rate = estimate.events_per_second(count) if estimate else 0
        self._estimate, self._events_per_second = estimate and EventEstimate(), 0
        are_busy, has_peers = self._others_are_busy(), self._process.has_peers
        if not self.machine.has_room(others_are_busy=are_busy, has_peers=has_peers):
            self._events_per_second = rate
            return False
        release_memory()
        self._sources.reopen_profilers()
        # A loop goes on as it has so far, but a count that held the set-up says nothing of it.
        restarted_ns = window.pauses[-1][1] if window.pauses else window.opened.unix_ns
        if estimate and self._estimate and 0 < self.steps.first_ended_ns < restarted_ns:
            self._estimate.learn_from(estimate, count)
        self.machine.end_count(self.stopped_ns, self._now())
        return True

    def _close(self, ending: Ending) -> None:
        if window := self.machine.window:
            self._sources.close()
            if window.has_overflowed and window.fullness(0) >= 1:
                self._journal.note("capped", _OVERFLOWED, window.folder)
            closed, self._estimate = self.machine.close(ending, self.stopped_ns, self._now()), None
            with suppress(OSError):
                append_spans(window.folder, window.steps)
            self._journal.add_window(closed)
