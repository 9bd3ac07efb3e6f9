"""Finds the costs that a warmed-up program does not have: compiling, and the device's start-up."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from truelap.analysis.core.activity import device_busy, recorded_times, times_of
from truelap.analysis.core.analysis import Analysis
from truelap.analysis.core.attribution import Attribution
from truelap.analysis.findings.finding import Finding, matters
from truelap.analysis.replay.change import Change
from truelap.analysis.tables.threads import WALL_NS
from truelap.base.intervals import Ints
from truelap.base.names import short_name
from truelap.base.units import counted, duration, share
from truelap.model.kinds import COMPILE, Kind

_MIN_COMPILATIONS = 3
_SETTING_UP_NS = 50_000_000
"""A runtime call this long that waits for no work is making a context or loading a library."""


def find_compiling(analysis: Analysis) -> Iterator[Finding]:
    """Yield `recompile` for each function that keeps compiling, and `compile` for the rest."""
    timeline = analysis.attribution.timeline
    rows = timeline.rows(Kind.OPERATOR)
    rows = rows[(timeline.column("name", rows) == COMPILE).to_numpy()]
    calls = pl.DataFrame(
        {
            "function": timeline.column("name", timeline.operators.parents(rows)).cast(pl.String),
            "source": analysis.attribution.locations.sources(rows),
            "row": rows,
        }
    )
    # One name can stand for many functions, such as an operator used on many shapes.
    functions = (
        calls.drop_nulls("function")
        .group_by("function", "source", maintain_order=True)
        .agg(times=pl.len(), again=pl.col("row").slice(1))
        .filter(pl.col("times") >= _MIN_COMPILATIONS)
    )
    once = recorded_times(timeline, rows)
    for function, source, times, repeats in functions.iter_rows():
        again = recorded_times(timeline, np.array(repeats))
        if matters(again.ns, analysis[WALL_NS], 0.1):
            once -= again
            yield Finding(
                "recompile",
                f"{short_name(function)} was compiled {times:,} times.",
                "Pad arguments to fixed shapes, keep their types and static values the same, "
                "and make the jitted function once.",
                cost_ns=again.ns,
                source=source,
                subject=function,
            ).with_gain(analysis, Change(host_time=again))
    if matters(once.ns, analysis[WALL_NS], 0.2):
        yield Finding(
            "compile",
            f"Compiling took {duration(once.ns)}, {share(once.ns, analysis[WALL_NS])} of the "
            "time, which a warmed-up program does not spend.",
            "Warm up before the measured range, or keep a compilation cache between runs.",
            cost_ns=once.ns,
        ).with_gain(analysis, Change(host_time=once))


def setting_up(attribution: Attribution) -> Ints:
    """Return the runtime calls that are very long, and yet wait for no work."""
    timeline = attribution.timeline
    calls = timeline.rows(Kind.RUNTIME, Kind.LAUNCH, Kind.ALLOC, Kind.FREE)
    return np.setdiff1d(calls[timeline.lengths(calls) >= _SETTING_UP_NS], attribution.blocking.span)


def find_start_up(analysis: Analysis) -> Iterator[Finding]:
    """Yield a finding if a few very long runtime calls, which wait for no work, take much time."""
    timeline, calls = analysis.attribution.timeline, setting_up(analysis.attribution)
    ns = (times_of(timeline, calls) - device_busy(timeline)).ns
    if not matters(ns, analysis[WALL_NS], 0.1):
        return
    longest = calls[[timeline.lengths(calls).argmax()]]
    yield Finding(
        "start-up",
        f"{counted(len(calls), 'runtime call')}, led by {timeline.column('name', longest)[0]}, "
        f"took {duration(ns)} with the device idle, as when it is being set up. That inflates "
        "the operators that made them.",
        "Run a few steps before the measured range.",
        cost_ns=ns,
        source=analysis.attribution.locations.sources(longest)[0],
    ).with_gain(analysis, Change(host_time=recorded_times(timeline, calls)))
