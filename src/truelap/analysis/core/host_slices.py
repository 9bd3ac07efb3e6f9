"""Cuts the host threads' time at the edges of all spans, and gives each slice one owner."""

from dataclasses import dataclass

import numpy as np

from truelap.analysis.core.timeline import Timeline
from truelap.base.intervals import NONE, Ints, Nest, distinct, union
from truelap.model.kinds import HOST_EVENTS, MARKS, RUNTIME_CALLS

OUTSIDE, BACKWARD, UNLAUNCHED = -2, -3, -4
"""Owners that are not spans: time outside operators, the wait for the autograd thread, and work
with no recorded launch. An array by owner has `SPARE` extra elements at its end for them."""
SPARE = 4


@dataclass(frozen=True, eq=False)
class HostSlices:
    """The time from `edges[i]` to `edges[i + 1]` belongs to `owner[i]`; `NONE` is not counted."""

    edges: Ints
    owner: Ints

    def cut_at(self, *times: Ints) -> "HostSlices":
        """Return the same ownership, with more edges."""
        edges = distinct(self.edges, *times)
        padded = np.concatenate(([NONE], self.owner, [NONE]))
        return HostSlices(edges, padded[np.searchsorted(self.edges, edges[:-1], side="right")])


def slice_host_time(timeline: Timeline) -> HostSlices:
    """Give each instant to the first of these that is open then.

    The order is: the innermost operator, a runtime call, the main thread's wait for an autograd
    thread, the innermost annotation or lap, and last `OUTSIDE`, for the rest of a main thread's
    time.
    """
    host = timeline.rows(*HOST_EVENTS)
    backward_start, backward_end = _backward_on_main(timeline, host)
    edges = _edges(timeline, host, backward_start, backward_end)
    first, last = (times[timeline.has_role("main")] for times in timeline.host_extents)

    owner = timeline.operators.at(edges[:-1])
    for candidates in (
        timeline.nest(*RUNTIME_CALLS),
        _all_owned_by(BACKWARD, backward_start, backward_end),
        timeline.nest(*MARKS),
        _all_owned_by(OUTSIDE, first, last),
    ):
        free = np.flatnonzero(owner == NONE)
        owner[free] = candidates.at(edges[free])
    return HostSlices(edges, owner)


def _edges(timeline: Timeline, host: Ints, *more: Ints) -> Ints:
    """Return every start and end, sorted in place. Repeats only make slices of no length."""
    size = len(host)
    edges = np.empty(2 * size + sum(map(len, more)), np.int64)
    np.take(timeline.start, host, out=edges[:size], mode="clip")
    np.take(timeline.end, host, out=edges[size : 2 * size], mode="clip")
    np.concatenate(more, out=edges[2 * size :])
    edges.sort()
    return edges


def _all_owned_by(owner: int, start: Ints, end: Ints) -> Nest:
    rows = np.flatnonzero(end > start)
    return Nest(start, end, rows, answers=np.full(len(rows), owner))


def _backward_on_main(timeline: Timeline, host: Ints) -> tuple[Ints, Ints]:
    """Return when autograd threads run, as times on their main thread's track."""
    waited_for = timeline.has_role("backward") & (timeline.main_of != NONE)
    rows = host[waited_for[timeline.track[host]]]
    start, end = union(timeline.start[rows], timeline.end[rows])
    track = timeline.track_at(start)
    main = timeline.main_of[track]
    first, last = (times[main] for times in timeline.host_extents)
    start, end = (
        np.clip(timeline.on_track(timeline.in_part(times, track), main), first, last)
        for times in (start, end)
    )
    order = np.argsort(start)
    return union(start[order], end[order])
