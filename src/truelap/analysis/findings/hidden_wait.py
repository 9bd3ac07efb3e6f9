"""Finds calls that look slow only because they wait for earlier device work."""

from collections.abc import Iterator

import polars as pl

from truelap.analysis.core.activity import device_busy
from truelap.analysis.core.analysis import Analysis
from truelap.analysis.findings.finding import Finding, matters
from truelap.analysis.tables.threads import WALL_NS
from truelap.analysis.tables.waits import WAITS, waiter
from truelap.base.names import short_name
from truelap.base.units import counted, duration, share

_MEANT_TO_WAIT = ("block_until_ready",)


def find(analysis: Analysis) -> Iterator[Finding]:
    """Yield the large waits inside operators. An explicit synchronize hides nothing."""
    idle = max(analysis[WALL_NS] - device_busy(analysis.attribution.timeline).ns, 0)
    large = analysis[WAITS].filter(20 * pl.col("waited_ns") >= analysis[WALL_NS])
    for wait in large.iter_rows(named=True):
        name, waited = waiter(wait), wait["waited_ns"]
        hidden = wait["stack"] and name not in _MEANT_TO_WAIT and 2 * waited > wait["blocked_ns"]
        if not (hidden and matters(waited, analysis[WALL_NS], 0.05)):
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
