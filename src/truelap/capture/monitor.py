"""The timer, the signal handlers and the exit hooks of a running session."""

import os
import signal
import time
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from truelap.capture.folder import count_requests, request_window
from truelap.capture.journal import Journal
from truelap.capture.process.identity import warn
from truelap.capture.process.patches import Patches
from truelap.capture.process.signal_handlers import HiddenHandlers, die_of
from truelap.capture.process.stacks import never_compiled
from truelap.capture.process.ticker import Ticker
from truelap.capture.windows.driver import WindowDriver
from truelap.capture.windows.safe_points import Interrupter
from truelap.timing.watchers import listeners

T = TypeVar("T")

_TICK_S, _FLUSH_S = 0.1, 0.45
_REST_S = 0.9
"""The tick between windows. Each one takes the GIL, and a kill may lose no more than a second."""
_WAIT_FOR_A_STUCK_THREAD_S = 5


class Monitor:
    """Runs from its creation. It calls `finish` if the process is ending without `atexit`."""

    def __init__(
        self,
        windows: WindowDriver,
        journal: Journal,
        flush: Callable[[], None],
        finish: Callable[[], None],
    ) -> None:
        self._windows, self._journal, self._flush, self._finish = windows, journal, flush, finish
        self._patches, self._flush_at = Patches(), time.monotonic() + _FLUSH_S
        self._requests_seen = count_requests(journal.run)
        self._terminated_at: float | None = None
        self._is_ending = self._has_failed = False
        for name in ("_exit", "execv", "execve"):
            self._patches.before(os, name, finish)
        self._patches.append(listeners, self._on_step_or_lap)
        self._handlers = HiddenHandlers(self._patches)
        self._handlers.add("SIGUSR2", self._on_sigusr2)
        act = partial(self._safely, windows.act)
        self._interrupter = Interrupter(self._handlers, self._patches, act)
        self._ticker = Ticker(_TICK_S, partial(self._safely, self._tick))

    def handle_sigterm(self) -> None:
        """Finish the recording before SIGTERM ends the process."""
        self._handlers.add("SIGTERM", self._on_sigterm, detect_arrival=True)

    def stop_timer(self) -> None:
        """Stop flushing, and stop interrupting the program."""
        self._ticker.stop()

    def undo(self) -> None:
        """Put the signal handlers and the patched functions back."""
        self._patches.undo()

    def _tick(self) -> float:
        """Flush and poll, and return the seconds until the next tick."""
        if (now := time.monotonic()) >= self._flush_at:
            self._flush_at = now + _FLUSH_S
            self._flush()
            self._journal.compact()
            if (requests := count_requests(self._journal.run)) > self._requests_seen:
                self._requests_seen = requests
                self._windows.request()
        if self._windows.tick():
            self._interrupter.interrupt()
        if self._handlers.has_arrived(signal.SIGTERM):
            self._die_if_stuck()
            return _TICK_S
        return min(max(self._windows.machine.quiet_until_s() - time.time(), _TICK_S), _REST_S)

    @never_compiled
    def _on_step_or_lap(self, is_step: bool, items: int | None) -> None:
        if is_step:
            self._windows.steps.items.given = items
            self._safely(self._windows.end_step)
        elif self._windows.machine.due_since_s:
            self._safely(self._windows.begin_lap)

    @never_compiled
    def _on_sigusr2(self, number: int, _: object) -> None:
        request_window(self._journal.run)

    @never_compiled
    def _on_sigterm(self, number: int, _: object) -> None:
        self._windows.is_terminating = True
        if self._windows.is_busy:
            self._windows.defer(partial(self._on_sigterm, number, None))
        elif not self._is_ending:
            self._is_ending = True
            try:
                self._finish()
            finally:
                die_of(number)

    def _die_if_stuck(self) -> None:
        """Obey SIGTERM from the timer: Python runs no handler while in a long native call."""
        window, now = self._windows.machine.window, time.monotonic()
        self._terminated_at = self._terminated_at or now
        wait_s = _WAIT_FOR_A_STUCK_THREAD_S if window and window.has_profiler else _TICK_S
        if now - self._terminated_at > wait_s and not (self._is_ending or self._windows.is_busy):
            self._flush()
            die_of(signal.SIGTERM)

    def _safely(self, action: Callable[[], T]) -> T | None:
        try:
            return action()
        except Exception as error:
            if not self._has_failed:
                self._has_failed = True
                message = f"A window or a flush failed, after {type(error).__name__}: {error}"
                warn(message)
                self._journal.note("source-failed", message)
            return None
