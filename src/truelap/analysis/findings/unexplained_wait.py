"""Finds blocking calls that no recorded device work explains."""

from collections.abc import Iterator

import polars as pl

from truelap.analysis.core.analysis import Analysis
from truelap.analysis.findings.finding import Finding, matters
from truelap.analysis.tables.devices import DEVICES
from truelap.analysis.tables.threads import WALL_NS
from truelap.analysis.tables.waits import WAITS, waiter
from truelap.base.names import short_name
from truelap.base.units import duration


def find(analysis: Analysis) -> Iterator[Finding]:
    """Yield the waits that are mostly unexplained. Every one has a little overhead."""
    if analysis[DEVICES].is_empty() and len(analysis.attribution.timeline.work):
        return  # Its work has no usable times, which a note says.
    if any(note.kind == "enqueue-only" for note in analysis.outline.notes):
        return  # Its profiler records no device work at all.
    large = analysis[WAITS].filter(10 * pl.col("unexplained_ns") >= analysis[WALL_NS])
    for wait in large.iter_rows(named=True):
        ns = wait["unexplained_ns"]
        if 2 * ns > wait["blocked_ns"] and matters(ns, analysis[WALL_NS], 0.1):
            yield Finding(
                "unexplained-wait",
                f"{short_name(waiter(wait))} was blocked for {duration(ns)} with no recorded "
                "device work running.",
                "Look for work queued before the recording began, or for another process on the "
                "device. Synchronizing before the recording starts rules out the first.",
                cost_ns=min(ns, analysis[WALL_NS]),
                source=wait["source"],
                subject=waiter(wait),
            )
