"""Finds a device that idles while data loads."""

from collections.abc import Iterator

from truelap.analysis.core.activity import device_busy, loading
from truelap.analysis.core.analysis import Analysis
from truelap.analysis.findings.finding import Finding, matters
from truelap.analysis.tables.threads import WALL_NS
from truelap.base.units import duration, share


def find(analysis: Analysis) -> Iterator[Finding]:
    """Yield a finding if much loading is not overlapped by device work."""
    timeline = analysis.attribution.timeline
    busy, load = device_busy(timeline), loading(timeline)
    idle = (load - busy).ns
    if not matters(idle, analysis[WALL_NS], 0.15 if busy.ns else 0.3):
        return
    yield Finding(
        "input-bound",
        f"{'The device sat idle' if busy.ns else 'The program did nothing else'} for "
        f"{duration(idle)} while data loaded, {share(idle, analysis[WALL_NS])} of the time.",
        "Load ahead in more workers (the DataLoader's num_workers, with persistent_workers), "
        "or do less to each sample.",
        cost_ns=idle,
    )
