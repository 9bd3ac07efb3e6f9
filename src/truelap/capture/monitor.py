"""What looks after a running session: a timer, signals, and the ways in which a process ends."""

import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from typing import TYPE_CHECKING

from truelap.capture.folder import request_window
from truelap.capture.process.identity import warn
from truelap.capture.process.patches import Patches
from truelap.capture.process.signal_handlers import HiddenHandlers, die_of
from truelap.capture.process.stacks import intrudes
from truelap.capture.process.ticker import Ticker
from truelap.capture.windows.safe_points import Interrupter
from truelap.model.stored.run_folder import REQUEST_FILE
from truelap.timing import steps

if TYPE_CHECKING:
    from truelap.capture.session import Session

_TICK_S = 0.1
_TICKS_A_FLUSH = 5
_WAIT_FOR_A_STUCK_THREAD_S = 5


class Watch:
    """Starts on creation. `end` is called when the process is about to go without `atexit`."""

    def __init__(self, session: "Session", end: Callable[[], None]) -> None:
        self._session, self._end = session, end
        self._patches, self._ticks = Patches(), count(1)
        self._request = session.run / REQUEST_FILE
        self._requests_seen = self._requests()
        self._terminated_at: float | None = None
        self._is_ending = self._has_failed = False
        for name in ("_exit", "execv", "execve"):
            self._patches.before(os, name, end)
        self._patches.on_undo(steps.listen(self._at_step_or_lap))
        self._handlers = HiddenHandlers(self._patches)
        self._handlers.add("SIGUSR2", self._requested)
        self._interrupter = Interrupter(
            self._handlers, self._patches, lambda: self._safely(session.windows.act)
        )
        if not session.is_worker:
            self.outlive_sigterm()
        self._ticker = Ticker(_TICK_S, lambda: self._safely(self._tick))

    def outlive_sigterm(self) -> None:
        """A worker has nothing to save, and whoever ends one expects it to die at once."""
        self._handlers.add("SIGTERM", self._terminated, watched=True)

    def stop_timer(self) -> None:
        """Flush and interrupt no more."""
        self._ticker.stop()

    def undo(self) -> None:
        """Put the signals and functions back."""
        self._patches.undo()

    @intrudes
    def _at_step_or_lap(self, is_step: bool) -> None:
        windows = self._session.windows
        self._safely(windows.end_step if is_step else windows.begin_lap)

    def _tick(self) -> None:
        session = self._session
        if next(self._ticks) % _TICKS_A_FLUSH == 0:
            session.flush()
            session.journal.keep_small()
            if (requests := self._requests()) > self._requests_seen:
                self._requests_seen = requests
                session.windows.ask()
        if session.windows.tick():
            self._interrupter.interrupt()
        if self._handlers.has_arrived(signal.SIGTERM):
            self._die_if_stuck()

    def _requests(self) -> int:
        with suppress(OSError):
            return self._request.stat().st_size
        return 0

    @intrudes
    def _requested(self, number: int, _: object) -> None:
        request_window(self._session.run)

    @intrudes
    def _terminated(self, number: int, _: object) -> None:
        if self._session.windows.is_acting:
            self._session.windows.afterwards = lambda: self._terminated(number, None)
        elif not self._is_ending:
            self._is_ending = True
            try:
                self._end()
            finally:
                die_of(number)

    def _die_if_stuck(self) -> None:
        """Python's handler cannot run while the main thread is in native code, perhaps for good."""
        windows, now = self._session.windows, time.monotonic()
        self._terminated_at = self._terminated_at or now
        patience = _WAIT_FOR_A_STUCK_THREAD_S if windows.open and windows.open.gauge else _TICK_S
        if now - self._terminated_at > patience and not (self._is_ending or windows.is_acting):
            self._session.flush()
            die_of(signal.SIGTERM)

    def _safely(self, action: Callable[[], None]) -> None:
        try:
            action()
        except Exception as error:
            if not self._has_failed:
                self._has_failed = True
                message = f"A window or a flush failed, after {type(error).__name__}: {error}"
                warn(message)
                self._session.note("source-failed", message)
