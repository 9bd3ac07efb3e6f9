"""Finds the user's functions that keep operators from running, and Python's usual pauses."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from truelap.analysis.core.analysis import Analysis
from truelap.analysis.core.samples import COLLECTING, IMPORTING, SAVING
from truelap.analysis.findings.finding import Finding, material, matters
from truelap.analysis.replay.change import Change
from truelap.analysis.tables.budget import STEADY, has_operators
from truelap.analysis.tables.functions import (
    EXCERPTS,
    LOOP_TIMES,
    SAMPLES,
    STACKS,
    main_times,
    time_inside,
)
from truelap.analysis.tables.threads import PYTHON_GAPS
from truelap.base.intervals import IntervalSet
from truelap.base.names import short_name
from truelap.base.units import duration, share

_MIN_NS = 20_000_000
"""Ten samples: less could be chance."""
_TOP_FUNCTIONS = 2
_NAMED_ELSEWHERE = rf"{SAVING}|^torch/fx/traceback\.py:format_stack$|DataLoaderIter\."
_CAUSES = {
    "garbage-collection": (
        COLLECTING,
        "Python's garbage collector",
        "Call gc.freeze() after setting up, raise gc.set_threshold, or keep fewer small objects.",
    ),
    "checkpoint": (
        SAVING,
        "Saving checkpoints",
        "Save less often, or in the background, as torch.distributed.checkpoint.async_save does.",
    ),
}


def find_functions(analysis: Analysis) -> Iterator[Finding]:
    """Yield a finding for each function that takes much of the time in which nothing else runs."""
    samples, stacks, steady = analysis[SAMPLES], analysis[STACKS], analysis[STEADY]
    if not len(samples):
        return
    sample_ns = int(np.median(samples.end - samples.start))
    python = samples.dividing(steady.parts["host"] & analysis[PYTHON_GAPS])
    totals = python.totals()
    totals = totals.filter(
        ~stacks.inside(f"{_NAMED_ELSEWHERE}|{IMPORTING}", totals["stack"].to_numpy())
    )
    frames = [stacks.user_frame(stack) for stack in totals["stack"]]
    totals = totals.with_columns(
        function=pl.Series([it and f"{it.file}:{it.function}" for it in frames], dtype=pl.String),
        in_library=pl.Series([*map(stacks.is_in_library, totals["stack"])], dtype=pl.Boolean),
    ).drop_nulls("function")
    if not has_operators(analysis):
        totals = totals.filter(in_library=False)  # A library's work is then the program.
    by_time = totals.group_by("function").agg(pl.sum("ns")).sort("ns", "function", descending=True)
    for function, ns in by_time.head(_TOP_FUNCTIONS).iter_rows():
        of_time = material(analysis, ns, 0.2 if steady.device is None else 0.1)
        if ns >= _MIN_NS and of_time:
            own = totals.filter(function=function)
            times = python.times_of(np.isin(python.stack, own["stack"].to_numpy()))
            yield _slow_function(analysis, own, of_time).with_gain(
                analysis, Change(host_time=times), when="Without that time", sample_ns=sample_ns
            )


def _slow_function(analysis: Analysis, times: pl.DataFrame, of_time: str) -> Finding:
    ns = int(times["ns"].sum())
    function, source, text, line_ns = analysis[STACKS].lines(times).row(0)
    name = "The program's top level" if function == "<module>" else short_name(function)
    idle = "" if analysis[STEADY].device is None else ", with the device idle"
    where = "outside operators" if has_operators(analysis) else "in its own code"
    evidence = f"{name} took {duration(ns)} {where}, {of_time} of the time{idle}."
    if text:
        part = "Nearly all" if 20 * line_ns >= 19 * ns else share(line_ns, ns)
        evidence += f" {part} of that is in `{short_name(text, 60)}`."
    whole = main_times(analysis).join(times.select("stack"), on="stack")
    if 2 * whole["waiting_ns"].sum() > whole["ns"].sum():
        evidence += " It mostly sleeps, or waits for I/O or a lock."
        advice = "Wait less often, or do the waiting on another thread."
    elif 2 * times.filter("in_library")["ns"].sum() > ns:
        advice = "Call that library less often, on more data at once, or keep its results."
    else:
        code = "that line" if function == "<module>" else name
        advice = f"Vectorise {code}, keep its result, or move it out of the loop."
    return Finding("python", evidence, advice, ns, source, subject=name)


def find_causes(analysis: Analysis) -> Iterator[Finding]:
    """Yield a finding for garbage collection and for checkpoints, if they take much of the time.

    Either may be too rare to fall in a window. It is then judged over the whole loop.
    """
    samples = analysis[SAMPLES]
    for kind, (pattern, subject, advice) in _CAUSES.items():
        chosen = samples.inside(pattern) & ~samples.inside(IMPORTING)
        times = samples.times_of(chosen) & _with_no_device_work(analysis)
        if times.ns >= _MIN_NS and (of_time := material(analysis, times.ns, 0.15)):
            ns = times.within(samples.start[chosen], samples.end[chosen])
            source = _leading_line(
                analysis, pl.DataFrame({"stack": samples.stack[chosen], "ns": ns})
            )
            evidence = f"{subject} took {duration(times.ns)}, {of_time} of the time."
            finding = Finding(kind, evidence, advice, times.ns, source)
            yield finding.with_gain(analysis, Change(host_time=times))
        elif analysis[EXCERPTS].filter(kind="setup").height:
            yield from _over_the_loop(analysis, kind)


def _with_no_device_work(analysis: Analysis) -> IntervalSet:
    """Return the steady time in which no device computed, which a pause of the host's costs."""
    steady = analysis[STEADY]
    return steady.window if steady.device is None else steady.window - steady.parts["compute"]


def _over_the_loop(analysis: Analysis, kind: str) -> Iterator[Finding]:
    pattern, subject, advice = _CAUSES[kind]
    loop = analysis[LOOP_TIMES]
    loop = loop.join(time_inside(analysis, loop, IMPORTING), on="stack", how="anti")
    times = time_inside(analysis, loop, pattern)
    ns, loop_ns = int(times["ns"].sum()), int(loop["ns"].sum())
    if ns >= _MIN_NS and matters(ns, loop_ns, 0.15) and loop_ns > 2 * analysis[STEADY].window.ns:
        evidence = f"{subject} took {duration(ns)}, {share(ns, loop_ns)} of the whole loop."
        finding = Finding(kind, evidence, advice, ns, _leading_line(analysis, times))
        yield finding.saving(ns, "the loop", loop_ns)


def _leading_line(analysis: Analysis, times: pl.DataFrame) -> str | None:
    return next(iter(analysis[STACKS].lines(times)["source"]), None)
