"""True time by scope, by module and by line: the same time as by operator, owned otherwise."""

from functools import partial

import numpy as np
import polars as pl

from truelap.analysis.core.attribution import Books, Ledger
from truelap.analysis.core.host_slices import BACKWARD, OUTSIDE, UNLAUNCHED, Slices
from truelap.analysis.core.locations import Locate
from truelap.analysis.tables.operators import (
    LAUNCH_NOT_RECORDED,
    WAITING_FOR_BACKWARD,
    call_table,
    tally,
    without_step_number,
)
from truelap.base.intervals import NONE, Ints
from truelap.model.kinds import MARKS, Kind
from truelap.model.recording import interned, renamed

OUTSIDE_SCOPES = "[outside scopes]"
OUTSIDE_MODULES = "[outside modules]"
LINE_NOT_RECORDED = "[line not recorded]"

GROUPING = (*MARKS, Kind.MODULE)
"""Python frames are left out: the innermost is nearly always a framework's own."""


def scope_table(books: Books) -> pl.DataFrame:
    """One row for each scope's name. Only `host_ns` includes the scopes inside it."""
    scopes = books.timeline.rows(*GROUPING)
    names = renamed(books.timeline.column("name", scopes), without_step_number)
    return _table(books, scope_ledger(books), scopes, names, OUTSIDE_SCOPES)


def module_table(books: Books) -> pl.DataFrame:
    """One row for each module, with the backward pass of its own operators."""
    modules = books.timeline.rows(Kind.MODULE)
    ledger = _ledger(books, modules, books.places.module_at)
    names = renamed(
        books.timeline.column("name", modules), lambda it: it.removeprefix("nn.Module: ")
    )
    return _table(books, ledger, modules, names, OUTSIDE_MODULES, timed=False)


def line_table(books: Books) -> pl.DataFrame:
    """One row for each of the user's lines, with its `text`."""
    timeline = books.timeline
    lines = np.flatnonzero(timeline.column("source").is_not_null().to_numpy())
    ledger = _ledger(books, lines, books.places.line_at)
    lines = lines[(ledger.self_ns[lines] > 0) | (ledger.device_ns[lines] > 0)]
    sources = timeline.column("source", lines).cast(pl.Categorical)
    frames = lines[timeline.kind[lines] == Kind.FRAME]
    texts = pl.DataFrame(
        {"name": timeline.column("source", frames), "text": timeline.column("name", frames)}
    )
    texts = texts.unique("name", keep="first").cast(pl.String)
    table = _table(books, ledger, lines, sources, LINE_NOT_RECORDED, timed=False)
    # A line is recorded in stretches, which are not its executions.
    table = table.drop("calls", "median_ns", "max_ns")
    return table.join(texts, on="name", how="left", maintain_order="left")


def scope_ledger(books: Books) -> Ledger:
    """The figures of each scope, less those of the scopes inside it."""
    timeline = books.timeline
    locate = partial(timeline.innermost_or_mains, timeline.nest(*GROUPING))
    return _ledger(books, timeline.rows(*GROUPING), locate)


def _ledger(books: Books, owners: Ints, locate: Locate) -> Ledger:
    timeline, launch = books.timeline, books.timeline.launch

    def owner_at(time: Ints) -> Ints:
        found = locate(time)
        return np.where(found == NONE, OUTSIDE, found)

    slices = books.slices.cut_at(timeline.start[owners], timeline.end[owners])
    keeps_owner = (slices.owner == NONE) | (slices.owner == BACKWARD)
    owner = np.where(keeps_owner, slices.owner, owner_at(slices.edges[:-1]))
    work_owner = np.where(launch == NONE, UNLAUNCHED, owner_at(timeline.start[launch]))
    return books.post(Slices(slices.edges, owner), work_owner)


def _table(
    books: Books, ledger: Ledger, rows: Ints, names: pl.Series, outside: str, *, timed: bool = True
) -> pl.DataFrame:
    spare = {OUTSIDE: outside, BACKWARD: WAITING_FOR_BACKWARD, UNLAUNCHED: LAUNCH_NOT_RECORDED}
    device_ns = ledger.device_ns
    spare = {it: name for it, name in spare.items() if ledger.self_ns[it] or device_ns[it]}
    names.append(interned(list(spare.values()), np.arange(len(spare))))
    owners = np.append(rows, list(spare)).astype(np.int32)
    calls = call_table(ledger, owners, names).with_columns(timed=(owners >= 0) & timed)
    return tally(books.timeline, calls, ["name"])
