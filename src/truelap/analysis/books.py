"""True time: move each wait from the call that sat through it to the call that caused it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from truelap.analysis.blocking import find_waits
from truelap.analysis.places import Places
from truelap.analysis.slices import SPARE, UNLAUNCHED, Slices, slice_host_time
from truelap.analysis.timeline import Timeline
from truelap.model.intervals import NONE, Ints, covered_before, sum_by
from truelap.model.recording import Recording


@dataclass(frozen=True, eq=False)
class Ledger:
    """Figures for each owner of host time: a span by its row, or one of the spare places."""

    self_ns: Ints
    device_ns: Ints
    waited_ns: Ints
    charged_ns: Ints

    def table(self, owners: Ints) -> pl.DataFrame:
        """The figures of some owners, with their true time."""
        self_ns, waited_ns = self.self_ns[owners], self.waited_ns[owners]
        return pl.DataFrame(
            {
                "self_ns": self_ns,
                "device_ns": self.device_ns[owners],
                "waited_ns": waited_ns,
                "true_ns": self_ns - waited_ns + self.charged_ns[owners],
            }
        )


class Books:
    """A recording's host time, device work and waits, each with its owner.

    Every view of true time is a way of naming those owners, so every view balances.
    """

    def __init__(self, recording: Recording) -> None:
        self.timeline = timeline = Timeline(recording)
        self.places = Places(timeline)
        self.slices = slice_host_time(timeline)
        launched = timeline.launch != NONE
        self.launcher = np.full(len(timeline.work), UNLAUNCHED, np.int32)
        """For each piece of the timeline's work, the call to which it belongs."""
        self.launcher[launched] = timeline.call_around(timeline.launch[launched])
        self.blocking, self.charges = find_waits(timeline, self.launcher)

    @cached_property
    def ledger(self) -> Ledger:
        """The figures of each operator call and bracketed row."""
        return self.post(self.slices, self.launcher)

    @cached_property
    def waited_for(self) -> Ints:
        """For each piece of the timeline's work, how long the host waited for it."""
        charges = self.charges
        return sum_by(charges.work, charges.end - charges.start, len(self.timeline.work))

    def post(self, slices: Slices, work_owner: Ints) -> Ledger:
        """Add up the figures under some ownership of the host's time and the device's work."""
        timeline, size = self.timeline, len(self.timeline) + SPARE
        waited = covered_before(self.charges.start, self.charges.end, slices.edges)
        self_ns = sum_by(slices.owner, np.diff(slices.edges), size)
        self_ns[NONE] = 0
        work_ns = timeline.end[timeline.work] - timeline.start[timeline.work]
        return Ledger(
            self_ns=self_ns,
            device_ns=sum_by(work_owner, work_ns, size),
            waited_ns=sum_by(slices.owner, np.diff(waited), size),
            charged_ns=sum_by(work_owner, self.waited_for, size),
        )
