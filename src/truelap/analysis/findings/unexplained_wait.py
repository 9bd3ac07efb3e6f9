"""The host blocks, and no recorded work says why."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import polars as pl

from truelap.analysis.findings.finding import Finding, matters
from truelap.analysis.tables.waits import waiter
from truelap.base.names import short_name
from truelap.base.units import duration

if TYPE_CHECKING:
    from truelap.analysis.core.analysis import Tables


def find(tables: "Tables") -> Iterator[Finding]:
    """Every blocking call has a little overhead, so most of the call must be unexplained."""
    if tables.devices.is_empty() and len(tables.books.timeline.work):
        return  # Its work has no usable times, which a note says.
    if any(note.kind == "enqueue-only" for note in tables.recording.notes):
        return  # Its profiler records no device work at all.
    large = tables.waits.filter(10 * pl.col("unexplained_ns") >= tables.wall_ns)
    for wait in large.iter_rows(named=True):
        ns = wait["unexplained_ns"]
        if 2 * ns > wait["blocked_ns"] and matters(ns, tables.wall_ns, 0.1):
            yield Finding(
                "unexplained-wait",
                f"{short_name(waiter(wait))} was blocked for {duration(ns)} with no recorded "
                "device work running.",
                "Look for work queued before the recording began, or for another process on the "
                "device. Synchronizing before the recording starts rules out the first.",
                cost_ns=min(ns, tables.wall_ns),
                source=wait["source"],
                subject=waiter(wait),
            )
