"""Wait for a device. Nothing here imports a framework, or initialises a device.

A framework's file has `MODULE`, and `watch(module)`, which gives None if the framework has no
asynchronous device, or else two functions: a very cheap "has it woken?", and its devices in use.
Its `wakes_slowly(module)` says whether waking is sure to take milliseconds.
"""

from collections.abc import Callable, Iterable, Sequence
from sys import modules

from truelap.devices import cupy, jax, torch
from truelap.devices.protocol import Device, Timestamp

__all__ = ["Device", "Timestamp", "in_use", "peak_memory", "reset_peak_memory", "synchronize"]

FRAMEWORKS = (torch, cupy, jax)

_watched: list[tuple[Callable[[], object], Callable[[], Sequence[Device]]]] = []
_modules_seen = 0
_may_wake_at_once = True


def in_use() -> tuple[Device, ...]:
    """The devices that the program has used so far."""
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


def may_wake_at_once() -> bool:
    """Whether the last `in_use` saw a framework whose device could be in use a moment later."""
    return _may_wake_at_once


def reachable(devices: Iterable[Device]) -> tuple[Device, ...]:
    """The same devices, or none during a graph capture, which one wait can ruin."""
    devices = tuple(devices)
    return () if any(ask(device, "is_capturing") for device in devices) else devices


def synchronize() -> None:
    """Wait for every device in use."""
    for device in reachable(in_use()):
        device.synchronize()


def reset_peak_memory(devices: Iterable[Device] | None = None) -> None:
    """Have `peak_memory` count from now."""
    for device in in_use() if devices is None else devices:
        ask(device, "reset_peak_memory")


def peak_memory(devices: Iterable[Device] | None = None) -> int | None:
    """The most bytes allocated on any one device since the reset, where a device can tell."""
    peaks = (ask(device, "peak_memory") for device in (in_use() if devices is None else devices))
    return max((peak for peak in peaks if isinstance(peak, int)), default=None)


def ask(device: Device, method: str) -> object:
    """Call an optional part of the protocol. None where the device lacks it."""
    found = getattr(device, method, None)
    return found() if found else None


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
