"""Copies go through pageable memory, which is slow and holds the host."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from truelap.analysis.core.activity import named, times_of
from truelap.analysis.findings.finding import Finding, matters
from truelap.base.intervals import NONE
from truelap.base.units import counted, duration, share
from truelap.model.kinds import Kind

if TYPE_CHECKING:
    from truelap.analysis.core.analysis import Tables


def find(tables: "Tables") -> Iterator[Finding]:
    """The device names each copy after the memory at its two ends."""
    timeline = tables.books.timeline
    copies = named(timeline, timeline.rows(Kind.MEMCPY), "Pageable")
    lengths = timeline.lengths(copies)
    ns = times_of(timeline, copies).ns
    if not matters(ns, tables.wall_ns, 0.03):
        return
    launch = timeline.launch[np.searchsorted(timeline.work, copies[[lengths.argmax()]])]
    yield Finding(
        "pageable-copy",
        f"{counted(len(copies), 'copy', 'copies')} to or from pageable memory took "
        f"{duration(ns)}, {share(ns, tables.wall_ns)} of the time.",
        "Use pinned memory (the DataLoader's pin_memory) with non_blocking=True, so that copies "
        "run faster and beside other work.",
        cost_ns=ns,
        source=None if launch[0] == NONE else tables.books.places.sources(launch)[0],
    )
