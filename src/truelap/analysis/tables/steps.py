"""Where each step's time went."""

import numpy as np
import polars as pl

from truelap.analysis.core.activity import device_busy, loading, named, on_main, times_of
from truelap.analysis.core.analysis import Column, Table, Unit, keep_by_rank
from truelap.analysis.core.attribution import Attribution
from truelap.analysis.core.timeline import Timeline
from truelap.analysis.ranks.communication import host_collectives
from truelap.base.intervals import NONE, IntervalSet, Ints
from truelap.model.kinds import BACKWARD_OPERATOR, MARKS, Kind

PHASES = ("input", "forward", "backward", "optimiser", "waiting")


def _step_table(attribution: Attribution) -> pl.DataFrame:
    """One row for each step of a main thread. Its phases add up to its `time_ns`.

    Time in blocking calls, or idle beside a collective on the host, is `waiting` wherever it
    falls, and `forward` is what no other phase claims. The device's idle time is apart from
    these, and null without a device.
    """
    timeline = attribution.timeline
    steps, start, end = _steps(timeline)
    phases: dict[str, Ints] = dict.fromkeys(PHASES, np.zeros(len(steps), np.int64))
    idle = None
    if len(steps):
        free = IntervalSet.of(start, end)
        for phase, times in _phase_times(attribution).items():
            phases[phase] = (free & times).within(start, end)
            free -= times
        phases["forward"] = free.within(start, end)
        if (busy := device_busy(timeline)).ns:
            idle = end - start - busy.within(start, end)
    return pl.DataFrame(
        {
            "rank": timeline.tracks["rank"].gather(timeline.track[steps]),
            "name": timeline.column("name", steps).cast(pl.String),
            "time_ns": end - start,
            **{f"{phase}_ns": ns for phase, ns in phases.items()},
        }
    ).with_columns(device_idle_ns=pl.lit(None if idle is None else pl.Series(idle), pl.Int64))


def launched_ns(timeline: Timeline) -> Ints:
    """For each step, how much device work it queued, whenever that then ran."""
    _, start, end = _steps(timeline)
    has_launch = timeline.launch != NONE
    work, launch = timeline.work[has_launch], timeline.launch[has_launch]
    at, _ = timeline.times_in_part(launch)
    order = np.argsort(at)
    so_far = np.append(0, np.cumsum(timeline.lengths(work[order])))
    before, by_end = (so_far[np.searchsorted(at[order], it)] for it in (start, end))
    inside: Ints = by_end - before
    return inside


def _steps(timeline: Timeline) -> tuple[Ints, Ints, Ints]:
    steps = timeline.outermost(on_main(timeline, timeline.rows(Kind.STEP)))
    return steps, *timeline.times_in_part(steps)


def _phase_times(attribution: Attribution) -> dict[str, IntervalSet]:
    timeline = attribution.timeline
    blocking = attribution.blocking.span
    holds_the_step = ~timeline.has_role("helper")[timeline.track[blocking]]
    marks = on_main(timeline, timeline.rows(*MARKS))
    operators = times_of(timeline, on_main(timeline, timeline.rows(Kind.OPERATOR)))
    collectives = times_of(timeline, host_collectives(timeline)) - operators
    backward = _backward(timeline, marks, operators)
    return {
        "waiting": times_of(timeline, blocking[holds_the_step]) | collectives,
        "input": loading(timeline),
        "optimiser": _optimiser(timeline, marks, backward),
        "backward": backward,
    }


def _optimiser(timeline: Timeline, marks: Ints, backward: IntervalSet) -> IntervalSet:
    """One that is given a closure, as in Lightning, starts its own work after the backward pass."""
    whole = times_of(timeline, named(timeline, marks, r"(?i)^\W*optimi[sz]er"))
    ends = np.append(np.iinfo(np.int64).min, backward.end)
    latest = ends[np.searchsorted(ends, whole.end, "right") - 1]
    return IntervalSet.of(np.maximum(whole.start, latest), whole.end)


def _backward(timeline: Timeline, marks: Ints, operators: IntervalSet) -> IntervalSet:
    """Backward operators, and the gaps between them in which the main thread ran no other."""
    inside = times_of(timeline, named(timeline, timeline.rows(Kind.OPERATOR), BACKWARD_OPERATOR))
    others = operators - inside
    start, end = inside.end[:-1], inside.start[1:]
    empty = others.within(start, end) == 0
    marked = times_of(timeline, named(timeline, marks, r"(?i)^\W*backward\W*$"))
    return inside | IntervalSet(start[empty], end[empty]) | marked


STEPS = Table(
    "steps",
    lambda analysis: _step_table(analysis.attribution),
    merge=keep_by_rank,
    cached=True,
    key="steps",
    title="Steps",
    columns=(
        Column("name", "step", Unit.TEXT),
        *(Column(f"{name}_ns", name) for name in ("time", *PHASES)),
        Column("device_idle_ns", "dev. idle"),
    ),
)
