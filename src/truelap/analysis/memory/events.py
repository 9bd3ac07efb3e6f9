"""Gives each allocation and free its context: the line, module, operator, phase and step."""

import numpy as np
import polars as pl

from truelap.analysis.core.analysis import Analysis
from truelap.analysis.tables.phases import PHASE_TIMES
from truelap.base.intervals import NONE, Ints, Nest
from truelap.model.kinds import Kind

_GIVEN = {"source": str, "operator": str, "phase": str, "in_module": bool, "is_cast": bool}
_PHASES = ("backward", "optimiser", "evaluation", "input")


def with_context(analysis: Analysis, events: pl.DataFrame) -> pl.DataFrame:
    """Add what the spans say of each row's `track` and `start_ns`, unless the rows say it.

    `phase` is "forward" wherever no other applies. `step` is a position in `Steps`, or `NONE`.
    """
    attribution = analysis.attribution
    timeline, locations = attribution.timeline, attribution.locations
    track = events["track"].to_numpy()
    if not len(timeline) or ("phase" in events and events["phase"].count()):
        events = pl.concat([events, pl.DataFrame(schema=_GIVEN)], how="diagonal_relaxed")
        return events.with_columns(module=pl.lit(None, pl.String), step=NONE)
    time = timeline.from_recorded(events["start_ns"].to_numpy(), track)
    shared = timeline.in_part(time, track)
    # A time beyond its own track's spans would fall among another track's.
    own = np.flatnonzero(timeline.track_at(time) == track)

    def spread(rows: Ints) -> Ints:
        everywhere = np.full(len(time), NONE)
        everywhere[own] = rows
        return everywhere

    def inside(rows: Ints) -> Ints:
        return spread(Nest(timeline.start, timeline.end, rows).at(time[own]))

    operators = timeline.rows(Kind.OPERATOR)
    call = inside(timeline.outermost(operators))
    # Lines are timed on another clock, so an operator's middle is safer than its first moments.
    middle, in_call = time.copy(), call != NONE
    middle[in_call] = (timeline.start[call[in_call]] + timeline.end[call[in_call]]) // 2
    module = timeline.column("name", spread(locations.module_at(middle[own]))).cast(pl.String)
    claimed = [analysis[PHASE_TIMES][phase].contains(shared) for phase in _PHASES]
    phase = np.select(claimed, range(len(_PHASES)), default=len(_PHASES))
    found = {
        "source": timeline.column("source", spread(locations.line_at(middle[own]))),
        "operator": timeline.column("name", call),
        "phase": pl.Series([*_PHASES, "forward"])[phase],
        "in_module": module.is_not_null(),
        "is_cast": pl.Series(inside(timeline.named(operators, "^aten::_to_copy$")) != NONE),
    }
    return events.with_columns(
        **{name: found[name].cast(dtype) for name, dtype in _GIVEN.items()},
        module=module.str.strip_prefix("nn.Module: "),
        step=attribution.steps.at(shared),
    )


def step_ends(analysis: Analysis, part: int) -> Ints:
    """Return when each of a part's steps ended on the host, on the recording's own clock."""
    timeline, rows = analysis.attribution.timeline, analysis.attribution.steps.rows
    rows = rows[timeline.part[timeline.track[rows]] == part]
    return timeline.spans["end_ns"].gather(rows).to_numpy()


def step_name(analysis: Analysis, step: int) -> str | None:
    """Return the number in a step's name, or else the whole name."""
    if step == NONE:
        return None
    name: str = analysis.recording.spans["name"][int(analysis.attribution.steps.rows[step])]
    return name.removeprefix("ProfilerStep#")
