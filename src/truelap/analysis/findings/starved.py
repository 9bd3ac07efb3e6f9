"""Finds a device that starves, because the host is loading data or doing something else."""

from collections.abc import Iterator

import numpy as np

from truelap.analysis.core.activity import device_busy, loading
from truelap.analysis.core.analysis import Analysis
from truelap.analysis.findings.finding import Finding, matters
from truelap.analysis.tables.threads import WALL_NS
from truelap.base.intervals import IntervalSet
from truelap.base.units import duration, share
from truelap.model.kinds import Kind

_MANY = 20
_TINY_NS = 20_000
_LONGEST_GAP_NS = 1_000_000
"""After a longer gap, the host was doing something other than launching the next kernel."""


def find_host(analysis: Analysis) -> Iterator[Finding]:
    """Yield a finding if the gaps between kernels are longer than the kernels."""
    timeline = analysis.attribution.timeline
    kernels = timeline.rows(Kind.KERNEL)
    if len(kernels) < _MANY:
        return
    typical = int(np.median(timeline.lengths(kernels)))
    busy = device_busy(timeline)
    start, end = busy.end[:-1], busy.start[1:]
    short = end - start <= _LONGEST_GAP_NS
    idle = (IntervalSet(start[short], end[short]) - loading(timeline)).ns
    if typical <= _TINY_NS and idle > busy.ns and matters(idle, analysis[WALL_NS], 0.3):
        yield Finding(
            "launch-bound",
            f"The host cannot launch work as fast as the device does it: between "
            f"{len(kernels):,} kernels of typically {duration(typical)}, the device sat idle for "
            f"{duration(idle)}, {share(idle, analysis[WALL_NS])} of the time.",
            "Launch fewer, larger kernels: a bigger batch, torch.compile or jax.jit, CUDA graphs.",
            cost_ns=idle,
        )


def find_input(analysis: Analysis) -> Iterator[Finding]:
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
