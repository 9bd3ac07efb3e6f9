"""A call looks slow only because it waits for earlier work."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import polars as pl

from truelap.analysis.core.activity import device_busy
from truelap.analysis.findings.finding import Finding, matters
from truelap.analysis.tables.waits import waiter
from truelap.base.names import short_name
from truelap.base.units import counted, duration, share

if TYPE_CHECKING:
    from truelap.analysis.core.analysis import Tables

_MEANT_TO_WAIT = ("block_until_ready",)


def find(tables: "Tables") -> Iterator[Finding]:
    """An explicit synchronize hides nothing, so only waits inside operators count."""
    idle = max(tables.wall_ns - device_busy(tables.books.timeline).ns, 0)
    large = tables.waits.filter(20 * pl.col("waited_ns") >= tables.wall_ns)
    for wait in large.iter_rows(named=True):
        name, waited = waiter(wait), wait["waited_ns"]
        hidden = wait["stack"] and name not in _MEANT_TO_WAIT and 2 * waited > wait["blocked_ns"]
        if not (hidden and matters(waited, tables.wall_ns, 0.05)):
            continue
        cause = wait["on"][0]
        yield Finding(
            "hidden-wait",
            f"{short_name(name)} only looks slow: in {counted(wait['count'], 'call')} it waited "
            f"{duration(waited)} for earlier device work, {share(cause['ns'], waited)} of that "
            f"for {short_name(cause['op'])}.",
            "The device has that work to do in any case: removing the wait only keeps it from "
            "idling. Speed that work up, or read results less often and copy without blocking.",
            cost_ns=min(waited, idle),
            source=wait["source"],
            subject=f"{name} {wait['source']}",
        )
