"""The percentiles of steps and laps, and what the slowest did that a typical one did not."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from truelap.analysis.core.analysis import Analysis, Table, keep_by_rank
from truelap.analysis.core.samples import COLLECTING
from truelap.analysis.core.steps import CUT_OFF, WARM_UP
from truelap.analysis.tables.budget import STEADY_TIMES, has_operators
from truelap.analysis.tables.functions import EXCERPTS, LOOP_TIMES, SAMPLES, STACKS, main_times
from truelap.analysis.tables.laps import LAP_TREE, LAPS
from truelap.analysis.tables.operators import OUTSIDE_OPERATORS, row_names
from truelap.analysis.tables.phases import PHASE_TIMES
from truelap.analysis.tables.steps import PHASES, STEPS
from truelap.base.intervals import NONE, IntervalSet, sum_by
from truelap.base.names import path_end, short_name
from truelap.base.units import duration
from truelap.model.stored.run_folder import STEP_TALLY
from truelap.timing.tally import Reading, Tally

SLOW = 1.5
"""A call is slow if it takes this many times as long as the median."""

_MIN_SAMPLED_NS = 8_000_000
_SCHEMA = {"kind": str, "name": str} | dict.fromkeys(
    ("calls", "p50_ns", "p95_ns", "p99_ns", "max_ns"), int
)
_PLACES = {phase: f"its {phase} phase" for phase in PHASES} | {
    "gc": "garbage collection",
    "checkpoint": "a checkpoint",
    "evaluation": "evaluation",
    "other": "work outside the model",
    "device_work": "its device work",
    "between": "the time between it and the step before",
}
_TOO_BROAD = ("forward", "other", "backward", "between")


def _slowest_recorded(analysis: Analysis) -> pl.DataFrame:
    """Return the slowest steady step's `name` and `elapsed_ns`, and where it lost its time."""
    steps, table = analysis.attribution.steps, analysis[STEPS]
    schema = {"name": str, "elapsed_ns": int, "phase": str, "place": str, "source": str}
    if table.height < 2 or not (kept := steps.without(WARM_UP, CUT_OFF)).any():
        return pl.DataFrame(schema=schema)
    return pl.DataFrame([lost_time(analysis, int(np.argmax(steps.elapsed * kept)))], schema)


def lost_time(analysis: Analysis, step: int) -> dict[str, Any]:
    """Return the `phase` in which a recorded step lost most, its `place` in words and its line."""
    steps, work = analysis.attribution.steps, pl.col("device_work_ns")
    # A step's waiting is for earlier steps' work as much as for its own.
    table = analysis[STEPS].with_columns(
        between_ns=np.where(steps.is_first, 0, steps.start - np.roll(steps.end, 1)),
        waiting_ns=pl.when(work.is_null()).then("waiting_ns").otherwise(0),
        device_work_ns=work.fill_null(0),
    )
    typical, own = table.select(pl.col("^.*_ns$").median()), table.row(step, named=True)
    excess = {name: own[f"{name}_ns"] - typical[f"{name}_ns"].item() for name in _PLACES}
    phase = max(excess, key=excess.__getitem__)
    line, source = _recorded_line(analysis, step, excess[phase])
    detail = ""
    if phase in _TOO_BROAD:
        detail = line or _recorded_operator(analysis, step, phase, excess[phase])
    place = f"{_PLACES[phase]}, in {detail}" if detail else _PLACES[phase]
    if phase in ("forward", "other") and not has_operators(analysis):
        place = detail or "Python"  # No model was recorded, so the step has no such phases.
    return own | {"phase": phase, "place": place, "source": source}


def _recorded_line(analysis: Analysis, step: int, excess_ns: float) -> tuple[str, str | None]:
    timeline, rows = analysis.attribution.timeline, analysis.attribution.steps.rows
    start = timeline.recorded_time(timeline.start[rows])
    end, samples = start + timeline.lengths(rows), analysis[SAMPLES]
    own, every = (
        samples.dividing(IntervalSet.of(start[some], end[some])).totals()
        for some in (slice(step, step + 1), slice(None))
    )
    return _unusual_line(analysis, own, every, len(rows), excess_ns)


def _recorded_operator(analysis: Analysis, step: int, phase: str, excess_ns: float) -> str:
    """Return the operator that explains most of a phase's excess over the other steps', or ""."""
    timeline, steps, slices = (
        analysis.attribution.timeline,
        analysis.attribution.steps,
        analysis.attribution.slices,
    )
    owned = np.flatnonzero(slices.owner >= 0)
    owner = slices.owner[owned]
    start = timeline.in_part(slices.edges[owned], timeline.track[owner])
    is_in_phase = analysis[PHASE_TIMES]["backward"].contains(start) == (phase == "backward")
    within = np.where(is_in_phase, steps.at(start), NONE)
    weight = np.where(within == step, len(steps) - 1, np.where(within == NONE, 0, -1))
    ns = sum_by(owner, np.diff(slices.edges)[owned] * weight, len(timeline))
    rows = np.flatnonzero(ns)
    calls = pl.DataFrame({"name": row_names(timeline, rows), "ns": ns[rows] / (len(steps) - 1)})
    totals = calls.group_by("name").sum().filter(2 * pl.col("ns") > excess_ns).sort("ns")
    name = totals["name"][-1] if totals.height else OUTSIDE_OPERATORS
    return "" if name == OUTSIDE_OPERATORS or "ProfilerStep" in name else short_name(name, 50)


def _unusual_line(
    analysis: Analysis, own: pl.DataFrame, every: pl.DataFrame, calls: int, excess_ns: float
) -> tuple[str, str | None]:
    """Return the line, in words and as a source, with much of one call's excess over the rest.

    `own` has the time of that call's stacks, and `every` that of all the calls'.
    """
    if excess_ns < _MIN_SAMPLED_NS or calls < 2:
        return "", None
    stacks = analysis[STACKS]
    others = pl.col("ns_right").fill_null(pl.col("ns")).clip(pl.col("ns")) - pl.col("ns")
    extra = own.join(every.select("stack", "ns"), on="stack", how="left").select(
        "stack", ns=pl.col("ns") - others // (calls - 1)
    )
    collecting = extra.filter(stacks.inside(COLLECTING, extra["stack"].to_numpy()))
    is_collecting = 2 * collecting["ns"].sum() > excess_ns
    lines = stacks.lines(collecting if is_collecting else extra)
    for function, source, text, ns in lines.head(1).iter_rows():
        if is_collecting or 3 * ns > excess_ns:
            name = f"`{short_name(text, 50)}`" if function == "<module>" and text else function
            return "garbage collection" if is_collecting else name, source
    return "", None


def _sampled_cause(analysis: Analysis, row: dict[str, Any]) -> tuple[str, str | None]:
    """Return where the slowest of all steps, or of a lap's calls, lost its time."""
    excerpts = analysis[EXCERPTS].filter(kind=row["kind"], name=row["name"])
    own = excerpts.filter(pl.sum("ns").over("pid") == pl.sum("ns").over("pid").max())
    own = own.select("stack", "ns")
    excess_ns = int(own["ns"].sum()) - row["p50_ns"]
    if 2 * excess_ns < row["max_ns"] - row["p50_ns"]:
        return "", None  # The slowest was the first, which has no samples kept.
    every = analysis[LOOP_TIMES] if row["kind"] == "step" else main_times(analysis)
    return _unusual_line(analysis, own, every, row["calls"], excess_ns)


def _step_row(analysis: Analysis) -> Iterator[dict[str, Any]]:
    """Yield the steps' row. A device's are known only inside windows, as the host runs ahead."""
    whole, recorded = Tally(), Tally()
    if analysis[STEADY_TIMES]["device"].is_null().all():
        for row in analysis.outline.tables.get(STEP_TALLY, pl.DataFrame()).to_dicts():
            whole.add_row(row)
    for ns in analysis[STEADY_STEPS]["elapsed_ns"]:
        recorded.add(Reading(ns, ns))
    tally = whole if 4 * whole.calls > 5 * recorded.calls else recorded
    if tally.calls < 2:
        return
    row = dict(zip(_SCHEMA, ("step", "step", tally.calls, *tally.percentiles()), strict=True))
    if row["max_ns"] < SLOW * row["p50_ns"]:
        yield row
    elif tally is whole:
        yield row | dict(zip(("slowest", "source"), _sampled_cause(analysis, row), strict=True))
    else:
        slowest = analysis[SLOWEST_STEPS].sort("elapsed_ns").row(-1, named=True)
        yield row | {"slowest": slowest["place"], "source": slowest["source"]}


def _lap_rows(analysis: Analysis) -> Iterator[dict[str, Any]]:
    for lap in analysis[LAPS].filter(pl.col("calls") > 1).iter_rows(named=True):
        row = {key: lap.get(key) for key in _SCHEMA} | {"kind": "lap", "p50_ns": lap["median_ns"]}
        is_slow = lap["max_ns"] >= SLOW * lap["median_ns"]
        slowest, source = _sampled_cause(analysis, row) if is_slow else ("", None)
        yield row | {"slowest": slowest, "source": source}


def _percentile_table(analysis: Analysis) -> pl.DataFrame:
    rows = [*_step_row(analysis), *_lap_rows(analysis)]
    table = pl.DataFrame(rows, _SCHEMA | {"slowest": str, "source": str})
    return table.with_columns(pl.col("slowest").replace("", None))


def _steady_steps(analysis: Analysis) -> pl.DataFrame:
    steps = analysis.attribution.steps
    kept = steps.without(WARM_UP, CUT_OFF) & (not steps.are_runs)
    return pl.DataFrame({"elapsed_ns": steps.elapsed[kept]})


def slowest_clause(row: dict[str, Any]) -> str:
    """Return what the slowest call of a row took, and why where that is known."""
    at = f" ({path_end(row['source'])})" if row["source"] else ""
    cause = f", and lost most in {row['slowest']}{at}" if row["slowest"] else ""
    return f"slowest took {duration(row['max_ns'])}{cause}"


def _explained_laps(analysis: Analysis) -> list[dict[str, Any]]:
    """Return the tree of laps, with a line on the slowest call where its cause is known."""
    rows = analysis[PERCENTILES].filter(pl.col("slowest").is_not_null(), kind="lap").to_dicts()
    clauses = {(row["name"], row["max_ns"]): slowest_clause(row) for row in rows}
    return [
        lap | {"slowest": clauses.get((lap["name"], lap["max_ns"]))} for lap in analysis[LAP_TREE]
    ]


STEADY_STEPS = Table("steady_steps", _steady_steps, merge=keep_by_rank, cached=True)
SLOWEST_STEPS = Table("slowest_steps", _slowest_recorded, merge=keep_by_rank, cached=True)
PERCENTILES = Table("percentiles", _percentile_table, key="percentiles")
EXPLAINED_LAPS = Table("explained_laps", _explained_laps)
