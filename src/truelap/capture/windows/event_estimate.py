"""How many events a running profiler holds. None will say, so this goes by memory."""

import os
import sys
import time
from contextlib import suppress

_BYTES_AN_EVENT = 200
_FASTEST_BYTES_A_SECOND = 300e6
"""Memory that grows faster than this is tensors or files, not events."""


class Gauge:
    """It may read too high, since the program's memory grows too. Stopping gives the truth."""

    def __init__(self) -> None:
        self._first = self._last = _resident_bytes()
        self._read_at = time.monotonic()
        self._steady = 0

    @property
    def events(self) -> int:
        """The estimate, as of the last `read`."""
        return min(self._steady, self._last - self._first) // _BYTES_AN_EVENT

    def read(self, *, is_importing: bool) -> None:
        """Call this several times a second."""
        now, resident = time.monotonic(), _resident_bytes()
        change = resident - self._last
        if not is_importing and abs(change) < _FASTEST_BYTES_A_SECOND * (now - self._read_at):
            self._steady += change
        self._last, self._read_at = resident, now


def release_memory() -> None:
    """Hand a closed window's memory back. If the next one reused it, the gauge would not move."""
    with suppress(Exception):
        import ctypes

        ctypes.CDLL(None).malloc_trim(0)


def _resident_bytes() -> int:
    with suppress(OSError), open("/proc/self/statm", "rb", buffering=0) as file:
        return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    if sys.platform == "win32":
        return 0
    import resource

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else 1024 * peak
