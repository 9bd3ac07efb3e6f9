"""Finds a device that starves, because the host is loading data or doing something else."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from truelap.analysis.core.activity import recorded_times
from truelap.analysis.core.analysis import Analysis, largest_first
from truelap.analysis.findings.finding import Finding, material
from truelap.analysis.findings.host_activity import NOT_RECORDED, host_activity
from truelap.analysis.findings.warm_up import setting_up
from truelap.analysis.replay.change import Change
from truelap.analysis.tables.budget import STEADY
from truelap.analysis.tables.operators import PYTHON
from truelap.analysis.tables.setup import uses
from truelap.base.intervals import IntervalSet
from truelap.base.names import short_name
from truelap.base.units import duration, share

_BETWEEN_LAUNCHES_NS = 1_000_000
"""After a longer gap, the host was doing something other than launching the next kernel."""
_MIN_GAPS = 20
_TOP_ACTIVITIES = 3
_READS_BACK = "Read results back less often: each read empties the device's queue."
_NO_WORKERS = (
    "Load ahead in worker processes (the DataLoader's num_workers, with persistent_workers), "
    "or do less to each sample."
)
_HAS_WORKERS = (
    "Add DataLoader workers, since these do not keep up, keep them with persistent_workers, "
    "or do less to each sample."
)


def find_host(analysis: Analysis) -> Iterator[Finding]:
    """Yield `launch-bound` if the device starves between many launches, and else `host-bound`."""
    steady, attribution = analysis[STEADY], analysis.attribution
    # Start-up and long unexplained waits have findings of their own.
    blocking = attribution.blocking[attribution.blocking.blocked >= _BETWEEN_LAUNCHES_NS]
    apart = np.union1d(setting_up(attribution), blocking.span)
    starved = steady.parts["host"] - recorded_times(attribution.timeline, apart)
    has_device = steady.device is not None
    if not (of_time := material(analysis, starved.ns, 0.1 if has_device else 0.3)):
        return
    activity = host_activity(attribution, starved)
    totals = largest_first(activity.group_by("name").agg(pl.sum("ns")), "ns")
    lead = totals["name"][0]
    lines = activity.filter(name=lead).group_by("source").agg(pl.sum("ns"))
    source = largest_first(lines, "ns")["source"][0]
    fix = Change(host_time=starved)
    if not has_device:
        evidence = f"{PYTHON} took {duration(starved.ns)}, {of_time} of the time"
        evidence += f"{_mostly_in(PYTHON, activity)}."
        advice = "Vectorise that code, or move it out of the loop."
        yield Finding("host-bound", evidence, advice, starved.ns, source).with_gain(analysis, fix)
        return
    total = int(totals["ns"].sum())
    doing = ", ".join(
        f"{short_name(name, 50)} ({share(ns, total)}{_mostly_in(name, activity)})"
        for name, ns in totals.head(_TOP_ACTIVITIES).iter_rows()
        if name == lead or 20 * ns >= total
    )
    idle = f"sat idle for {duration(starved.ns)}, {of_time} of the time. The host was in {doing}."
    gaps = starved.end - starved.start
    gaps = gaps[gaps <= _BETWEEN_LAUNCHES_NS]
    if len(gaps) >= _MIN_GAPS and 2 * gaps.sum() > starved.ns:
        evidence = f"The host cannot launch work fast enough: the device {idle}"
        advice, fix = _launch_fix(analysis, starved)
        finding = Finding("launch-bound", evidence, advice, starved.ns, source)
    else:
        evidence = f"With nothing launched, the device {idle}"
        finding = Finding("host-bound", evidence, _host_advice(analysis, lead), starved.ns, source)
    yield finding.with_gain(analysis, fix)


def _mostly_in(name: str, activity: pl.DataFrame) -> str:
    """Return a clause that names the scope which has most of the Python time, if one does."""
    scopes = activity.filter(name=PYTHON).group_by("scope").agg(pl.sum("ns"))
    most = scopes.filter(2 * pl.col("ns") > pl.col("ns").sum())["scope"].drop_nulls()
    return f", mostly in {short_name(most[0], 50)}" if name == PYTHON and len(most) else ""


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
    if lead == "dispatch":
        return "Dispatch less often: put more of the step under one jax.jit."
    if "Launch" in lead or "Alloc" in lead.title():
        return "Run a few steps before recording: first calls load code and allocate memory."
    if lead == PYTHON and uses(analysis, "compiled"):
        return (
            "Warm up before recording, if that Python is the compiler; else move it off the loop."
        )
    return "Move that work off the loop or onto the device, or do it while the device is busy."


def find_input(analysis: Analysis) -> Iterator[Finding]:
    """Yield a finding if loading is a real part of the budget. What overlaps work is in none."""
    steady = analysis[STEADY]
    ns, has_device = steady.parts["input"].ns, steady.device is not None
    if share := material(analysis, ns, 0.1 if has_device else 0.15):
        yield Finding(
            "input-bound",
            f"{'The device sat idle' if has_device else 'The program did nothing else'} for "
            f"{duration(ns)} while data loaded, {share} of the time.",
            _HAS_WORKERS if uses(analysis, "loader_workers") else _NO_WORKERS,
            cost_ns=ns,
        ).with_gain(analysis, Change(remove=("input",)))
