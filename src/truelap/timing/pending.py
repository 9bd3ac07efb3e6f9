"""Calls that have ended on the host, and whose timestamps the device has yet to reach."""

import os
from collections import deque
from threading import RLock
from typing import Protocol

_MOST = 10_000


class Pending(Protocol):
    """One such call."""

    def is_ready(self) -> bool:
        """Whether `resolve` would return at once."""

    def resolve(self) -> None:
        """Wait for the timestamps, and record the call."""


_queue: deque[Pending] = deque()
_lock = RLock()


def add(call: Pending) -> None:
    """Queue a call, and record the earlier ones that are ready. Only a full queue waits."""
    _queue.append(call)
    if _lock.acquire(blocking=False):
        try:
            while _queue and (len(_queue) > _MOST or _queue[0].is_ready()):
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
    """The calls are the parent's. Freeing their events would touch a device that is, too."""
    global _queue, _lock
    _inherited.append(_queue)
    _queue, _lock = deque(), RLock()


_inherited: list[object] = []

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
