"""Finds when the host and the devices were doing what."""

import numpy as np
import polars as pl

from truelap.analysis.core.timeline import Timeline
from truelap.base.intervals import IntervalSet, Ints, union
from truelap.model.kinds import COMPILE, MARKS, TIMED_WORK, Kind

_LOADING = (
    r"(?i)enumerate\(Data|data[ _-]?load|load(ing)?[ _-]?(data|batch)|(next|get)[ _-]?batch"
    r"|^(data|input)$"
)


def times_of(timeline: Timeline, rows: Ints) -> IntervalSet:
    """Return the instants at which any of the spans was open, on the shared axis."""
    return IntervalSet.of(*timeline.times_in_part(rows))


def track_times(timeline: Timeline, rows: Ints) -> IntervalSet:
    """Return the instants at which any of the spans was open, on the track axis."""
    return IntervalSet.of(timeline.start[rows], timeline.end[rows])


def on_main(timeline: Timeline, rows: Ints) -> Ints:
    """Return those of the spans that are on a main thread."""
    return rows[timeline.has_role("main")[timeline.track[rows]]]


def device_busy(timeline: Timeline) -> IntervalSet:
    """Return the instants at which any device was working."""
    return times_of(timeline, timeline.rows(*TIMED_WORK))


def compile_spans(timeline: Timeline) -> Ints:
    """Return the operators that stand for a compilation."""
    return timeline.named(timeline.rows(Kind.OPERATOR), f"^{pl.escape_regex(COMPILE)}$")


def loading(timeline: Timeline) -> Ints:
    """Return the scopes in which a main thread was loading data, going by their names."""
    return timeline.named(on_main(timeline, timeline.rows(*MARKS)), _LOADING)


def host_collectives(timeline: Timeline) -> Ints:
    """Return the collectives of a back end, such as Gloo, that runs them on host threads."""
    return timeline.named(timeline.rows(*MARKS), r"^(gloo|mpi|ucc):")


def recorded_times(timeline: Timeline, rows: Ints) -> IntervalSet:
    """Return the instants at which any of the spans was open, on the recording's own clock."""
    rows = timeline.outermost(rows)
    start, end = union(timeline.start[rows], timeline.end[rows])
    recorded = timeline.recorded_time(start)
    return IntervalSet.of(recorded, recorded + (end - start))


def optimisers(timeline: Timeline) -> Ints:
    """Return the scopes in which a main thread ran an optimiser."""
    return timeline.named(on_main(timeline, timeline.rows(*MARKS)), r"(?i)^\W*optimi[sz]er")


def tracked_by_autograd(timeline: Timeline) -> Ints:
    """Return the operators that ran with gradients on, which PyTorch gives a sequence number."""
    is_forward = ~timeline.column("backward").cast(pl.Boolean)
    return (is_forward & timeline.column("autograd_node").is_not_null()).arg_true().to_numpy()


def on_threads(timeline: Timeline, recorded: IntervalSet) -> IntervalSet:
    """Return times on the recording's own clock as times on every host thread."""
    times = IntervalSet.empty()
    first, last = timeline.host_extents
    for track in np.flatnonzero(last > first).tolist():
        start, end = (
            timeline.from_recorded(it, track).clip(first[track], last[track])
            for it in (recorded.start, recorded.end)
        )
        times |= IntervalSet.of(start, end)
    return times
