"""True time by scope."""

import numpy as np
import polars as pl

from truelap.analysis.books import Books, Ledger
from truelap.analysis.operators import (
    LAUNCH_NOT_RECORDED,
    WAITING_FOR_BACKWARD,
    call_table,
    tally,
    without_step_number,
)
from truelap.analysis.slices import BACKWARD, OUTSIDE, UNLAUNCHED, Slices
from truelap.analysis.timeline import Timeline
from truelap.model.intervals import NONE, Ints, Nest
from truelap.model.kinds import MARKS, Kind
from truelap.model.recording import interned, renamed

OUTSIDE_SCOPES = "[outside scopes]"

GROUPING = (*MARKS, Kind.MODULE)
"""Python frames are left out: the innermost is nearly always a framework's own."""


def scope_table(books: Books) -> pl.DataFrame:
    """One row for each scope's name. Only `host_ns` includes the scopes inside it."""
    timeline, ledger = books.timeline, scope_ledger(books)
    scopes = timeline.rows(*GROUPING)
    spare = {
        OUTSIDE: OUTSIDE_SCOPES,
        BACKWARD: WAITING_FOR_BACKWARD,
        UNLAUNCHED: LAUNCH_NOT_RECORDED,
    }
    spare = {it: name for it, name in spare.items() if ledger.self_ns[it] or ledger.device_ns[it]}
    names = renamed(timeline.spans["name"].gather(scopes), without_step_number)
    names.append(interned(list(spare.values()), np.arange(len(spare))))
    owners = np.append(scopes, list(spare)).astype(np.int32)
    calls = call_table(ledger, owners, names).with_columns(timed=owners >= 0)
    return tally(timeline, calls, ["name"])


def scope_ledger(books: Books, kinds: tuple[Kind, ...] = GROUPING) -> Ledger:
    """The figures of each scope, less those of the scopes inside it."""
    timeline, scopes = books.timeline, books.timeline.rows(*kinds)
    nest = timeline.nest(*kinds)
    slices = books.slices.cut_at(timeline.start[scopes], timeline.end[scopes])
    keeps_owner = (slices.owner == NONE) | (slices.owner == BACKWARD)
    owner = np.where(keeps_owner, slices.owner, _scope_at(timeline, nest, slices.edges[:-1]))
    launched_in = _scope_at(timeline, nest, timeline.start[timeline.launch])
    work_owner = np.where(timeline.launch == NONE, UNLAUNCHED, launched_in)
    return books.post(Slices(slices.edges, owner), work_owner)


def _scope_at(timeline: Timeline, nest: Nest, time: Ints) -> Ints:
    """An autograd thread works for the scope in which the main thread called `backward`."""
    scope, track = nest.at(time), timeline.track_at(time)
    borrows = timeline.has_role("backward") & (timeline.main_of != NONE)
    asking = np.flatnonzero((scope == NONE) & borrows[track])
    main = timeline.main_of[track[asking]]
    found = nest.at(timeline.on_track(timeline.in_part(time[asking], track[asking]), main))
    scope[asking] = np.where(timeline.track[found] == main, found, NONE)
    return np.where(scope == NONE, OUTSIDE, scope)
