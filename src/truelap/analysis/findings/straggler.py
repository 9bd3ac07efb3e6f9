"""Finds the rank that the others wait for, and what it was doing instead.

A collective ends at nearly the same moment on every rank. So the rank on which it was shortest
entered it last, by as much as it was longer elsewhere, whether or not the ranks' clocks agree.
"""

import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from truelap.analysis.core.analysis import Analysis, largest_first
from truelap.analysis.core.classes import COMMUNICATION
from truelap.analysis.findings.communication import EVEN_OUT
from truelap.analysis.findings.finding import Finding, matters
from truelap.analysis.findings.host_activity import host_activity, with_line
from truelap.analysis.ranks.communication import MATCHED
from truelap.analysis.replay.change import Change
from truelap.analysis.tables.budget import SHARES, STEADY_TIMES
from truelap.analysis.tables.devices import WORK_CLASSES
from truelap.analysis.tables.operators import row_names
from truelap.analysis.tables.threads import WALL_NS
from truelap.base.intervals import IntervalSet
from truelap.base.names import short_name
from truelap.base.units import counted, duration

_TOP_ACTIVITIES = 3
_LOADER = re.compile(r"^enumerate\(DataLoader\).*")


def find(analysis: Analysis) -> Iterator[Finding]:
    """Yield the rank whose lateness cost most, if that is a real part of the steady steps.

    Hurrying it gains only until the next rank becomes the last, so that is the cost given.
    """
    if not analysis.several_ranks:
        return
    matched = analysis[MATCHED]
    entries = matched.sort("id", "length", "rank")
    first = entries.unique("id", keep="last").select("id", early="rank", longest="length")
    lasts = (
        entries.with_columns(
            gain=(pl.col("length").shift(-1) - pl.col("length")).over("id"),
            behind_most=(pl.col("length").quantile(0.5, "higher") - pl.col("length")).over("id"),
        )
        .unique("id", keep="first")
        .filter("is_steady")
        .join(first, on="id")
        .with_columns(late=pl.col("longest") - pl.col("length"))
    )
    totals = lasts.group_by("rank").agg(pl.sum("behind_most", "gain")).sort("behind_most", "rank")
    if totals.is_empty():
        return
    rank, behind, gain = totals.row(-1)
    # Ranks that take turns at being last are jitter, and none is the straggler.
    others = (int(totals["behind_most"].sum()) - behind) / max(matched["rank"].n_unique() - 1, 1)
    steady_ns = sum(analysis[SHARES].values()) // analysis[STEADY_TIMES].height or analysis[WALL_NS]
    if not matters(behind, steady_ns, 0.1) or behind < 2 * others:
        return
    own = lasts.filter(rank=rank).sort("late", "id")
    # The single worst is often a one-off at start-up, and no example of the rest.
    worst = own.sort(pl.sum("late").over("name"), maintain_order=True).row(-1, named=True)
    start = own["start_ns"].to_numpy()
    late = IntervalSet.of(start - own["late"].to_numpy(), start)
    meanwhile: Counter[str] = Counter()
    for activities in analysis.on_rank(rank, partial(_doing, late)):
        meanwhile.update(dict(activities))
    yield Finding(
        "straggler",
        f"Rank {rank} holds the others up: it was last into {own.height:,} of "
        f"{counted(lasts.height, 'collective')}. "
        + _worst_case(worst, matched.filter(id=worst["id"], rank=worst["early"]))
        + _activities(rank, meanwhile.most_common()),
        EVEN_OUT,
        cost_ns=gain,
        rank=rank,
    ).with_gain(analysis, Change(straggler=rank))


def _worst_case(last: dict[str, Any], earliest: pl.DataFrame) -> str:
    first = earliest.row(0, named=True)
    name, late = last["collective"], duration(last["late"])
    if first["waiter"] is None:
        return f"It entered {name} {late} later than rank {first['rank']}."
    return (
        f"On rank {first['rank']}, {short_name(first['waiter'])} seems to take "
        f"{duration(first['waiter_ns'])}, but it waits for {name}, which rank {last['rank']} "
        f"enters {late} later."
    )


def _activities(rank: int, meanwhile: list[tuple[str, int]]) -> str:
    listed = (
        f"{_LOADER.sub('its DataLoader', short_name(name))} ({duration(ns)})"
        for name, ns in meanwhile[:_TOP_ACTIVITIES]
    )
    return f" Meanwhile rank {rank} was in {', '.join(listed)}." if meanwhile else ""


def _doing(late: IntervalSet, analysis: Analysis) -> list[tuple[str, int]]:
    """Return what made a rank late: its device's work while that was busy, and else its host's."""
    attribution = analysis.attribution
    timeline = attribution.timeline
    work = np.flatnonzero(analysis[WORK_CLASSES] != COMMUNICATION)
    start, end = (timeline.column(name, timeline.work[work]) for name in ("start_ns", "end_ns"))
    on_device = pl.DataFrame(
        {
            "name": row_names(timeline, attribution.launcher[work]).cast(pl.String) + "'s kernels",
            "ns": late.within(start.to_numpy(), end.to_numpy()),
        }
    )
    idle = late - IntervalSet.of(start.to_numpy(), end.to_numpy())
    on_host = host_activity(attribution, idle).select("scope", "name", "source", "ns")
    named = [(scope or with_line(name, source), ns) for scope, name, source, ns in on_host.rows()]
    totals = (
        pl.concat([on_device, pl.DataFrame(named, on_device.schema, orient="row")])
        .group_by("name")
        .sum()
        .filter(pl.col("ns") > 0)
    )
    return largest_first(totals, "ns").rows()
