"""A machine on a fake clock, which makes timing tests exact and instant."""

import math
import random
from functools import partial
from itertools import count

import truelap
from truelap import devices
from truelap.api import compare
from truelap.bench.stopwatch import Timebase

MS = 1_000_000


class Machine:
    """Its speed can wander (`drift`), jitter (`noise`) and stall (`outliers`).

    When it is `busy`, another process takes the processor for 8 ms after every 2 ms.
    """

    def __init__(self, monkeypatch, *, noise=0.0, drift=0.0, outliers=0.0, busy=False, seed=0):
        self.noise, self.drift, self.outliers = noise, drift, outliers
        self.rng = random.Random(seed)
        self.ns = self.queued_until = 0
        self.calls, self.busy, self.worked = [], busy, 0
        timebase = partial(Timebase, now=self.now, rng=self.rng, preemptions=self.preemptions)
        monkeypatch.setattr(compare, "Timebase", timebase)
        monkeypatch.setattr(devices, "synchronize", self.drain)
        monkeypatch.setattr(devices, "in_use", tuple)

    def now(self):
        self.ns += 30
        return self.ns

    def drain(self):
        self.ns = max(self.ns, self.queued_until)

    def spend(self, ns):
        speed = 1 + self.drift * math.sin(self.ns / (40 * MS))
        stall = 20 if self.outliers and self.rng.random() < self.outliers else 1
        ns, before = (
            round(ns * speed * stall * self.rng.lognormvariate(0, self.noise)),
            self.preemptions(),
        )
        self.worked += ns
        self.ns += ns + 8 * MS * (self.preemptions() - before)

    def preemptions(self):
        return self.busy * self.worked // (2 * MS)

    def function(self, ms, *, output=None, first_ms=None, slow_calls=0, name=None):
        """It takes up to four times as long during its `slow_calls`."""
        calls = count()

        def call():
            number = next(calls)
            self.calls.append(name)
            slowness = 1 + 3 * max(1 - number / slow_calls, 0) if slow_calls else 1
            self.spend(MS * (first_ms if first_ms and not number else ms * slowness))
            return output

        return call

    def launcher(self, ms):
        """It returns at once, and leaves the work to a device."""

        def call():
            self.queued_until = max(self.queued_until, self.ns) + ms * MS

        return call


def rows(result):
    return {row["name"]: row for row in result.to_dict()["variants"]}


def compared(variants, **options):
    return rows(truelap.compare(variants, quiet=True, **options))
