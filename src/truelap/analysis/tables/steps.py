"""The table of steps: how long each took, and where the host's and the device's time went."""

import numpy as np
import polars as pl

from truelap.analysis.core.activity import (
    device_busy,
    host_collectives,
    loading,
    named,
    on_main,
    optimisers,
    times_of,
)
from truelap.analysis.core.analysis import Analysis, Column, Table, Unit, keep_by_rank
from truelap.analysis.core.attribution import Attribution
from truelap.analysis.core.timeline import Timeline
from truelap.base.intervals import IntervalSet, Ints, sum_by
from truelap.model.kinds import BACKWARD_OPERATOR, MARKS, Kind

PHASES = ("input", "forward", "backward", "optimiser", "waiting")
DEVICE_PHASES = ("forward", "backward", "optimiser")


def _step_table(analysis: Analysis) -> pl.DataFrame:
    """Return a row for each step. `time_ns` is the host's time in it, which the phases add up to.

    Time in blocking calls, or idle beside a collective on the host, is `waiting` wherever it
    falls, and `forward` is what no other phase claims. The device's columns are null without one.
    """
    attribution = analysis.attribution
    timeline, steps = attribution.timeline, attribution.steps
    start, end = steps.start, steps.end
    table = pl.DataFrame(
        {
            "rank": timeline.tracks["rank"].gather(timeline.track[steps.rows]),
            "name": timeline.column("name", steps.rows).cast(pl.String),
            "time_ns": end - start,
        }
    )
    phases: dict[str, Ints] = dict.fromkeys(PHASES, np.zeros(len(steps), np.int64))
    device = dict.fromkeys(("idle", "work", *DEVICE_PHASES), pl.lit(None, pl.Int64))
    if len(steps) and not steps.are_runs:
        claimed, free = analysis[PHASE_TIMES], IntervalSet.of(start, end)
        for phase, times in claimed.items():
            phases[phase] = (free & times).within(start, end)
            free -= times
        phases["forward"] = free.within(start, end)
        if (busy := device_busy(timeline)).ns:
            idle = steps.elapsed - busy.within(steps.begun, steps.complete)
            found = {"idle": idle, **_device_phases(attribution, claimed)}
            device = {name: pl.lit(ns) for name, ns in found.items()}
    return table.with_columns(
        **{f"{phase}_ns": ns for phase, ns in phases.items()},
        **{f"device_{name}_ns": ns for name, ns in device.items()},
        elapsed_ns=steps.elapsed,
    ).filter(not steps.are_runs)


def _device_phases(attribution: Attribution, claimed: dict[str, IntervalSet]) -> dict[str, Ints]:
    """Return the work that each step launched: all of it, and by the phase of its launch.

    Work from outside all operators and phases, as in a graph of the whole step, has no phase.
    """
    timeline, steps, launched = (
        attribution.timeline,
        attribution.steps,
        attribution.streams.launched,
    )
    backward, optimiser = (claimed[name].contains(launched) for name in ("backward", "optimiser"))
    in_operator = timeline.kind[attribution.launcher.clip(0)] == Kind.OPERATOR
    chosen = {
        "work": True,
        "forward": in_operator & ~backward & ~optimiser,
        "backward": backward & ~optimiser,
        "optimiser": optimiser,
    }
    length = timeline.lengths(timeline.work)
    return {
        name: sum_by(steps.of_work, length * mask, len(steps) + 1)[:-1]
        for name, mask in chosen.items()
    }


def _phase_times(attribution: Attribution) -> dict[str, IntervalSet]:
    """Return when the host was in each phase but `forward`. Where they overlap, the first wins."""
    timeline = attribution.timeline
    blocking = attribution.blocking
    track = timeline.track[blocking.span]
    times = (timeline.in_part(time, track) for time in (blocking.start, blocking.end))
    blocked = IntervalSet.of(*(time[~timeline.has_role("helper")[track]] for time in times))
    marks = on_main(timeline, timeline.rows(*MARKS))
    operators = times_of(timeline, on_main(timeline, timeline.rows(Kind.OPERATOR)))
    collectives = times_of(timeline, host_collectives(timeline)) - operators
    backward = _backward(timeline, marks, operators)
    return {
        "waiting": blocked | collectives,
        "input": times_of(timeline, loading(timeline)),
        "optimiser": _optimiser(timeline, backward),
        "backward": backward,
    }


def _optimiser(timeline: Timeline, backward: IntervalSet) -> IntervalSet:
    """Return when the optimiser ran. One given a closure starts after the backward pass."""
    whole = times_of(timeline, optimisers(timeline))
    ends = np.append(np.iinfo(np.int64).min, backward.end)
    latest = ends[np.searchsorted(ends, whole.end, "right") - 1]
    return IntervalSet.of(np.maximum(whole.start, latest), whole.end)


def _backward(timeline: Timeline, marks: Ints, operators: IntervalSet) -> IntervalSet:
    """Return when backward operators ran, with the gaps in which the main thread ran no other."""
    inside = times_of(timeline, named(timeline, timeline.rows(Kind.OPERATOR), BACKWARD_OPERATOR))
    others = operators - inside
    start, end = inside.end[:-1], inside.start[1:]
    empty = others.within(start, end) == 0
    marked = times_of(timeline, named(timeline, marks, r"(?i)^\W*backward\W*$"))
    return inside | IntervalSet(start[empty], end[empty]) | marked


PHASE_TIMES = Table("phase_times", lambda analysis: _phase_times(analysis.attribution))
STEPS = Table(
    "steps",
    _step_table,
    merge=keep_by_rank,
    cached=True,
    key="steps",
    title="Steps",
    columns=(
        Column("name", "step", Unit.TEXT),
        Column("elapsed_ns", "elapsed"),
        Column("time_ns", "host"),
        *(Column(f"{name}_ns", name) for name in PHASES),
    ),
)
DEVICE_COLUMNS = tuple(
    Column(f"device_{name}_ns", name) for name in ("work", *DEVICE_PHASES, "idle")
)
