"""Finds steps that take far longer than the others."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from truelap.analysis.core.analysis import Analysis
from truelap.analysis.findings.finding import Finding, matters
from truelap.analysis.tables.steps import PHASES, STEPS
from truelap.base.intervals import Ints
from truelap.base.names import short_name
from truelap.base.units import duration

_MIN_STEPS = 4
_SLOW = 1.5
_PLACES = {phase: f"in its {phase} phase" for phase in PHASES} | {
    "device_work": "in its device work",
    "between": "between it and the step before",
}


def find(analysis: Analysis) -> Iterator[Finding]:
    """Yield a finding that names the slowest step, and where it lost the time."""
    steps = analysis[STEPS]
    if steps.height < _MIN_STEPS:
        return
    work = pl.col("device_work_ns")
    # A step's waiting is for earlier steps' work as much as for its own.
    steps = steps.with_columns(
        between_ns=pl.Series(_time_before(analysis)),
        waiting_ns=pl.when(work.is_null()).then("waiting_ns").otherwise(0),
        device_work_ns=work.fill_null(0),
    )
    typical = steps.select(pl.col("^.*_ns$").median()).row(0, named=True)
    usual = typical["elapsed_ns"]
    slow = steps.filter(pl.col("elapsed_ns") > _SLOW * usual)
    excess = int((slow["elapsed_ns"] - usual).sum())
    if not matters(excess, int(steps["elapsed_ns"].sum()), 0.15):
        return
    worst = slow.sort("elapsed_ns", maintain_order=True).row(-1, named=True)
    where = max(_PLACES, key=lambda name: worst[f"{name}_ns"] - typical[f"{name}_ns"])
    yield Finding(
        "uneven-steps",
        f"{slow.height:,} of {steps.height:,} steps took over {_SLOW} times the usual "
        f"{duration(usual)}. The slowest, {short_name(worst['name'])}, took "
        f"{duration(worst['elapsed_ns'])}, and lost most of that {_PLACES[where]}.",
        "Look for what only those steps do: warming up, logging, checkpoints, longer inputs.",
        cost_ns=excess,
    )


def _time_before(analysis: Analysis) -> Ints:
    """Return the host's time between each step and the one before it."""
    steps = analysis.attribution.steps
    return np.where(steps.is_first, 0, steps.start - np.roll(steps.end, 1))
