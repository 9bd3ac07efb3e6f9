from types import SimpleNamespace

import pytest

import truelap
from truelap import clock, devices, errors
from truelap.devices.overhead import overhead
from truelap.timing import laps, stopwatch


class Simulated:
    """A host clock that moves only when told to, and a device whose queue runs beside it."""

    def __init__(self):
        self.now = self.free_at = self.syncs = self.held = self.peak = 0
        self.awake = self.capturing = False
        self.is_imported = True

    def host(self, ms):
        self.now += ms * 10**6

    def queue(self, ms):
        self.awake = True
        self.free_at = max(self.free_at, self.now) + ms * 10**6

    def hold(self, size):
        self.held += size
        self.peak = max(self.peak, self.held)

    def synchronize(self):
        self.syncs += 1
        self.now = max(self.now, self.free_at)

    def is_capturing(self):
        return self.capturing

    def timestamp(self):
        at = max(self.now, self.free_at)

        def ns_since(earlier):
            self.now = max(self.now, at)
            return at - earlier.at

        return SimpleNamespace(at=at, is_ready=lambda: self.now >= at, ns_since=ns_since)

    def reset_peak_memory(self):
        self.peak = self.held

    def peak_memory(self):
        return self.peak


@pytest.fixture
def sim(monkeypatch):
    sim = Simulated()

    def in_use():
        devices._may_wake_at_once = sim.is_imported
        return (sim,) if sim.awake else ()

    monkeypatch.setattr(stopwatch, "perf_counter_ns", lambda: sim.now)
    for module in (clock, laps, devices):
        monkeypatch.setattr(module, "perf_counter", lambda: sim.now / 1e9)
    monkeypatch.setattr(devices, "in_use", in_use)
    monkeypatch.setattr(devices, "_may_wake_at_once", True)
    monkeypatch.setattr(devices, "absent_until", -1.0)
    monkeypatch.setattr(overhead, "ns", 0)
    monkeypatch.setattr(errors, "_warned", set())
    truelap.laps(reset=True)
    yield sim
    truelap.laps(reset=True)
