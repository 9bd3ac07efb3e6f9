"""A timer thread that the program cannot see."""

import _thread
import threading
from collections.abc import Callable
from contextlib import suppress

_STOP_TIMEOUT_S = 2

on_waking: list[Callable[[], object]] = []
"""Called by any ticker as it wakes. After a call that held the GIL, just one thread gets it."""


class Ticker:
    """Calls a function again and again, from its creation until `stop`.

    The function may return the seconds to wait before the next call, in place of the usual period.
    `threading` is not told of the thread, since some programs wait for all that it lists.
    """

    def __init__(self, period_s: float, tick: Callable[[], float | None]) -> None:
        self._stopping, self._running = threading.Lock(), threading.Lock()
        self._stopping.acquire()
        self._running.acquire()
        (started := threading.Lock()).acquire()
        self._ident = _thread.start_new_thread(self._run, (period_s, tick, started))
        # A thread that is still starting can take a signal, which then wakes no sleeping program.
        started.acquire(timeout=_STOP_TIMEOUT_S)

    def stop(self) -> None:
        """Stop, and wait a while for a call under way, which may be stuck behind the caller."""
        with suppress(RuntimeError):
            self._stopping.release()
        if _thread.get_ident() != self._ident and self._running.acquire(timeout=_STOP_TIMEOUT_S):
            self._running.release()

    def _run(
        self, period_s: float, tick: Callable[[], float | None], started: _thread.LockType
    ) -> None:
        started.release()
        wait_s = period_s
        try:
            while not self._stopping.acquire(timeout=wait_s):
                for callback in tuple(on_waking):
                    callback()
                wait_s = tick() or period_s
        finally:
            self._running.release()
