"""Waits for the devices at the edges of a window, so that it holds its own work and no other.

A synchronize has no timeout, and behind a hung collective it never returns. So it is called on a
thread of its own, which can be left behind. JAX's arrays are polled instead, and each one that
becomes ready is a sign of progress. A device that was given up on is stuck until a later drain
finds it idle. The drains that follow at once give it only a glance.
"""

import os
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from time import monotonic, sleep

from truelap import devices
from truelap.devices import Device, jax, torch

_URGENT_S = 5.0
"""The longest that an urgent drain takes, over all devices, however well they progress."""
_PATIENCE_WITH_PEERS_S = 4.0
_PATIENCE_ALONE_S = 30.0
"""With no other rank to wait for, a silent device is far more likely busy than hung. JAX gets
this even in a job, because a whole step is one computation, which shows no progress."""
_PATIENCE_WHEN_STUCK_S = 0.1
_RETRY_AFTER_S = 30.0
_POLL_S = 0.001

waiters: deque[tuple[threading.Thread, int]] = deque(maxlen=64)
"""The latest threads that synchronized, each with the id of the thread that it did so for."""

_stuck: dict[Device, float] = {}
"""When the last full wait for each stuck device ended."""
_waiting: dict[Device, threading.Thread] = {}
_postponed: list[Callable[[], object]] = []


def drain(
    note: Callable[[str, str], None],
    is_urgent: Callable[[], bool] = lambda: True,
    *,
    skip: Device | None = None,
) -> None:
    """Wait for every device in use, or give up with a note. This never raises.

    `note` takes a kind and a message. `is_urgent` says whether the process may have been told to
    end. It is asked all through the wait, and a caller that cannot tell leaves it out.
    """
    began = monotonic()
    with suppress(Exception):
        for device in devices.reachable(devices.in_use()):
            if device is not skip:
                _drain_one(device, _Deadline(device, began, is_urgent), note)
        while _postponed and not _stuck:
            _postponed.pop()()


def is_stuck() -> bool:
    """Return whether the last drain gave up, so that any other wait for a device might not end."""
    return bool(_stuck)


def postpone(action: Callable[[], object]) -> None:
    """Have `action` called by the first drain that finds every device idle."""
    _postponed.append(action)


def has_postponed() -> bool:
    """Return whether an action given to `postpone` is still to be called."""
    return bool(_postponed)


class _Deadline:
    """Decides how long to go on waiting for one device."""

    def __init__(self, device: Device, began: float, is_urgent: Callable[[], bool]) -> None:
        self.began, self._is_urgent = began, is_urgent
        self.is_glance = device in _stuck and began - _stuck[device] < _RETRY_AFTER_S
        if self.is_glance:
            self._patience_s = _PATIENCE_WHEN_STUCK_S
        elif torch.get_world_size() > 1 and not isinstance(device, jax.Jax):
            self._patience_s = _PATIENCE_WITH_PEERS_S
        else:
            self._patience_s = _PATIENCE_ALONE_S

    def wait_until(self, is_done: Callable[[], bool]) -> None:
        """Poll one piece of work, with fresh patience. Raise `TimeoutError` to give up."""
        since = monotonic()
        while not is_done():
            now = monotonic()
            is_overdue = now - self.began > _URGENT_S and self._is_urgent()
            if is_overdue or now - since > self._patience_s:
                raise TimeoutError
            sleep(min((now - since) / 10, _POLL_S))


def _drain_one(device: Device, deadline: _Deadline, note: Callable[[str, str], None]) -> None:
    try:
        if isinstance(device, jax.Jax):
            device.synchronize(deadline.wait_until)
        else:
            _synchronize_on_a_thread(device, deadline)
    except TimeoutError:
        if not deadline.is_glance:
            _stuck[device] = monotonic()
            note(
                "device-stuck",
                f"{device} was still busy after {monotonic() - deadline.began:.0f} s, so truelap "
                "stopped waiting for it. Its unfinished work is missing from the report. "
                "A collective may be waiting for a rank that never joined it.",
            )
    else:
        _stuck.pop(device, None)


def _synchronize_on_a_thread(device: Device, deadline: _Deadline) -> None:
    if earlier := _waiting.get(device):
        deadline.wait_until(lambda: not earlier.is_alive())
    thread = threading.Thread(target=_synchronize, args=[device], name="truelap", daemon=True)
    thread.start()
    _waiting[device] = thread
    waiters.append((thread, threading.get_native_id()))
    deadline.wait_until(lambda: not thread.is_alive())


def _synchronize(device: Device) -> None:
    with suppress(Exception):  # A device's failure is for the program to find.
        device.synchronize()


def _after_fork() -> None:
    """Forget the parent's devices. Its postponed actions are kept alive, and never called."""
    _inherited.extend(_postponed)
    for collection in (waiters, _stuck, _waiting, _postponed):
        collection.clear()


_inherited: list[object] = []

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
