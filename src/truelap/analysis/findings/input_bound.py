"""The device idles while data loads."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from truelap.analysis.core.activity import device_busy, loading
from truelap.analysis.findings.finding import Finding, matters
from truelap.base.units import duration, share

if TYPE_CHECKING:
    from truelap.analysis.core.analysis import Tables


def find(tables: "Tables") -> Iterator[Finding]:
    """Loading while the device works costs nothing. Without a device, all of it is a delay."""
    timeline = tables.books.timeline
    busy, load = device_busy(timeline), loading(timeline)
    idle = (load - busy).ns
    if not matters(idle, tables.wall_ns, 0.15 if busy.ns else 0.3):
        return
    yield Finding(
        "input-bound",
        f"{'The device sat idle' if busy.ns else 'The program did nothing else'} for "
        f"{duration(idle)} while data loaded, {share(idle, tables.wall_ns)} of the time.",
        "Load ahead in more workers (the DataLoader's num_workers, with persistent_workers), "
        "or do less to each sample.",
        cost_ns=idle,
    )
