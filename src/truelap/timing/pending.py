"""The queue of calls that have ended on the host, but whose device timestamps are not yet in."""

import os
from collections import deque
from threading import RLock
from typing import Protocol

_MAX_PENDING = 10_000


class Pending(Protocol):
    """A call that waits for its timestamps."""

    def is_ready(self) -> bool:
        """Return whether `resolve` would return at once."""

    def resolve(self) -> None:
        """Wait for the timestamps, and record the call."""


_queue: deque[Pending] = deque()
_lock = RLock()
_inherited: list[object] = []


def add(call: Pending) -> None:
    """Queue a call, and record the earlier ones that are ready. Only a full queue waits."""
    _queue.append(call)
    if _lock.acquire(blocking=False):
        try:
            while _queue and (len(_queue) > _MAX_PENDING or _queue[0].is_ready()):
                _queue.popleft().resolve()
        finally:
            _lock.release()


def settle(last: Pending | None = None) -> None:
    """Wait for the calls that have ended so far, or for those up to `last`, and record them."""
    with _lock:
        calls = list(_queue)
        if last is not None:
            calls = calls[: calls.index(last) + 1] if last in calls else []
        for _ in calls:
            if _queue:
                _queue.popleft().resolve()


def _after_fork() -> None:
    """Set the parent's calls aside, still alive: freeing their events would touch its device."""
    global _queue, _lock
    _inherited.append(_queue)
    _queue, _lock = deque(), RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
