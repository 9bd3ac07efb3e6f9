"""Finds steps that take far longer than the others."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from truelap.analysis.core.analysis import Analysis
from truelap.analysis.findings.finding import Finding, matters
from truelap.analysis.tables.steps import PHASES, STEPS, launched_ns
from truelap.base.names import short_name
from truelap.base.units import duration

_FEWEST_STEPS = 4
_SLOW = 1.5


def find(analysis: Analysis) -> Iterator[Finding]:
    """Yield a finding that names the slowest step, and the phase in which it lost the time."""
    steps = analysis[STEPS]
    if steps.height < _FEWEST_STEPS:
        return
    typical = steps.select(pl.col("^.*_ns$").median()).row(0, named=True)
    slow = steps.filter(pl.col("time_ns") > _SLOW * typical["time_ns"])
    excess = _excess(steps["time_ns"])
    if typical["device_idle_ns"] is not None:
        # A step that only waits for the work of those before it loses nothing.
        idle = (slow["device_idle_ns"] - typical["device_idle_ns"]).clip(0).sum()
        excess = min(
            excess, int(idle) + _excess(pl.Series(launched_ns(analysis.attribution.timeline)))
        )
    if not matters(excess, int(steps["time_ns"].sum()), 0.15):
        return
    worst = slow.sort("time_ns", maintain_order=True).row(-1, named=True)
    phase = max(PHASES, key=lambda it: worst[f"{it}_ns"] - typical[f"{it}_ns"])
    yield Finding(
        "uneven-steps",
        f"{slow.height:,} of {steps.height:,} steps took over {_SLOW} times the usual "
        f"{duration(typical['time_ns'])}. The slowest, {short_name(worst['name'])}, took "
        f"{duration(worst['time_ns'])}, and lost most of that in its {phase} phase.",
        "Look for what only those steps do: warming up, logging, checkpoints, longer inputs.",
        cost_ns=excess,
    )


def _excess(ns: pl.Series) -> int:
    usual = np.median(ns.to_numpy())
    return int((ns.filter(ns > _SLOW * usual) - usual).sum())
