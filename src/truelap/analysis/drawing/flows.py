"""The arrows of a timeline: from a launch to its work, and from work to the call that waited."""

import numpy as np
import polars as pl

from truelap.analysis.core.attribution import Attribution
from truelap.base.intervals import NONE


def launch_flows(attribution: Attribution) -> pl.DataFrame:
    """Return the span rows of each recorded launch (`tail`) and piece of its work (`head`)."""
    timeline = attribution.timeline
    launched = np.flatnonzero(timeline.launch != NONE)
    return pl.DataFrame({"tail": timeline.launch[launched], "head": timeline.work[launched]})


def wait_flows(attribution: Attribution) -> pl.DataFrame:
    """Return the rows of work (`tail`) and the call that waited (`head`), with when it waited."""
    timeline, charges = attribution.timeline, attribution.charges
    start = timeline.recorded_time(charges.start)
    return pl.DataFrame(
        {
            "tail": timeline.work[charges.work],
            "head": attribution.blocking.span[charges.call],
            "start_ns": start,
            "end_ns": start + (charges.end - charges.start),
        }
    )


def moved_calls(attribution: Attribution) -> pl.DataFrame:
    """Return the times of each `span` that waited, or whose work was waited for."""
    totals = attribution.totals
    moved = np.flatnonzero((totals.waited_ns | totals.charged_ns)[: len(attribution.timeline)])
    return totals.table(moved).with_columns(span=moved)
