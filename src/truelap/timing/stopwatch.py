"""Time a block whose work runs on asynchronous devices.

In "sync" mode the stopwatch waits twice: before the block for earlier work, and after it for the
block's own. In "events" mode it never waits. It queues a timestamp on each device at both ends,
and the block's time is the longest gap between a pair.

    host     │ wait ········│ block │ wait ·······│
    device   │ earlier work │   the block's work  │
             ├─ waited_ns ──┼────── time_ns ──────┤     host_ns is the block alone.
"""

from collections import deque
from collections.abc import Iterable
from time import perf_counter_ns

from truelap import devices
from truelap.devices import Device, Timestamp, call_optional
from truelap.devices.overhead import overhead
from truelap.devices.torch import wait_for_ranks
from truelap.errors import warn_once
from truelap.timing.options import Options
from truelap.timing.tally import Reading

_measuring_memory: dict["Stopwatch", None] = {}


class Stopwatch:
    """The timer of one call. Each interval of the call is `prepare`, `resume`, then `pause`."""

    def __init__(self, options: Options, *, gpu: bool) -> None:
        self._options, self._gpu = options, gpu
        self._time_ns = self._host_ns = self._waited_ns = 0
        self._device_ns: int | None = None
        self._peak: int | None = None
        self._began = self._overhead_before = 0
        self._devices_at_start: tuple[Device, ...] = ()
        self._stamps: list[tuple[Device, Timestamp]] = []
        self._unread: deque[list[tuple[Timestamp, Timestamp]]] = deque()

    @property
    def has_timestamps(self) -> bool:
        """Whether `reading` depends on a device's timestamps."""
        return bool(self._unread) or self._device_ns is not None

    def prepare(self) -> None:
        """Separate earlier work from the block's, with a timestamp or else by waiting for it."""
        options, wanted = self._options, self._devices()
        self._devices_at_start = reachable = devices.reachable(wanted)
        if wanted and not reachable:  # A graph is being captured, so only the host is timed.
            return
        wait_began = _now_less_overhead()
        if options.barrier:
            wait_for_ranks()
        self._stamps = _take_timestamps(reachable) if options.mode == "events" else []
        if not self._stamps:
            _wait_for(reachable)
        if options.barrier or (reachable and not self._stamps):
            self._waited_ns += _now_less_overhead() - wait_began
        if options.memory:
            # There is one peak for each device, so those already counting must read it first.
            for other in tuple(_measuring_memory):
                other._read_peak(reachable)
            devices.reset_peak_memory(reachable)
            _measuring_memory[self] = None

    def resume(self, began: int | None = None) -> None:
        """Start counting from now, or from `began`, an earlier time when no device was in use."""
        self._overhead_before = overhead.ns if began is None else 0
        self._began = perf_counter_ns() if began is None else began

    def pause(self) -> None:
        """Stop once the block's own work is done, or leave timestamps that will say when."""
        host_ns = self._elapsed()
        self._host_ns += host_ns
        # Look again, since the block may have been the first to use a device.
        reachable = devices.reachable(self._devices())
        if self._options.memory:
            _measuring_memory.pop(self, None)
            self._read_peak(reachable)
        if self._stamps and reachable:
            # A device that is new has no first timestamp. The others' second ones wait for it.
            _wait_for(device for device in reachable if device not in self._devices_at_start)
            pairs = [(start, call_optional(device, "timestamp")) for device, start in self._stamps]
            self._unread.append(pairs)
            while len(self._unread) > 1 and _are_ready(self._unread[0]):
                self._read_timestamps()
        elif reachable:
            _wait_for(reachable)
            self._time_ns += self._elapsed()
        else:
            self._time_ns += host_ns
        self._stamps = []

    def is_ready(self) -> bool:
        """Return whether `reading` would return at once."""
        return all(map(_are_ready, self._unread))

    def reading(self) -> Reading:
        """Return the call's figures, after waiting for any timestamps."""
        while self._unread:
            self._read_timestamps()
        return Reading(self._time_ns, self._host_ns, self._waited_ns, self._device_ns, self._peak)

    def _devices(self) -> tuple[Device, ...]:
        return self._options.devices + devices.in_use() if self._gpu else self._options.devices

    def _elapsed(self) -> int:
        """Return the time since `resume`, less truelap's own overhead."""
        gross = perf_counter_ns() - self._began
        spent = overhead.ns - self._overhead_before
        # Overhead is counted by thread, and a clock may be stopped on another.
        return gross - spent if 0 <= spent <= gross else gross

    def _read_timestamps(self) -> None:
        ns = max(end.ns_since(start) for start, end in self._unread.popleft())
        self._time_ns += ns
        self._device_ns = (self._device_ns or 0) + ns

    def _read_peak(self, reachable: tuple[Device, ...]) -> None:
        if (peak := devices.peak_memory(reachable)) is not None:
            self._peak = max(self._peak or 0, peak)


def _now_less_overhead() -> int:
    return perf_counter_ns() - overhead.ns


def _wait_for(reachable: Iterable[Device]) -> None:
    for device in reachable:
        device.synchronize()


def _take_timestamps(reachable: tuple[Device, ...]) -> list[tuple[Device, Timestamp]]:
    """Return a timestamp for each device, or none at all if any device cannot give one."""
    stamps = [(device, call_optional(device, "timestamp")) for device in reachable]
    lacking = [device for device, stamp in stamps if stamp is None]
    for device in lacking:
        is_named = type(device).__str__ is not object.__str__
        warn_once(
            f"{device if is_named else type(device).__name__} has no timestamps, "
            'so mode="events" synchronises instead.'
        )
    return [] if lacking else stamps


def _are_ready(pairs: list[tuple[Timestamp, Timestamp]]) -> bool:
    return all(end.is_ready() and start.is_ready() for start, end in pairs)
