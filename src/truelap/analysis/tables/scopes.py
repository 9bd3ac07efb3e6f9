"""The tables that divide true time by scope, by module and by line, in place of by operator."""

from functools import partial

import numpy as np
import polars as pl

from truelap.analysis.core.attribution import (
    BACKWARD,
    OUTSIDE,
    UNLAUNCHED,
    Attribution,
    HostSlices,
    Totals,
)
from truelap.analysis.core.locations import Locate
from truelap.analysis.tables import operators
from truelap.analysis.tables.operators import (
    LAUNCH_NOT_RECORDED,
    WAITING_FOR_BACKWARD,
    without_step_number,
)
from truelap.base.intervals import NONE, Ints
from truelap.model.kinds import MARKS, Kind
from truelap.model.recording import interned, renamed

OUTSIDE_SCOPES = "[outside scopes]"
OUTSIDE_MODULES = "[outside modules]"
LINE_NOT_RECORDED = "[line not recorded]"

GROUPING = (*MARKS, Kind.MODULE)
"""The spans that count as scopes. Python frames do not: the innermost is usually a framework's."""


def _scope_table(attribution: Attribution) -> pl.DataFrame:
    """Return a row for each scope's name. Only `host_ns` includes the scopes inside it."""
    scopes = attribution.timeline.rows(*GROUPING)
    names = renamed(attribution.timeline.column("name", scopes), without_step_number)
    return _table(attribution, scope_totals(attribution), scopes, names, OUTSIDE_SCOPES)


def _module_table(attribution: Attribution) -> pl.DataFrame:
    """Return a row for each module, including the backward pass of its own operators."""
    modules = attribution.timeline.rows(Kind.MODULE)
    totals = _totals_by(attribution, modules, attribution.locations.module_at)
    names = renamed(
        attribution.timeline.column("name", modules), lambda it: it.removeprefix("nn.Module: ")
    )
    return _table(attribution, totals, modules, names, OUTSIDE_MODULES, timed=False)


def _line_table(attribution: Attribution) -> pl.DataFrame:
    """Return a row for each of the user's lines, with its `text`."""
    timeline = attribution.timeline
    lines = np.flatnonzero(timeline.column("source").is_not_null().to_numpy())
    totals = _totals_by(attribution, lines, attribution.locations.line_at)
    lines = lines[(totals.self_ns[lines] > 0) | (totals.device_ns[lines] > 0)]
    sources = timeline.column("source", lines).cast(pl.Categorical)
    frames = lines[timeline.kind[lines] == Kind.FRAME]
    texts = pl.DataFrame(
        {"name": timeline.column("source", frames), "text": timeline.column("name", frames)}
    )
    texts = texts.unique("name", keep="first").cast(pl.String)
    table = _table(attribution, totals, lines, sources, LINE_NOT_RECORDED, timed=False)
    # A line is recorded in stretches, which are not its executions.
    table = table.drop("calls", "median_ns", "max_ns")
    return table.join(texts, on="name", how="left", maintain_order="left")


def scope_totals(attribution: Attribution) -> Totals:
    """Return the times of each scope, less those of the scopes inside it."""
    timeline = attribution.timeline
    locate = partial(timeline.innermost_or_on_main, timeline.nest(*GROUPING))
    return _totals_by(attribution, timeline.rows(*GROUPING), locate)


def _totals_by(attribution: Attribution, owners: Ints, locate: Locate) -> Totals:
    """Add up the times when each instant and launch belongs to the span that `locate` finds."""
    timeline, launch = attribution.timeline, attribution.timeline.launch

    def owner_at(time: Ints) -> Ints:
        found = locate(time)
        return np.where(found == NONE, OUTSIDE, found)

    slices = attribution.slices.cut_at(timeline.start[owners], timeline.end[owners])
    keeps_owner = (slices.owner == NONE) | (slices.owner == BACKWARD)
    owner = np.where(keeps_owner, slices.owner, owner_at(slices.edges[:-1]))
    work_owner = np.where(launch == NONE, UNLAUNCHED, owner_at(timeline.start[launch]))
    return attribution.totals_by(HostSlices(slices.edges, owner), work_owner)


def _table(
    attribution: Attribution,
    totals: Totals,
    rows: Ints,
    names: pl.Series,
    outside: str,
    *,
    timed: bool = True,
) -> pl.DataFrame:
    spare = {OUTSIDE: outside, BACKWARD: WAITING_FOR_BACKWARD, UNLAUNCHED: LAUNCH_NOT_RECORDED}
    device_ns = totals.device_ns
    spare = {it: name for it, name in spare.items() if totals.self_ns[it] or device_ns[it]}
    names.append(interned(list(spare.values()), np.arange(len(spare))))
    owners = np.append(rows, list(spare)).astype(np.int32)
    calls = operators.call_table(totals, owners, names).with_columns(timed=(owners >= 0) & timed)
    return operators.sum_calls(attribution.timeline, calls, ["name"])


SCOPES = operators.view_table("scope", _scope_table, "Scopes", "scope")
MODULES = operators.view_table("module", _module_table, "Modules", "module")
LINES = operators.view_table("line", _line_table, "Lines", "line")
