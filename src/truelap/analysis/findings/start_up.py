"""The device's start-up falls inside the measured range."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from truelap.analysis.core.activity import device_busy, times_of
from truelap.analysis.findings.finding import Finding, matters
from truelap.base.units import counted, duration
from truelap.model.kinds import Kind

if TYPE_CHECKING:
    from truelap.analysis.core.analysis import Tables

_SETTING_UP_NS = 50_000_000
"""A runtime call this long that waits for no work is making a context or loading a library."""


def find(tables: "Tables") -> Iterator[Finding]:
    """Start-up shows as a few very long runtime calls that do not block."""
    timeline = tables.books.timeline
    calls = timeline.rows(Kind.RUNTIME, Kind.LAUNCH, Kind.ALLOC, Kind.FREE)
    calls = calls[timeline.lengths(calls) >= _SETTING_UP_NS]
    calls = np.setdiff1d(calls, tables.books.blocking.span)
    ns = (times_of(timeline, calls) - device_busy(timeline)).ns
    if not matters(ns, tables.wall_ns, 0.1):
        return
    longest = calls[[timeline.lengths(calls).argmax()]]
    yield Finding(
        "start-up",
        f"{counted(len(calls), 'runtime call')}, led by {timeline.column('name', longest)[0]}, "
        f"took {duration(ns)} with the device idle, as when it is being set up. That inflates "
        "the operators that made them.",
        "Run a few steps before the measured range.",
        cost_ns=ns,
        source=tables.books.places.sources(longest)[0],
    )
