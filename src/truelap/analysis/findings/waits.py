"""Finds what blocks the host: hidden syncs, unexplained waits, and copies from pageable memory."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from truelap.analysis.core.activity import device_busy, named, times_of
from truelap.analysis.core.analysis import Analysis
from truelap.analysis.findings.finding import Finding, matters
from truelap.analysis.tables.devices import DEVICES
from truelap.analysis.tables.threads import WALL_NS
from truelap.analysis.tables.waits import WAITS, waiter
from truelap.base.intervals import NONE
from truelap.base.names import short_name
from truelap.base.units import counted, duration, share
from truelap.model.kinds import Kind

_MEANT_TO_WAIT = ("block_until_ready",)


def find_hidden(analysis: Analysis) -> Iterator[Finding]:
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


def find_unexplained(analysis: Analysis) -> Iterator[Finding]:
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


def find_pageable(analysis: Analysis) -> Iterator[Finding]:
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
