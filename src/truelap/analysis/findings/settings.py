"""Finds the one line that slows a whole program: a setting, an optimiser's option, a reload."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from truelap.analysis.core.activity import (
    on_main,
    optimisers,
    recorded_times,
    tracked_by_autograd,
)
from truelap.analysis.core.analysis import Analysis
from truelap.analysis.core.samples import IMPORTING
from truelap.analysis.findings.finding import Finding, material, matters
from truelap.analysis.replay.change import Change
from truelap.analysis.tables.budget import STEADY
from truelap.analysis.tables.functions import SAMPLES, main_times, time_inside
from truelap.base.intervals import NONE, IntervalSet, Ints, Nest
from truelap.base.names import short_name
from truelap.base.units import counted, duration, share
from truelap.model.kinds import BACKWARD_OPERATOR, Kind
from truelap.model.settings import ANOMALY_MODE, LOADS, SETTINGS, THREADS

_TRACING = r"^torch/fx/traceback\.py:format_stack$"
_CHECKING = r"^aten::(isnan|_is_any_true|item)$"
_HAS_FUSED = r"^Optimizer\.step#(AdamW?|Adagrad|SGD)\.step$"
_MIN_LOOP_OPERATORS = 100
_FUSED_SHARE = 1 / 3
"""About what a fused step takes of a loop's time. It is less with many small parameters."""
_MIN_LOADS = 3
_MOST = 0.9
"""The largest share of an operator's time that is ever put down to a setting."""


def _setting(analysis: Analysis, name: str) -> dict[str, Any]:
    rows = analysis.outline.tables.get(SETTINGS, pl.DataFrame(schema={"name": str}))
    return next(rows.filter(name=name).iter_rows(named=True), {})


def _part_of(times: IntervalSet, part: float) -> IntervalSet:
    """Return the same share of each of some stretches of time."""
    length = ((times.end - times.start) * part).astype(np.int64)
    return IntervalSet.of(times.start, times.start + length)


def _leading_line(analysis: Analysis, rows: Ints) -> str | None:
    return next(iter(analysis.attribution.locations.sources(rows).drop_nulls().mode().sort()), None)


def find_anomaly_mode(analysis: Analysis) -> Iterator[Finding]:
    """Yield a finding if autograd keeps a stack for each operator, and checks each gradient."""
    timeline = analysis.attribution.timeline
    operators = timeline.rows(Kind.OPERATOR)
    if not len(timeline.named(operators, "^aten::_is_any_true$")):
        return
    nodes = Nest(timeline.start, timeline.end, timeline.named(operators, BACKWARD_OPERATOR))
    checks = timeline.named(operators, _CHECKING)
    checks = checks[nodes.at(timeline.start[checks]) != NONE]
    # Samples say how long the stack traces took, which every forward operator shares.
    forward = recorded_times(timeline, tracked_by_autograd(timeline))
    tracing = min(analysis[SAMPLES].times(_TRACING).ns / (forward.ns or 1), _MOST)
    times = recorded_times(timeline, checks) | _part_of(forward, tracing)
    times &= analysis[STEADY].window
    if len(checks) and (of_time := material(analysis, times.ns, 0.05)):
        yield Finding(
            "anomaly-mode",
            "Autograd's anomaly mode is on. Keeping a stack trace for each operator and checking "
            f"each gradient took {duration(times.ns)}, {of_time} of the time.",
            "Remove set_detect_anomaly(True) or detect_anomaly(), which are only for debugging.",
            times.ns,
            _setting(analysis, ANOMALY_MODE).get("source"),
        ).with_gain(analysis, Change(host_time=times))


def find_threads(analysis: Analysis) -> Iterator[Finding]:
    """Yield a finding if PyTorch has more threads than cores, and waking them takes much time."""
    timeline, steady = analysis.attribution.timeline, analysis[STEADY]
    if not (setting := _setting(analysis, THREADS)) or steady.device is not None:
        return
    # An operator that is quicker than waking the threads cannot have used them.
    operators, extra_ns = on_main(timeline, timeline.rows(Kind.OPERATOR)), setting["ns"]
    parallel = operators[2 * timeline.lengths(operators) >= extra_ns]
    innermost = np.append(timeline.start[parallel][1:] >= timeline.end[parallel][:-1], True)
    parallel = parallel[innermost[: len(parallel)]]
    start = timeline.recorded_time(timeline.start[parallel])
    lost = np.minimum(extra_ns, (_MOST * timeline.lengths(parallel)).astype(np.int64))
    times = IntervalSet.of(start, start + lost) & steady.window
    if of_time := material(analysis, times.ns):
        threads, cores = setting["value"], setting["limit"]
        yield Finding(
            "oversubscription",
            f"PyTorch's {threads} threads share {counted(cores, 'core')}. Their taking turns adds "
            f"about {duration(extra_ns)} to each parallel operator, {of_time} of the time.",
            f"Call torch.set_num_threads({cores}), or set OMP_NUM_THREADS={cores}.",
            times.ns,
            setting["source"] or _leading_line(analysis, parallel),
        ).with_gain(analysis, Change(host_time=times))


def find_optimiser_loop(analysis: Analysis) -> Iterator[Finding]:
    """Yield a finding if an optimiser updates one parameter at a time, and could update all."""
    timeline, steady = analysis.attribution.timeline, analysis[STEADY]
    steps = timeline.named(optimisers(timeline), _HAS_FUSED)
    if not len(steps):
        return
    operators = timeline.outermost(timeline.rows(Kind.OPERATOR))
    inside = operators[
        Nest(timeline.start, timeline.end, steps).at(timeline.start[operators]) != NONE
    ]
    is_no_loop = rf"^aten::_(foreach|fused)_|{BACKWARD_OPERATOR}|^Torch-Compiled"
    if len(inside) < _MIN_LOOP_OPERATORS * len(steps) or len(timeline.named(inside, is_no_loop)):
        return
    whole = recorded_times(timeline, steps)
    cost = whole & (steady.window if steady.device is None else steady.parts["host"])
    if of_time := material(analysis, cost.ns, 0.25 if steady.device is None else 0.1):
        name = re.findall(_HAS_FUSED, timeline.column("name", steps)[0])[0]
        yield Finding(
            "optimiser-loop",
            f"{name} updates one parameter at a time, with {len(inside) // len(steps):,} operators "
            f"a step. That took {duration(cost.ns)}, {of_time} of the time. A fused step is taken "
            "to need a third of it.",
            f"Pass fused=True to {name}.",
            cost.ns,
            _leading_line(analysis, inside),
        ).with_gain(analysis, Change(host_time=_part_of(whole, 1 - _FUSED_SHARE)))


def find_reloads(analysis: Analysis) -> Iterator[Finding]:
    """Yield a finding for each model whose loading, again and again, takes much of the run."""
    if (loads := analysis.outline.tables.get(LOADS)) is None:
        return
    times = main_times(analysis)
    run_ns = int(times["ns"].sum()) - int(time_inside(analysis, times, IMPORTING)["ns"].sum())
    for row in loads.filter(pl.col("calls") >= _MIN_LOADS).iter_rows(named=True):
        if matters(again_ns := row["ns"] - row["first_ns"], run_ns, 0.1):
            yield Finding(
                "reload",
                f"The program loaded {short_name(row['name'], 60)} {row['calls']:,} times. That "
                f"took {duration(row['ns'])}, {share(min(row['ns'], run_ns), run_ns)} of the run "
                "apart from imports.",
                "Load it once, and keep it.",
                again_ns,
                row["source"],
                subject=row["name"],
            ).saving(again_ns, "that run", max(run_ns, row["ns"]))
