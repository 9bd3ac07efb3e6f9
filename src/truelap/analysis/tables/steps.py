"""The table of steps: how long each took, and where the host's and the device's time went."""

import numpy as np
import polars as pl

from truelap.analysis.core.activity import device_busy
from truelap.analysis.core.analysis import Analysis, Column, Table, Unit, keep_by_rank
from truelap.analysis.core.attribution import Attribution
from truelap.analysis.tables.phases import PHASE_TIMES, marked_forward
from truelap.base.intervals import IntervalSet, Ints, sum_by
from truelap.model.kinds import DISPATCH, Kind

PHASES = (
    *("input", "forward", "backward", "optimiser", "waiting"),
    *("recompute", "evaluation", "checkpoint", "gc", "other"),
)
DEVICE_PHASES = ("forward", "backward", "optimiser", "recompute", "evaluation")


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
        items=timeline.column("items", steps.rows).cast(pl.Int64),
    ).filter(not steps.are_runs)


def _device_phases(attribution: Attribution, claimed: dict[str, IntervalSet]) -> dict[str, Ints]:
    """Return the work that each step launched: all of it, and by the phase of its launch.

    Work from outside all operators and phases, as in a graph of the whole step, has no phase.
    Nor has an unmarked XLA program, which often holds the backward pass and the optimiser too.
    """
    timeline, steps, launched = (
        attribution.timeline,
        attribution.steps,
        attribution.streams.launched,
    )
    free = np.ones(len(launched), bool)
    chosen = {"work": free.copy()}
    for name, times in claimed.items():
        if name not in ("waiting", "gc", "input"):
            chosen[name] = free & times.contains(launched)
            free &= ~chosen[name]
    in_operator = timeline.kind[attribution.launcher.clip(0)] == Kind.OPERATOR
    programs = timeline.named(timeline.rows(Kind.LAUNCH, Kind.SYNC), f"^{DISPATCH}$")
    in_operator &= ~np.isin(timeline.launch, programs)
    chosen["forward"] = free & (in_operator | marked_forward(timeline).contains(launched))
    length = timeline.lengths(timeline.work)
    return {
        name: sum_by(steps.of_work, length * chosen[name], len(steps) + 1)[:-1]
        for name in ("work", *DEVICE_PHASES)
    }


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
