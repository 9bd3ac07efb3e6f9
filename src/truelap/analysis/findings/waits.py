"""Finds what blocks the host: hidden syncs, unexplained waits, and copies from pageable memory."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from truelap.analysis.core.activity import times_of
from truelap.analysis.core.analysis import Analysis
from truelap.analysis.findings.finding import Finding, matters
from truelap.analysis.replay.change import Change
from truelap.analysis.tables.budget import BOUND, BUDGET, STARVED, STEADY, why_blind
from truelap.analysis.tables.threads import WALL_NS
from truelap.analysis.tables.waits import IS_UNEXPLAINED, WAIT_SITES, WAITS, waiter
from truelap.base.intervals import NONE
from truelap.base.names import short_name
from truelap.base.units import counted, duration, share
from truelap.model.kinds import Kind

_MEANT_TO_WAIT = ("block_until_ready",)


def find_hidden(analysis: Analysis) -> Iterator[Finding]:
    """Yield the large waits inside operators. An explicit synchronize hides nothing."""
    idle_parts = (f"{part}_ns" for part in ("queued", *STARVED))
    idle = min(analysis[BUDGET].select(pl.sum_horizontal(idle_parts)).to_series(), default=0)
    large = analysis[WAIT_SITES].filter(20 * pl.col("hidden_ns") >= analysis[WALL_NS])
    for wait in large.iter_rows(named=True):
        name, waited = waiter(wait), wait["waited_ns"]
        hidden = (
            wait["stack"]
            and name not in _MEANT_TO_WAIT
            and 2 * wait["hidden_ns"] > wait["blocked_ns"]
        )
        if not (hidden and matters(waited, analysis[WALL_NS], 0.05)):
            continue
        if wait["count"] == 1 and wait["blocked_ns"] <= _blocked_after_the_loop_ns(analysis):
            continue  # Something has to wait for the last steps' work.
        cause = wait["on"][0]
        yield Finding(
            "hidden-wait",
            f"{short_name(name)} only looks slow: in {counted(wait['count'], 'call')} it waited "
            f"{duration(waited)} for earlier device work, {share(cause['ns'], waited)} of that "
            f"for {short_name(cause['op'])}.",
            "Read results less often and copy without blocking, or speed up that work.",
            cost_ns=min(waited, idle),
            source=wait["source"],
            subject=f"{name} {wait['source']}",
        ).with_gain(analysis, Change(remove=("waits",)))


def _blocked_after_the_loop_ns(analysis: Analysis) -> int:
    attribution = analysis.attribution
    if len(attribution.steps) < 2:
        return 0
    start, _ = attribution.timeline.times_in_part(attribution.blocking.span)
    return int(attribution.blocking.blocked[start >= attribution.steps.end[-1]].sum())


def find_unexplained(analysis: Analysis) -> Iterator[Finding]:
    """Yield the waits that are mostly unexplained. Every one has a little overhead."""
    if why_blind(analysis):
        return  # No wait could be explained, which the verdict says.
    steady = analysis[STEADY]
    # A wait behind work from before the recording is no fault, and nothing could be saved.
    backlog = 0 if steady.device is None else analysis[BUDGET]["unrecorded_ns"].to_numpy().max()
    large = analysis[WAITS].filter(
        IS_UNEXPLAINED, 10 * pl.col("unexplained_ns") >= analysis[WALL_NS]
    )
    for wait in large.iter_rows(named=True):
        ns = wait["unexplained_ns"]
        is_backlog = 2 * backlog > ns
        if is_backlog and analysis[BOUND] != "unknown":
            continue
        if 2 * ns > wait["blocked_ns"] and matters(ns, analysis[WALL_NS], 0.1):
            yield Finding(
                "unexplained-wait",
                f"{short_name(waiter(wait))} was blocked for {duration(ns)} with no recorded "
                "device work running.",
                "Look for work queued before the recording began, or for another process on the "
                "device. Synchronizing before the recording starts rules out the first.",
                cost_ns=0 if is_backlog else min(ns, analysis[WALL_NS]),
                source=wait["source"],
                subject=waiter(wait),
            )


def find_pageable(analysis: Analysis) -> Iterator[Finding]:
    """Yield a finding if the copies that the device names "Pageable" take much time."""
    timeline = analysis.attribution.timeline
    copies = timeline.named(timeline.rows(Kind.MEMCPY), "Pageable")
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
