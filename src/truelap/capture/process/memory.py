"""Reads the process's memory, the only sign of how many events a running profiler holds."""

import os
import sys
import time
from contextlib import suppress

_BYTES_PER_EVENT = 200
_MAX_BYTES_PER_SECOND = 300e6
"""Memory that grows faster than this is tensors or files, not events."""
_UPDATES_AHEAD = 2
"""The estimate looks this far ahead, since a flood of events goes on until it is acted on."""


class EventEstimate:
    """Estimates a running profiler's events from the growth of resident memory.

    It can overestimate, as the program's memory grows too. Stopping the profiler gives the count.
    """

    def __init__(self) -> None:
        self.events = self._steady_growth = 0
        self._first = self._last = resident_bytes()
        self._updated_at = time.monotonic()

    def update(self, *, is_importing: bool) -> None:
        """Read the memory again, and set `events`. Call this several times a second."""
        now, resident = time.monotonic(), resident_bytes()
        change = resident - self._last
        if is_importing or abs(change) >= _MAX_BYTES_PER_SECOND * (now - self._updated_at):
            change = 0
        self._steady_growth += change
        self._last, self._updated_at = resident, now
        growth = min(self._steady_growth, resident - self._first)
        self.events = (growth + _UPDATES_AHEAD * max(change, 0)) // _BYTES_PER_EVENT


def release_memory() -> None:
    """Hand freed memory back. If the next window reused it, the estimate would see no growth."""
    with suppress(Exception):
        import ctypes

        ctypes.CDLL(None).malloc_trim(0)


def resident_bytes() -> int:
    """Return the resident memory, or its peak on a system that has no `/proc`."""
    with suppress(OSError), open("/proc/self/statm", "rb", buffering=0) as file:
        return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    return peak_bytes() or 0


def peak_bytes() -> int | None:
    """Return the peak of resident memory, or None on Windows."""
    if sys.platform == "win32":
        return None
    import resource

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else 1024 * peak
