"""Finds a device that starves, because the host is busy with something other than loading data."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from truelap.analysis.core.activity import recorded_times
from truelap.analysis.core.analysis import Analysis, largest_first
from truelap.analysis.findings.finding import Finding, material
from truelap.analysis.findings.host_activity import NOT_RECORDED, host_activity
from truelap.analysis.findings.warm_up import setting_up
from truelap.analysis.replay.change import Change
from truelap.analysis.tables.budget import STEADY, has_operators
from truelap.analysis.tables.functions import STACKS
from truelap.analysis.tables.operators import PYTHON
from truelap.analysis.tables.setup import uses
from truelap.base.intervals import IntervalSet
from truelap.base.names import short_name
from truelap.base.units import duration, share
from truelap.model.kinds import DISPATCH

_BETWEEN_LAUNCHES_NS = 1_000_000
"""After a longer gap, the host was doing something other than launching the next kernel."""
_MIN_GAPS = 20
_TOP_ACTIVITIES = 3
_FEWER_OPERATORS = "Run fewer, larger operators: use a bigger batch, vectorise loops, or compile."
_LESS_PYTHON = "Vectorise that code, or move it out of the loop."
_READS_BACK = "Read results back less often: each read empties the device's queue."


def find_host(analysis: Analysis) -> Iterator[Finding]:
    """Yield `launch-bound` if the device starves between many launches, and else `host-bound`."""
    steady, attribution = analysis[STEADY], analysis.attribution
    # Start-up and long unexplained waits have findings of their own.
    blocking = attribution.blocking[attribution.blocking.blocked >= _BETWEEN_LAUNCHES_NS]
    apart = np.union1d(setting_up(attribution), blocking.span)
    starved = steady.parts["host"] - recorded_times(attribution.timeline, apart)
    has_device = steady.device is not None
    if not (has_device or has_operators(analysis)):
        return
    if not (of_time := material(analysis, starved.ns, 0.1 if has_device else 0.3)):
        return
    activity = host_activity(attribution, starved)
    totals = largest_first(activity.group_by("name").agg(pl.sum("ns")), "ns")
    lead = totals["name"][0]
    lines = activity.filter(name=lead).group_by("source").agg(pl.sum("ns"))
    source = largest_first(lines, "ns")["source"][0]
    fix, gaps = Change(host_time=starved), starved.end - starved.start
    gaps = gaps[gaps <= _BETWEEN_LAUNCHES_NS]
    is_overhead = len(gaps) >= _MIN_GAPS and 2 * gaps.sum() > starved.ns
    if not has_device:
        evidence = f"{PYTHON} took {duration(starved.ns)}, {of_time} of the time"
        evidence += f"{_mostly_in(analysis, PYTHON, activity)}."
        advice = _FEWER_OPERATORS if is_overhead else _LESS_PYTHON
        yield Finding("host-bound", evidence, advice, starved.ns, source).with_gain(analysis, fix)
        return
    total = int(totals["ns"].sum())
    # A trace of runtime calls alone may be of a program in any language.
    words = {} if has_operators(analysis) or analysis[STACKS] else {PYTHON: "its own code"}
    doing = ", ".join(
        f"{short_name(words.get(name, name), 50)} "
        f"({share(ns, total)}{_mostly_in(analysis, name, activity)})"
        for name, ns in totals.head(_TOP_ACTIVITIES).iter_rows()
        if name == lead or 20 * ns >= total
    )
    idle = f"sat idle for {duration(starved.ns)}, {of_time} of the time. The host was in {doing}."
    if is_overhead:
        evidence = f"The host cannot launch work fast enough: the device {idle}"
        advice, fix = _launch_fix(analysis, starved)
        finding = Finding("launch-bound", evidence, advice, starved.ns, source)
    else:
        evidence = f"With nothing launched, the device {idle}"
        finding = Finding("host-bound", evidence, _host_advice(analysis, lead), starved.ns, source)
    yield finding.with_gain(analysis, fix)


def _mostly_in(analysis: Analysis, name: str, activity: pl.DataFrame) -> str:
    """Return a clause that names the function or scope with most of the Python time, if any."""
    python = activity.filter(name=PYTHON)
    functions = [source and analysis[STACKS].function_at(source) for source in python["source"]]
    named = pl.Series(functions, dtype=pl.String).replace("<module>", None)
    for place in (named, python["scope"]) if name == PYTHON else ():
        totals = python.group_by(place=place).agg(pl.sum("ns"))
        for most in totals.filter(2 * pl.col("ns") > pl.col("ns").sum())["place"].drop_nulls():
            return f", mostly in {short_name(most, 50)}"
    return ""


def _launch_fix(analysis: Analysis, starved: IntervalSet) -> tuple[str, Change]:
    """Return the advice for a launch-bound program, and the change that it stands for."""
    timeline, reads = analysis.attribution.timeline, analysis.attribution.blocking.span
    if 2 * len(reads) < len(starved.start):
        return _launch_advice(analysis), Change(remove=("launches",))
    reading = recorded_times(timeline, np.unique(timeline.call_around(reads)))
    return _READS_BACK, Change(remove=("waits",), host_time=reading)


def _launch_advice(analysis: Analysis) -> str:
    if uses(analysis, "graphs"):
        return "Move the operators that still run between graph replays into the graph."
    if uses(analysis, "jax"):
        return (
            "Put the whole step under one jax.jit, with lax.scan for loops, or use a bigger batch."
        )
    if uses(analysis, "onnx"):
        return "Use a bigger batch, or the provider's graph capture."
    if uses(analysis, "compiled"):
        return 'Use CUDA graphs (torch.compile\'s mode="reduce-overhead"), or a bigger batch.'
    return "Launch fewer, larger kernels: a bigger batch, torch.compile or CUDA graphs."


def _host_advice(analysis: Analysis, lead: str) -> str:
    if lead == NOT_RECORDED:
        return "Record the host's operators too, to see what it does between launches."
    if lead == DISPATCH:
        return "Dispatch less often: put more of the step under one jax.jit."
    if "Launch" in lead or "Alloc" in lead.title():
        return "Run a few steps before recording: first calls load code and allocate memory."
    if lead == PYTHON and uses(analysis, "compiled"):
        return (
            "Warm up before recording, if that Python is the compiler; else move it off the loop."
        )
    return "Move that work off the loop or onto the device, or do it while the device is busy."
