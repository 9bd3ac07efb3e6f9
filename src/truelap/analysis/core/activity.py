"""Finds when the host and the devices were doing what, as interval sets on the shared axis."""

import numpy as np

from truelap.analysis.core.timeline import Timeline
from truelap.base.intervals import IntervalSet, Ints
from truelap.model.kinds import MARKS, TIMED_WORK
from truelap.model.recording import matching

_LOADING = (
    r"(?i)enumerate\(Data|data[ _-]?load|load(ing)?[ _-]?(data|batch)|(next|get)[ _-]?batch"
    r"|^(data|input)$"
)


def times_of(timeline: Timeline, rows: Ints) -> IntervalSet:
    """Return the instants at which any of the spans was open."""
    return IntervalSet.of(*timeline.times_in_part(rows))


def named(timeline: Timeline, rows: Ints, pattern: str) -> Ints:
    """Return those of the spans whose name matches a regular expression."""
    return np.compress(matching(timeline.column("name", rows), pattern), rows)


def on_main(timeline: Timeline, rows: Ints) -> Ints:
    """Return those of the spans that are on a main thread."""
    return np.compress(timeline.has_role("main")[timeline.track[rows]], rows)


def device_busy(timeline: Timeline) -> IntervalSet:
    """Return the instants at which any device was working."""
    return times_of(timeline, timeline.rows(*TIMED_WORK))


def loading(timeline: Timeline) -> IntervalSet:
    """Return the instants at which a main thread was loading data, going by its scopes' names."""
    return times_of(timeline, named(timeline, on_main(timeline, timeline.rows(*MARKS)), _LOADING))
