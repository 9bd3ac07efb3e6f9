"""Finds copies through pageable memory, which are slow and block the host."""

from collections.abc import Iterator

import numpy as np

from truelap.analysis.core.activity import named, times_of
from truelap.analysis.core.analysis import Analysis
from truelap.analysis.findings.finding import Finding, matters
from truelap.analysis.tables.threads import WALL_NS
from truelap.base.intervals import NONE
from truelap.base.units import counted, duration, share
from truelap.model.kinds import Kind


def find(analysis: Analysis) -> Iterator[Finding]:
    """Yield a finding if the copies that the device names "Pageable" take much time."""
    timeline = analysis.attribution.timeline
    copies = named(timeline, timeline.rows(Kind.MEMCPY), "Pageable")
    lengths = timeline.lengths(copies)
    ns = times_of(timeline, copies).ns
    if not matters(ns, analysis[WALL_NS], 0.03):
        return
    launch = timeline.launch[np.searchsorted(timeline.work, copies[[lengths.argmax()]])]
    yield Finding(
        "pageable-copy",
        f"{counted(len(copies), 'copy', 'copies')} to or from pageable memory took "
        f"{duration(ns)}, {share(ns, analysis[WALL_NS])} of the time.",
        "Use pinned memory (the DataLoader's pin_memory) with non_blocking=True, so that copies "
        "run faster and beside other work.",
        cost_ns=ns,
        source=None if launch[0] == NONE else analysis.attribution.locations.sources(launch)[0],
    )
