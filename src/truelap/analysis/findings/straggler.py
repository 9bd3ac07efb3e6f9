"""Finds the rank that the others wait for, and what it was doing instead.

A collective ends at nearly the same moment on every rank. So the rank on which it was shortest
entered it last, by as much as it was longer elsewhere, whether or not the ranks' clocks agree.
"""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from os.path import basename
from typing import Any

import numpy as np
import polars as pl

from truelap.analysis.core.activity import on_main
from truelap.analysis.core.analysis import Analysis, largest_first
from truelap.analysis.core.attribution import OUTSIDE
from truelap.analysis.core.timeline import Timeline
from truelap.analysis.findings.finding import Finding, matters
from truelap.analysis.ranks.communication import COLLECTIVES, match
from truelap.analysis.tables.operators import row_names
from truelap.analysis.tables.threads import WALL_NS
from truelap.base.intervals import NONE, IntervalSet
from truelap.base.names import short_name
from truelap.base.units import counted, duration
from truelap.model.kinds import Kind

_TOP_ACTIVITIES = 3
_SAMPLE_HOLDS_NS = 5_000_000


def find(analysis: Analysis) -> Iterator[Finding]:
    """Yield the rank whose lateness cost most, if that is a real part of the run.

    Hurrying it gains only until the next rank becomes the last, so that is the cost given.
    """
    if not analysis.is_merged:
        return
    matched = match(analysis[COLLECTIVES])
    entries = matched.sort("id", "length", "rank")
    first = entries.unique("id", keep="last").select("id", early="rank", longest="length")
    lasts = (
        entries.with_columns(
            gain=(pl.col("length").shift(-1) - pl.col("length")).over("id"),
            behind_most=(pl.col("length").quantile(0.5, "higher") - pl.col("length")).over("id"),
        )
        .unique("id", keep="first")
        .join(first, on="id")
        .with_columns(late=pl.col("longest") - pl.col("length"))
    )
    totals = lasts.group_by("rank").agg(pl.sum("behind_most", "gain")).sort("behind_most", "rank")
    if totals.is_empty():
        return
    rank, behind, gain = totals.row(-1)
    # Ranks that take turns at being last are jitter, and none is the straggler.
    others = (int(totals["behind_most"].sum()) - behind) / max(matched["rank"].n_unique() - 1, 1)
    if not matters(behind, analysis[WALL_NS], 0.1) or behind < 2 * others:
        return
    own = lasts.filter(rank=rank).sort("late", "id")
    # The single worst is often a one-off at start-up, and no example of the rest.
    worst = own.sort(pl.sum("late").over("name"), maintain_order=True).row(-1, named=True)
    start = own["start_ns"].to_numpy()
    late = IntervalSet.of(start - own["late"].to_numpy(), start)
    meanwhile: Counter[str] = Counter()
    for activities in analysis.on_rank(rank, partial(_doing, windows=late)):
        meanwhile.update(dict(activities))
    yield Finding(
        "straggler",
        f"Rank {rank} holds the others up: it was last into {own.height:,} of "
        f"{counted(lasts.height, 'collective')}. "
        + _worst_case(worst, matched.filter(id=worst["id"], rank=worst["early"]))
        + _activities(rank, meanwhile.most_common()),
        "Even out the ranks' work and input, or look at that rank's machine.",
        cost_ns=gain,
        rank=rank,
    )


def _worst_case(last: dict[str, Any], earliest: pl.DataFrame) -> str:
    first = earliest.row(0, named=True)
    name, late = short_name(last["name"], 40), duration(last["late"])
    if first["waiter"] is None:
        return f"It entered {name} {late} later than rank {first['rank']}."
    return (
        f"On rank {first['rank']}, {short_name(first['waiter'])} seems to take "
        f"{duration(first['waiter_ns'])}, but it waits for {name}, which rank {last['rank']} "
        f"enters {late} later."
    )


def _activities(rank: int, meanwhile: list[tuple[str, int]]) -> str:
    listed = (f"{short_name(name)} ({duration(ns)})" for name, ns in meanwhile[:_TOP_ACTIVITIES])
    return f" Meanwhile rank {rank} was in {', '.join(listed)}." if meanwhile else ""


def _doing(analysis: Analysis, windows: IntervalSet) -> list[tuple[str, int]]:
    """Return what the main thread did in some windows of the recording's clock, longest first.

    Where there is a scope, it says more than the many small operators inside it.
    """
    timeline, slices = analysis.attribution.timeline, analysis.attribution.slices
    start, length = slices.edges[:-1], np.diff(slices.edges)
    kept = (slices.owner != NONE) & timeline.has_role("main")[timeline.track_at(start)]
    start, length, owner = start[kept], length[kept], slices.owner[kept]
    recorded = timeline.recorded_time(start)
    scope = timeline.nest(Kind.ANNOTATION, Kind.LAP).at(start)
    names = timeline.column("name", scope).fill_null(row_names(timeline, owner))
    end = recorded + length
    bare = (scope == NONE) & ((owner == OUTSIDE) | np.isin(owner, timeline.rows(Kind.STEP)))
    tables = (
        pl.DataFrame({"name": names, "ns": windows.within(recorded, end)}).filter(~bare),
        _in_python(timeline, windows & IntervalSet.of(recorded[bare], end[bare])),
        pl.DataFrame(
            {"name": "[not recorded]", "ns": (windows - IntervalSet.of(recorded, end)).ns}
        ),
    )
    table = pl.concat(it.cast({"name": pl.String, "ns": pl.Int64}) for it in tables)
    return largest_first(table.group_by("name").sum().filter(pl.col("ns") > 0), "ns").rows()


def _in_python(timeline: Timeline, times: IntervalSet) -> pl.DataFrame:
    """Name each stretch outside all operators and scopes after the line sampled at its middle."""
    frames = on_main(timeline, timeline.rows(Kind.FRAME))
    lines = pl.DataFrame([timeline.column(it, frames) for it in ("start_ns", "end_ns", "source")])
    stretches = pl.DataFrame({"at": (times.start + times.end) // 2, "ns": times.end - times.start})
    found = stretches.join_asof(
        lines.drop_nulls().sort("start_ns"), left_on="at", right_on="start_ns"
    )
    is_near = pl.col("at") <= pl.col("end_ns") + _SAMPLE_HOLDS_NS
    sources = found.group_by(pl.when(is_near).then("source")).agg(pl.sum("ns"))
    rows = [("Python" + (f" at {basename(it)}" if it else ""), ns) for it, ns in sources.rows()]
    return pl.DataFrame(rows, {"name": str, "ns": int}, orient="row")
