"""Finds the calls that blocked the host, and the device work that each one waited for.

    host       launch A │ launch B │ synchronize ─────────────────┐
    stream              └─ A ───────────────────┴─ B ─────────────┘
    charged                        │ to A       │ to B            │

A synchronize always blocks, and so does a copy whose transfer starts before it returns. A slow
launch, allocation or free blocks if the end of earlier work released it. Each instant of a blocking
call is then charged to one piece of work. docs/true-time.md has the full rule.
"""

from dataclasses import dataclass

import numpy as np

from truelap.analysis.core.timeline import Timeline
from truelap.base.intervals import NONE, Ints, Mask, among, covered_within, sum_by, trim_overlaps
from truelap.model.kinds import TIMED_WORK, Kind

SKEW_NS = 5_000
"""How long after a call's return work may seem to end, the two clocks being different."""

_SLOW_CALL_NS = 50_000
_FULL_QUEUE = 256


@dataclass(frozen=True, eq=False)
class Blocking:
    """The blocking calls in order: each one's row, its length, and how much of it work explains."""

    span: Ints
    blocked: Ints
    explained: Ints


@dataclass(frozen=True, eq=False)
class Charges:
    """Sorted, disjoint stretches in which one blocking call waited for one piece of work."""

    call: Ints
    """A place in `Blocking`."""
    work: Ints
    """A place in `Timeline.work`."""
    start: Ints
    end: Ints


def find_waits(timeline: Timeline, launcher: Ints) -> tuple[Blocking, Charges]:
    """Return the blocking calls and their charges. `launcher` owns each piece of work."""
    queue = _Queue(timeline, launcher)
    certain = np.union1d(timeline.rows(Kind.SYNC), queue.blocking_copies())
    suspects = _slow_calls(timeline, certain)
    held_up = queue.shows_held_up(suspects)
    return queue.charge(np.union1d(certain, suspects[held_up]))


def _slow_calls(timeline: Timeline, certain: Ints) -> Ints:
    """Return the calls that were slow enough to have blocked, outside those that surely did."""
    rows = timeline.rows(Kind.LAUNCH, Kind.COPY, Kind.ALLOC, Kind.FREE)
    rows = rows[timeline.lengths(rows) >= _SLOW_CALL_NS]
    end = timeline.end[certain]
    start = trim_overlaps(timeline.start[certain], end)
    start, end = start[end > start], end[end > start]
    clear: Ints = rows[covered_within(start, end, timeline.start[rows], timeline.end[rows]) == 0]
    return clear


class _Queue:
    """The device work, on the axis that it shares with the host threads of its process."""

    def __init__(self, timeline: Timeline, launcher: Ints) -> None:
        self._timeline, self._launcher = timeline, launcher
        self._start, self._end = timeline.times_in_part(timeline.work)
        launch = timeline.launch
        self._launched = np.where(launch == NONE, self._start, timeline.times_in_part(launch)[0])
        timed = np.flatnonzero(among(timeline.kind[timeline.work], TIMED_WORK))
        self._by_end = timed[np.argsort(self._end[timed], kind="stable")]
        self._ends = self._end[self._by_end]

    def blocking_copies(self) -> Ints:
        """Copies whose own transfer started before they returned."""
        return self._timeline.launch[self._early_transfers()]

    def charge(self, calls: Ints) -> tuple[Blocking, Charges]:
        """Give each instant of each call to the earlier work that started first."""
        timeline = self._timeline
        # A runtime call can hold a driver call that blocks too: the outer one has the time.
        start = trim_overlaps(timeline.start[calls], timeline.end[calls])
        outer = (start < timeline.end[calls]) | (timeline.start[calls] == timeline.end[calls])
        calls, start = calls[outer], start[outer]
        end = timeline.end[calls]

        call, work = self._pairs(calls)
        track = timeline.track[calls][call]
        first = np.clip(timeline.on_track(self._start[work], track), start[call], end[call])
        last = np.clip(timeline.on_track(self._end[work], track), start[call], end[call])
        explained = sum_by(call, last - trim_overlaps(first, last), len(calls))

        others = self._launcher[work] != timeline.call_around(calls)[call]
        call, work, last = call[others], work[others], last[others]
        first = trim_overlaps(first[others], last)
        kept = last > first
        charges = Charges(call[kept], work[kept], first[kept], last[kept])
        return Blocking(calls, end - start, explained), charges

    def shows_held_up(self, calls: Ints) -> Mask:
        """Which slow calls the device held up, and not the host's own work or its scheduler.

        Earlier work must fill half of the call, and its end must have released the call:
        too closely for chance, or with the queue full, or, for a free, with it drained.
        """
        blocking, charges = self.charge(calls)
        size, length = len(blocking.span), charges.end - charges.start
        last = np.flatnonzero(np.diff(charges.call, append=size))
        gap, last_length = np.zeros(size, np.int64), np.zeros(size, np.int64)
        gap[charges.call[last]] = (
            self._timeline.end[blocking.span[charges.call[last]]] - charges.end[last]
        )
        last_length[charges.call[last]] = length[last]
        start, end = self._timeline.times_in_part(blocking.span)
        pending = np.searchsorted(np.sort(self._launched[self._by_end]), start) - np.searchsorted(
            self._ends, end + SKEW_NS, side="right"
        )
        released = (
            (20 * gap <= last_length)
            | ((pending >= _FULL_QUEUE) & (gap <= _SLOW_CALL_NS))
            | (
                (pending <= 0)
                & ((self._timeline.kind[blocking.span] == Kind.FREE) | (gap <= _SLOW_CALL_NS))
            )
        )
        mostly_waiting = 2 * sum_by(charges.call, length, size) >= blocking.blocked
        return np.isin(calls, blocking.span[mostly_waiting & released])

    def _pairs(self, calls: Ints) -> tuple[Ints, Ints]:
        """Each call with the work that it can have waited for, by call, then by work's start."""
        start, end = self._timeline.times_in_part(calls)
        low = np.searchsorted(self._ends, start, side="right")
        counts = np.searchsorted(self._ends, end + SKEW_NS, side="right") - low
        call = np.repeat(np.arange(len(calls)), counts)
        work = self._by_end[np.arange(len(call)) + (low - np.cumsum(counts) + counts)[call]]
        launch = self._timeline.launch
        earlier = (self._launched[work] <= start[call]) | (launch[work] == NONE)
        # A copy's own transfer explains its time even where it outlasts the call.
        own = self._early_transfers()
        own = own[np.isin(launch[own], calls)]
        call = np.append(call[earlier], np.searchsorted(calls, launch[own]))
        work = np.append(work[earlier], own)
        order = np.lexsort((self._launched[work], self._start[work], call))
        return call[order], work[order]

    def _early_transfers(self) -> Ints:
        timeline = self._timeline
        work = np.flatnonzero(timeline.launch != NONE)
        work = work[timeline.kind[timeline.launch[work]] == Kind.COPY]
        early: Ints = work[self._start[work] < timeline.times_in_part(timeline.launch[work])[1]]
        return early
