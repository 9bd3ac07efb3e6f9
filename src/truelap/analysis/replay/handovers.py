"""Finds where a main thread hands work to another thread, and where it waits for that to end.

    main       forward ─┐                   ┌─ optimiser
    autograd            └─ backward ────────┘

Traces record no such edges. A thread that starts after a pause is taken to have been woken by its
main thread. The main thread waits for autograd's threads, and for a collective that runs on the
host, from its own last event until they end. It does not wait for any other thread.
"""

import numpy as np

from truelap.analysis.core.activity import host_collectives, named
from truelap.analysis.core.classes import COMMUNICATING_OPERATORS
from truelap.analysis.core.timeline import Timeline
from truelap.analysis.replay.links import Links, Why
from truelap.base.intervals import NONE, IntervalSet, Ints, Mask, latest_end_before
from truelap.model.kinds import HOST_EVENTS

_PAUSE_NS = 1_000_000


def handover_links(timeline: Timeline, blocked: IntervalSet) -> list[Links]:
    """Return the edges that start the other threads' bursts of work, and those back again."""
    rows = timeline.rows(*HOST_EVENTS)
    is_main, is_led = timeline.has_role("main"), timeline.main_of != NONE
    others = timeline.outermost(np.compress((is_led & ~is_main)[timeline.track[rows]], rows))
    if not len(others):
        return []
    on_main = np.compress(is_main[timeline.track[rows]], rows)
    events = np.append(timeline.start[on_main], timeline.end[on_main])
    events.sort()

    track, start, end = timeline.track[others], timeline.start[others], timeline.end[others]
    is_first = np.diff(track, prepend=NONE) != 0
    paused = np.where(is_first, start, latest_end_before(end))
    has_slept = is_first | (start - paused >= _PAUSE_NS)
    is_autograd = timeline.has_role("backward")[track]
    is_collective = np.isin(others, host_collectives(timeline))
    seen = [np.searchsorted(events, _on_main(timeline, it, track)) for it in (paused, start)]
    wakes = np.where(is_autograd, is_first | (seen[0] != seen[1]), is_collective | has_slept)
    first = np.flatnonzero(wakes)
    last = np.append(first[1:], len(others)) - 1

    began, resumed = (_on_main(timeline, it, track[last]) for it in (start[first], end[last]))
    joins = is_autograd[last] | (is_collective[first] & _is_free(timeline, resumed))
    joins &= _is_recorded(timeline, resumed, track[last]) & (resumed > began)
    since = np.maximum(began[joins], events[np.searchsorted(events, resumed[joins]) - 1])
    waiting = IntervalSet.of(since, resumed[joins])

    # A main thread that is waiting wakes nobody: it did that just before.
    idle = waiting | blocked
    latest = np.append(0, idle.start)[np.searchsorted(idle.start, began, "right")]
    waking = np.where(idle.contains(began), latest, began)
    forks = _is_recorded(timeline, began, track[first]) & (has_slept[first] | (waking == began))
    woken = first[forks]
    sleeping = IntervalSet.of(paused[woken], start[woken])
    return [
        Links(Why.HANDOVER, waking[forks], start[woken], (began - waking)[forks], sleeping),
        Links(Why.HANDOVER, end[last[joins]], resumed[joins], 0, waiting),
    ]


def _is_free(timeline: Timeline, time: Ints) -> Mask:
    """Return whether the thread was in no operator at each time, or in one that communicates."""
    inside = timeline.operators.at(time)
    talking = named(timeline, inside[inside != NONE], COMMUNICATING_OPERATORS)
    return np.isin(inside, np.append(talking, NONE))


def _on_main(timeline: Timeline, time: Ints, track: Ints) -> Ints:
    return timeline.on_track(timeline.in_part(time, track), timeline.main_of[track])


def _is_recorded(timeline: Timeline, on_main: Ints, track: Ints) -> Mask:
    """Return whether each track's main thread was being recorded at a time on that thread."""
    first, last = (times[timeline.main_of[track]] for times in timeline.host_extents)
    is_recorded: Mask = (first < on_main) & (on_main <= last)
    return is_recorded
