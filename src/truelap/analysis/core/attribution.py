"""True time: move each wait from the call that sat through it to the call that caused it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from truelap.analysis.core.blocking import find_waits
from truelap.analysis.core.host_slices import SPARE, UNLAUNCHED, Slices, slice_host_time
from truelap.analysis.core.locations import Places
from truelap.analysis.core.timeline import Timeline
from truelap.base.intervals import NONE, Ints, batches, covered_before, sum_by
from truelap.model.recording import Recording

Postings = tuple[Ints, Ints]
"""Owners and amounts. Few spans have any, so they are not kept by span."""


@dataclass(frozen=True, eq=False)
class Ledger:
    """Figures for each owner of host time: a span by its row, or one of the spare places."""

    self_ns: Ints
    device: Postings
    waited: Postings
    charged: Postings

    @property
    def device_ns(self) -> Ints:
        """The work that each launched."""
        return sum_by(*self.device, len(self.self_ns))

    @property
    def waited_ns(self) -> Ints:
        """How long each waited for others' work."""
        return sum_by(*self.waited, len(self.self_ns))

    @property
    def charged_ns(self) -> Ints:
        """How long others waited for each one's work."""
        return sum_by(*self.charged, len(self.self_ns))

    def table(self, owners: Ints) -> pl.DataFrame:
        """The figures of some owners, with their true time."""
        self_ns, waited_ns = self.self_ns[owners], self.waited_ns[owners]
        true_ns = self.charged_ns[owners]
        true_ns += self_ns
        true_ns -= waited_ns
        return pl.DataFrame(
            {
                "self_ns": self_ns,
                "device_ns": self.device_ns[owners],
                "waited_ns": waited_ns,
                "true_ns": true_ns,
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
        self_ns = np.zeros(size, np.int64)
        waiters, waited = [], []
        for batch in batches(len(slices.owner)):
            owner, edges = slices.owner[batch], slices.edges[batch.start : batch.stop + 1]
            np.add.at(self_ns, owner, np.diff(edges))
            waits = np.diff(covered_before(self.charges.start, self.charges.end, edges))
            waiters.append(owner[waits > 0])
            waited.append(waits[waits > 0])
        self_ns[NONE] = 0
        return Ledger(
            self_ns=self_ns,
            device=(work_owner, timeline.lengths(timeline.work)),
            waited=(np.concatenate(waiters), np.concatenate(waited)),
            charged=(work_owner, self.waited_for),
        )
