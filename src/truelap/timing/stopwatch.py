"""The arithmetic of timing a block on asynchronous devices."""

from collections import deque
from collections.abc import Iterable
from time import perf_counter_ns
from typing import Any

from truelap import devices
from truelap.devices import Device, ranks
from truelap.devices.notices import say_once
from truelap.devices.overhead import overhead
from truelap.timing.options import Options
from truelap.timing.tally import Reading

Stamps = list[tuple[Device, Any]]

_measuring_memory: dict["Stopwatch", None] = {}


class Stopwatch:
    """One call, which may run in several stretches: each is `prepare`, `resume`, `pause`."""

    def __init__(self, options: Options, *, gpu: bool) -> None:
        self._options, self._gpu = options, gpu
        self._time_ns = self._host_ns = self._waited_ns = 0
        self._device_ns: int | None = None
        self._peak: int | None = None
        self._began = self._overhead_before = 0
        self._at_start: tuple[Device, ...] = ()
        self._stamps: Stamps = []
        self._unread: deque[list[tuple[Any, Any]]] = deque()

    @property
    def has_timestamps(self) -> bool:
        """Whether `reading` depends on a device's timestamps."""
        return bool(self._unread) or self._device_ns is not None

    def prepare(self) -> None:
        """Put earlier work out of the way: behind a timestamp, or else by waiting for it."""
        options, found = self._options, self._devices()
        self._at_start = reachable = devices.reachable(found)
        if found and not reachable:
            return
        asked = _own_time()
        if options.barrier:
            ranks.barrier()
        self._stamps = _timestamps(reachable) if options.mode == "events" else []
        if not self._stamps:
            _wait_for(reachable)
        if options.barrier or (reachable and not self._stamps):
            self._waited_ns += _own_time() - asked
        if options.memory:
            # There is one peak for each device, so those already counting must read it first.
            for other in tuple(_measuring_memory):
                other._read_peak(reachable)
            devices.reset_peak_memory(reachable)
            _measuring_memory[self] = None

    def resume(self, began: int | None = None) -> None:
        """Start from now, or from a time at which no device was in use."""
        self._overhead_before = overhead.ns if began is None else 0
        self._began = perf_counter_ns() if began is None else began

    def pause(self) -> None:
        """Stop once the block's own work is done, or leave timestamps that will say when."""
        host_ns = self._elapsed()
        self._host_ns += host_ns
        # Found again, since the block may have been the first to use a device.
        found = devices.reachable(self._devices())
        if self._options.memory:
            _measuring_memory.pop(self, None)
            self._read_peak(found)
        if self._stamps and found:
            # A device that is new has no first timestamp. The others' second ones wait for it.
            _wait_for(device for device in found if device not in self._at_start)
            self._unread.append([(start, _timestamp(device)) for device, start in self._stamps])
            while len(self._unread) > 1 and _are_ready(self._unread[0]):
                self._read_timestamps()
        elif found:
            _wait_for(found)
            self._time_ns += self._elapsed()
        else:
            self._time_ns += host_ns
        self._stamps = []

    def is_ready(self) -> bool:
        """Whether `reading` would return at once."""
        return all(map(_are_ready, self._unread))

    def reading(self) -> Reading:
        """The figures, after waiting for any timestamps."""
        while self._unread:
            self._read_timestamps()
        return Reading(self._time_ns, self._host_ns, self._waited_ns, self._device_ns, self._peak)

    def _devices(self) -> tuple[Device, ...]:
        return self._options.devices + devices.in_use() if self._gpu else self._options.devices

    def _elapsed(self) -> int:
        """Overhead is counted by thread, and a clock may be stopped on another."""
        gross = perf_counter_ns() - self._began
        spent = overhead.ns - self._overhead_before
        return gross - spent if 0 <= spent <= gross else gross

    def _read_timestamps(self) -> None:
        ns = max(end.ns_since(start) for start, end in self._unread.popleft())
        self._time_ns += ns
        self._device_ns = (self._device_ns or 0) + ns

    def _read_peak(self, found: tuple[Device, ...]) -> None:
        if (peak := devices.peak_memory(found)) is not None:
            self._peak = max(self._peak or 0, peak)


def _own_time() -> int:
    return perf_counter_ns() - overhead.ns


def _wait_for(found: Iterable[Device]) -> None:
    for device in found:
        device.synchronize()


def _timestamp(device: Device) -> Any:
    return devices.ask(device, "timestamp")


def _timestamps(found: tuple[Device, ...]) -> Stamps:
    """One on each device, or none at all if any device has none."""
    stamps = [(device, _timestamp(device)) for device in found]
    lacking = [device for device, stamp in stamps if stamp is None]
    for device in lacking:
        is_named = type(device).__str__ is not object.__str__
        say_once(
            f"{device if is_named else type(device).__name__} has no timestamps, "
            'so mode="events" synchronises instead.'
        )
    return [] if lacking else stamps


def _are_ready(pairs: list[tuple[Any, Any]]) -> bool:
    return all(end.is_ready() and start.is_ready() for start, end in pairs)
