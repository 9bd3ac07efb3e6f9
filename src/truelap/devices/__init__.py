"""Find the devices in use and wait for them, without importing a framework or starting a device.

Each module in `FRAMEWORKS` defines three names. `MODULE` is the framework's import name.
`watch(module)` returns None if it has no asynchronous device, or else two functions: a very cheap
test of whether a device has woken (been initialised), and one that lists the devices in use.
`wakes_slowly(module)` says whether that initialisation is sure to take milliseconds.
"""

from collections.abc import Callable, Iterable, Sequence
from sys import modules
from time import perf_counter
from typing import Any, Protocol

from truelap.devices import cupy, jax, torch


class Device(Protocol):
    """Anything that runs work after the call that queued it has returned.

    Pass one to a clock or a lap as `device=`. Only `synchronize` is needed. These add more:

    - `timestamp()` queues a `Timestamp` without waiting, for `mode="events"`; None if it cannot.
    - `is_capturing()` is true while work is recorded for later, and a wait would be an error.
    - `peak_memory()` and `reset_peak_memory()` give `memory=True` its bytes.

    >>> class Queue:
    ...     def synchronize(self):
    ...         queue.finish()
    >>> with truelap.lap("kernel", device=Queue()): ...
    """

    def synchronize(self) -> object:
        """Return once all the work queued so far is done."""


class Timestamp(Protocol):
    """A marker in a device's queue, such as a CUDA event, that records when it is reached."""

    def is_ready(self) -> bool:
        """Return whether the device has reached the marker. This must not wait."""

    def ns_since(self, earlier: "Timestamp", /) -> int:
        """Wait for the marker, and return the time since an earlier one on the same device."""


FRAMEWORKS = (torch, cupy, jax)

_watched: list[tuple[Callable[[], object], Callable[[], Sequence[Device]]]] = []
_modules_seen = 0
_may_wake_at_once = True

_RECHECK_SECONDS = 2e-4  # Far less than it takes to import a framework, or to start CUDA or JAX.
absent_until = 0.0
"""Up to this reading of `perf_counter`, no device can be in use, so a lap need not look for one."""


def in_use() -> tuple[Device, ...]:
    """Return the devices that the program has used so far."""
    # A framework, or a back end for one, can arrive only with a new module.
    if len(modules) != _modules_seen:
        _look_for_frameworks()
    if not _watched:
        return ()
    found: tuple[Device, ...] = ()
    for is_awake, devices in _watched:
        if is_awake():
            found += tuple(devices())
    return found


def any_in_use() -> bool:
    """Return whether a device is in use. If none can be for a moment, move `absent_until` on.

    That spares a tight loop this search, which would add a third to an empty lap.
    """
    global absent_until
    if in_use():
        return True
    if not _may_wake_at_once:
        absent_until = perf_counter() + _RECHECK_SECONDS
    return False


def reachable(devices: Iterable[Device]) -> tuple[Device, ...]:
    """Return the devices that are safe to wait for: none in a graph capture, which a wait ruins."""
    devices = tuple(devices)
    return () if any(call_optional(device, "is_capturing") for device in devices) else devices


def synchronize() -> None:
    """Wait for every device in use."""
    for device in reachable(in_use()):
        device.synchronize()


def reset_peak_memory(devices: Iterable[Device] | None = None) -> None:
    """Make `peak_memory` count from now, on these devices or on all those in use."""
    for device in in_use() if devices is None else devices:
        call_optional(device, "reset_peak_memory")


def peak_memory(devices: Iterable[Device] | None = None) -> int | None:
    """Return the most bytes allocated on any one device since the reset, or None if unknown."""
    devices = in_use() if devices is None else devices
    peaks = (call_optional(device, "peak_memory") for device in devices)
    return max((peak for peak in peaks if isinstance(peak, int)), default=None)


def call_optional(device: Device, method: str) -> Any:
    """Call an optional method of a `Device`. Return None if the device lacks it."""
    bound = getattr(device, method, None)
    return bound() if bound else None


def _look_for_frameworks() -> None:
    global _watched, _modules_seen, _may_wake_at_once
    count, watched, at_once = len(modules), [], False
    for framework in FRAMEWORKS:
        try:
            if (module := modules.get(framework.MODULE)) and (found := framework.watch(module)):
                watched.append(found)
                at_once |= not framework.wakes_slowly(module)
        except AttributeError:  # It is still being imported, so look again next time.
            count, at_once = 0, True
    _may_wake_at_once, _watched, _modules_seen = at_once, watched, count
