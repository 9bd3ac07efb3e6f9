"""Cut the host threads' time into slices, and say whose each one is."""

from dataclasses import dataclass

import numpy as np

from truelap.analysis.core.timeline import Timeline
from truelap.base.intervals import NONE, Ints, Nest, distinct, union
from truelap.model.kinds import HOST_EVENTS, MARKS, RUNTIME_CALLS

OUTSIDE, BACKWARD, UNLAUNCHED = -2, -3, -4
"""Owners that are no span. In an array of figures by span, they index the spare last places."""
SPARE = 4


@dataclass(frozen=True, eq=False)
class Slices:
    """The time from `edges[i]` to `edges[i + 1]` belongs to `owner[i]`; `NONE` is not counted."""

    edges: Ints
    owner: Ints

    def cut_at(self, *times: Ints) -> "Slices":
        """The same ownership, with more edges."""
        edges = distinct(self.edges, *times)
        padded = np.concatenate(([NONE], self.owner, [NONE]))
        return Slices(edges, padded[np.searchsorted(self.edges, edges[:-1], side="right")])


def slice_host_time(timeline: Timeline) -> Slices:
    """Give each instant to the first claimant that holds it."""
    host = timeline.rows(*HOST_EVENTS)
    backward_start, backward_end = _backward_on_main(timeline, host)
    edges = _edges(timeline, host, backward_start, backward_end)
    first, last = (times[timeline.has_role("main")] for times in timeline.host_extents)

    owner = timeline.operators.at(edges[:-1])
    for claimant in (
        timeline.nest(*RUNTIME_CALLS),
        _all_owned_by(BACKWARD, backward_start, backward_end),
        timeline.nest(*MARKS),
        _all_owned_by(OUTSIDE, first, last),
    ):
        free = np.flatnonzero(owner == NONE)
        owner[free] = claimant.at(edges[free])
    return Slices(edges, owner)


def _edges(timeline: Timeline, host: Ints, *more: Ints) -> Ints:
    """Sorted in place and left with repeats, which are only slices of no length."""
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
    """When autograd threads run, as times within their main thread's span."""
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
