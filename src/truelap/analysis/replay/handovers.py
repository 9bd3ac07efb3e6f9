"""Finds where a main thread hands work to another thread, and where it waits for that to end.

    main       forward ─┐                   ┌─ optimiser
    autograd            └─ backward ────────┘

Traces record no such edges, so they are inferred. Each other thread's events are grouped into
*bursts*. The main thread *forks* a burst that starts after a pause. It *joins* one, which means
that it idles from its own last event until the burst ends, in three cases:

- the burst is autograd's;
- it is a collective on the host, and the main thread is not computing when that ends;
- it launches device work, as under `DataParallel`, and the main thread does nothing from before it
  starts until just after it and its fellows have ended.
"""

from dataclasses import dataclass

import numpy as np

from truelap.analysis.core.activity import host_collectives, loading
from truelap.analysis.core.classes import COMMUNICATING_OPERATORS
from truelap.analysis.core.timeline import Timeline
from truelap.analysis.replay.links import Links, Why
from truelap.base.intervals import NONE, IntervalSet, Ints, Mask, Nest, distinct, latest_end_before
from truelap.model.kinds import HOST_EVENTS, RUNTIME_CALLS, Kind

_PAUSE_NS = 1_000_000


@dataclass(frozen=True, eq=False)
class _Bursts:
    """One element for each burst. Times are on the track axis."""

    row: Ints
    """Its first span."""
    track: Ints
    paused: Ints
    """When its thread last did anything before it."""
    start: Ints
    end: Ints
    has_slept: Mask


def handover_links(timeline: Timeline, blocked: IntervalSet) -> list[Links]:
    """Return the edges that fork the other threads' bursts, and those that join them."""
    rows = timeline.rows(*HOST_EVENTS)
    is_main, is_led = timeline.has_role("main"), timeline.main_of != NONE
    others = timeline.outermost(rows[(is_led & ~is_main)[timeline.track[rows]]])
    if not len(others):
        return []
    events = timeline.edges(rows[is_main[timeline.track[rows]]])
    bursts = _bursts(timeline, others, events)
    track = bursts.track
    began, resumed = (_on_main(timeline, it, track) for it in (bursts.start, bursts.end))

    is_collective = np.isin(bursts.row, host_collectives(timeline))
    joins = timeline.has_role("backward")[track]
    if is_collective.any():
        joins |= is_collective & _is_free(timeline, resumed)
    joins |= _is_awaited_worker(timeline, track, began, resumed, events)
    joins &= _is_recorded(timeline, resumed, track) & (resumed > began)
    since = np.maximum(began[joins], events[np.searchsorted(events, resumed[joins]) - 1])
    waiting = IntervalSet.of(since, resumed[joins])

    # A main thread that is waiting wakes nobody: it did that just before.
    idle = waiting | blocked
    latest = np.append(0, idle.start)[np.searchsorted(idle.start, began, "right")]
    waking = np.where(idle.contains(began), latest, began)
    forks = _is_recorded(timeline, began, track) & (bursts.has_slept | (waking == began))
    sleeping = IntervalSet.of(bursts.paused[forks], bursts.start[forks])
    return [
        Links(Why.HANDOVER, waking[forks], bursts.start[forks], (began - waking)[forks], sleeping),
        Links(Why.HANDOVER, bursts.end[joins], resumed[joins], 0, waiting),
    ]


def _bursts(timeline: Timeline, spans: Ints, events: Ints) -> _Bursts:
    """Group the other threads' outermost spans, given the times of the main threads' `events`."""
    track, start, end = timeline.track[spans], timeline.start[spans], timeline.end[spans]
    is_first = np.diff(track, prepend=NONE) != 0
    paused = np.where(is_first, start, latest_end_before(end))
    has_slept = is_first | (start - paused >= _PAUSE_NS)
    seen = [np.searchsorted(events, _on_main(timeline, it, track)) for it in (paused, start)]
    main_has_run = is_first | (seen[0] != seen[1])
    starts_burst = np.select(
        [timeline.has_role("backward")[track], _launches_work(timeline)[track]],
        [main_has_run, main_has_run & has_slept],
        has_slept | np.isin(spans, host_collectives(timeline)),
    )
    first = np.flatnonzero(starts_burst)
    last = np.append(first[1:], len(spans)) - 1
    return _Bursts(
        spans[first], track[first], paused[first], start[first], end[last], has_slept[first]
    )


def _is_awaited_worker(
    timeline: Timeline, track: Ints, began: Ints, ended: Ints, events: Ints
) -> Mask:
    """Return which bursts launch work while their main thread only waits. Times are on that."""
    following = np.searchsorted(events, began, "right").clip(max=len(events) - 1)
    fits = _launches_work(timeline)[track] & (ended <= events[following])
    fits &= ~timeline.has_role("backward")[track]
    if fits.any():
        busy = distinct(timeline.rows(Kind.OPERATOR, *RUNTIME_CALLS), loading(timeline))
        fits &= Nest(timeline.start, timeline.end, busy).at(began) == NONE
    is_last = fits & (events[following] - ended < _PAUSE_NS)
    awaited: Mask = fits & np.isin(following, following[is_last])
    return awaited


def _launches_work(timeline: Timeline) -> Mask:
    """Return, for each track, whether it launched any recorded work."""
    launches = np.zeros(timeline.tracks.height, bool)
    launches[timeline.track[timeline.launch[timeline.launch != NONE]]] = True
    return launches


def _is_free(timeline: Timeline, time: Ints) -> Mask:
    """Return whether the thread was in no operator at each time, or in one that communicates."""
    inside = timeline.operators.at(time)
    talking = timeline.named(inside[inside != NONE], COMMUNICATING_OPERATORS)
    return np.isin(inside, np.append(talking, NONE))


def _on_main(timeline: Timeline, time: Ints, track: Ints) -> Ints:
    return timeline.on_track(timeline.in_part(time, track), timeline.main_of[track])


def _is_recorded(timeline: Timeline, on_main: Ints, track: Ints) -> Mask:
    """Return whether each track's main thread was being recorded at a time on that thread."""
    first, last = (times[timeline.main_of[track]] for times in timeline.host_extents)
    is_recorded: Mask = (first < on_main) & (on_main <= last)
    return is_recorded
