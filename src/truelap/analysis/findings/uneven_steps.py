"""Finds steps that take far longer than the others."""

from collections.abc import Iterator

import numpy as np
import polars as pl
from numpy.typing import NDArray

from truelap.analysis.core.activity import optimisers
from truelap.analysis.core.analysis import Analysis
from truelap.analysis.findings.finding import Finding, matters
from truelap.analysis.tables.functions import STACKS
from truelap.analysis.tables.percentiles import SLOW, lost_time
from truelap.analysis.tables.steps import STEPS
from truelap.base.intervals import Ints
from truelap.base.names import short_name
from truelap.base.units import duration

_MIN_STEPS = 4
_MIN_ALIKE = 3
_TIME_SLICES_NS = 20_000_000
"""A live program can lose this much to the sampler and to other processes, however even it is."""


def find(analysis: Analysis) -> Iterator[Finding]:
    """Yield a finding that names the slowest step, and where it lost the time."""
    # Evaluating now and then is meant to take time, and has a phase of its own.
    evaluating = pl.max_horizontal("evaluation_ns", "device_evaluation_ns")
    elapsed = analysis[STEPS].select((pl.col("elapsed_ns") - evaluating).clip(0))[:, 0].to_numpy()
    if len(elapsed) < _MIN_STEPS:
        return
    usual = _usual_times(analysis, elapsed)
    slow = np.flatnonzero(elapsed > SLOW * usual)
    excess = int((elapsed - usual)[slow].sum())
    is_noise = excess < _TIME_SLICES_NS and bool(analysis[STACKS])
    if is_noise or not matters(excess, int(elapsed.sum()), 0.15):
        return
    slowest = int(slow[np.argsort(elapsed[slow], kind="stable")[-1]])
    worst = lost_time(analysis, slowest)
    yield Finding(
        "uneven-steps",
        f"{len(slow):,} of {len(elapsed):,} steps took over {SLOW} times the usual "
        f"{duration(usual[slowest])}. The slowest, {short_name(worst['name'])}, took "
        f"{duration(worst['elapsed_ns'])}, and lost most of that in {worst['place']}.",
        "Look for what only those steps do: warming up, logging, checkpoints, longer inputs.",
        cost_ns=excess,
        source=worst["source"],
    )


def _usual_times(analysis: Analysis, elapsed: Ints) -> NDArray[np.float64]:
    """Return, for each step, the median of those in which optimisers ran as often.

    A step that also trains a second model, or applies accumulated gradients, is meant to be longer.
    """
    timeline, steps = analysis.attribution.timeline, analysis.attribution.steps
    updates = timeline.named(optimisers(timeline), r"^Optimizer\.step#")
    counts = np.bincount(steps.at(timeline.times_in_part(updates)[0]) + 1, minlength=len(steps) + 1)
    usual = np.full(len(elapsed), np.median(elapsed))
    for count in np.unique(counts[1:]):
        if (alike := counts[1:] == count).sum() >= _MIN_ALIKE:
            usual[alike] = np.median(elapsed[alike])
    return usual
