"""Puts device work in lanes, and finds what each piece had to wait for before it could start.

A piece follows its launch, the piece before it, and any events that it awaited. The edge that held
it up keeps its measured delay. The others get the delay that is typical of their kind, so that the
piece can move if what held it up does. A stall of over a millisecond is work that the trace lacks,
and stays on every edge.
"""

import numpy as np

from truelap.analysis.core.attribution import Attribution
from truelap.analysis.core.streams import LONG_AGO, QUEUED_NS
from truelap.analysis.replay.links import Links, Why, end_key, start_key
from truelap.base.intervals import NONE, IntervalSet, Ints, places
from truelap.model.kinds import Kind

_CLEARLY_LATER_NS = 10_000


class DeviceLanes:
    """The timed work, by lane and then by end. A *piece* is a position in that order.

    A lane is a stream. JAX's CPU device is one lane, since its threads share out each program's
    work by dependencies that are not recorded. Times are on the shared axis.
    """

    def __init__(self, attribution: Attribution) -> None:
        self._timeline = timeline = attribution.timeline
        self._streams = streams = attribution.streams
        is_pool = timeline.tracks["label"].eq_missing("CPU").to_numpy()
        lanes = np.where(is_pool, -1 - timeline.part, np.arange(len(is_pool), dtype=np.int32))
        by_lane = np.argsort(lanes[streams.track[streams.by_end]], kind="stable")
        self.work = streams.by_end[by_lane].astype(np.int32)
        """For each piece, its position in `Timeline.work`."""
        self.piece = np.full(len(streams.start) + 1, NONE, np.int32)
        """The inverse of `work`, which maps `NONE` to itself."""
        self.piece[self.work] = np.arange(len(self.work))
        self.track, self.end = streams.track[self.work], streams.end[self.work]
        self.lane, self.in_pool = lanes[self.track], is_pool[self.track]
        self.is_first = np.diff(self.lane, prepend=len(lanes)) != 0
        self.call = timeline.launch[self.work]
        """The span that launched each piece, or `NONE`."""
        self.launched = streams.launched[self.work]
        self.in_launch_order = places(self.call != NONE)
        self.in_launch_order = self.in_launch_order[
            np.argsort(self.launched[self.in_launch_order], kind="stable")
        ]
        self._waiter, self._awaited = self._event_waits()
        self.start = np.maximum(streams.start[self.work], self._free())
        """When each piece started, less any overlap with what it had to wait for."""
        np.maximum.at(self.start, self._waiter, self.end[self._awaited])

    def last_launched(self, time: Ints, among: Ints) -> Ints:
        """Return the last of some pieces, in launch order, that was launched before each time."""
        found: Ints = np.append(NONE, among)[np.searchsorted(self.launched[among], time)]
        return found

    def issued(self, blocked: IntervalSet) -> Ints:
        """Return when each launched piece reached the device, on its thread's track axis.

        That is when its launch returned, or when that began if it then `blocked` for the piece.
        """
        timeline = self._timeline
        began, track = timeline.start[self.call], timeline.track[self.call]
        returned = np.maximum(timeline.on_track(self._streams.returned[self.work], track), began)
        is_held = blocked.contains(returned) & blocked.contains(began)
        return np.where(is_held, began, returned)

    def links(self, issued: Ints) -> tuple[Ints, list[Links]]:
        """Return the gap that follows the piece before each, and the launch and event edges."""
        timeline, waiter, launched = self._timeline, self._waiter, self.in_launch_order
        sent = timeline.in_part(issued, timeline.track[self.call])
        after_launch = self.start - np.where(self.call == NONE, LONG_AGO, sent)
        after_previous, after_event = (
            self.start - self._free(),
            self.start[waiter] - self.end[self._awaited],
        )
        after_work = after_previous.copy()
        np.minimum.at(after_work, waiter, after_event)
        latency = _typical(after_launch, after_work)
        gap = _typical(after_previous, after_launch)
        excess = np.minimum(after_launch - latency, after_work - gap)

        def delay(slack: Ints, typical: int, excess: Ints) -> Ints:
            kept = (slack - typical == excess) | (excess > QUEUED_NS)
            return np.where(kept, excess + typical, np.minimum(slack, typical))

        latencies = delay(after_launch, latency, excess)[launched]
        event_gaps = delay(after_event, gap, excess[waiter])
        return np.where(self.is_first, 0, delay(after_previous, gap, excess)), [
            Links(Why.LAUNCH, issued[launched], start_key(launched), latencies),
            Links(Why.EVENT, end_key(self._awaited), start_key(waiter), event_gaps),
        ]

    def _free(self) -> Ints:
        """Return when each piece's lane had finished the piece before."""
        return np.where(self.is_first, LONG_AGO, np.roll(self.end, 1))

    def _event_waits(self) -> tuple[Ints, Ints]:
        """Return pairs of pieces on different lanes: the one that waited, and the one awaited."""
        waiter, awaited = (self.piece[work] for work in self._streams.event_waits)
        more_waiters, more_awaited = self._unrecorded_waits()
        waiter, awaited = np.append(waiter, more_waiters), np.append(awaited, more_awaited)
        holds = (self.lane[waiter] != self.lane[awaited]) & (self.end[awaited] < self.end[waiter])
        return waiter[holds], awaited[holds]

    def _unrecorded_waits(self) -> tuple[Ints, Ints]:
        """Guess the event waits that have no record, and that held nothing up in this run.

        After a call to wait for an event, the next work launched awaits the last that was launched
        to another stream, unless their times say otherwise.
        """
        timeline, order = self._timeline, self.in_launch_order
        calls = timeline.named(timeline.rows(Kind.RUNTIME), "StreamWaitEvent")
        calls = np.setdiff1d(calls, self._streams.recorded_calls)
        place = np.unique(np.searchsorted(self.launched[order], timeline.times_in_part(calls)[0]))
        place = place[place < len(order)]
        switches = np.flatnonzero(np.diff(self.lane[order]))
        other = np.append(NONE, switches)[np.searchsorted(switches, place)]
        waiter, awaited = order[place[other != NONE]], order[other[other != NONE]]
        fits = self.end[awaited] <= self._streams.start[self.work[waiter]]
        fits &= timeline.part[self.track[waiter]] == timeline.part[self.track[awaited]]
        return waiter[fits], awaited[fits]


def _typical(slack: Ints, others: Ints) -> int:
    """Return the median delay on edges of one kind, where they clearly held their work up."""
    held = slack[(slack + _CLEARLY_LATER_NS < others) & (slack <= QUEUED_NS)]
    return max(int(np.median(held)), 0) if len(held) else 0
