"""The table of waits: who waited, and for whose work."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from truelap.analysis.core.attribution import Books
from truelap.analysis.core.timeline import Timeline
from truelap.analysis.tables.operators import row_names
from truelap.base.intervals import NONE, Ints, Nest, sum_by
from truelap.model.kinds import Kind

Stack = tuple[str, ...]

WAITS_ROW = pl.col("stack").list.last().fill_null(pl.format("[{}]", "call"))
"""The row of the operator table whose self time holds a wait."""

_DEEPEST = 64
_SITE = ("rank", "path", "call", "source")
_ON = pl.List(pl.Struct({"op": pl.String, "ns": pl.Int64}))


def wait_table(books: Books) -> pl.DataFrame:
    """One row for each place from which the host blocked, by time waited."""
    return wait_sites(books).drop("worst")


def wait_sites(books: Books) -> pl.DataFrame:
    """The same, with the span of each place's `worst` call."""
    timeline, blocking, charges = books.timeline, books.blocking, books.charges
    length = charges.end - charges.start
    path, stacks = _stacks(timeline, timeline.call_around(blocking.span))
    spans = timeline.spans[blocking.span]
    calls = pl.DataFrame(
        {
            "rank": timeline.tracks["rank"].gather(spans["track"]),
            "path": path,
            "call": spans["name"].cast(pl.String),
            "source": books.places.sources(blocking.span),
            "span": blocking.span,
            "blocked_ns": blocking.blocked,
            "waited_ns": sum_by(charges.call, length, len(spans)),
            "unexplained_ns": blocking.blocked - blocking.explained,
        }
    ).with_columns(site=pl.struct(_SITE).rank("dense"))
    causes = (
        pl.DataFrame(
            {
                "site": calls["site"].gather(charges.call),
                "op": row_names(timeline, books.launcher[charges.work]),
                "ns": length,
            }
        )
        .group_by("site", "op")
        .agg(pl.col("ns").sum())
        .with_columns(pl.col("op").cast(pl.String))
        .sort("ns", "op", descending=[True, False])
        .group_by("site")
        .agg(on=pl.struct("op", "ns"))
    )
    sites = (
        calls.group_by("site")
        .agg(
            pl.col(*_SITE).first(),
            pl.len().cast(pl.Int64).alias("count"),
            pl.col("^.*_ns$").sum(),
            worst=pl.col("span").sort_by("waited_ns", "blocked_ns", maintain_order=True).last(),
        )
        .join(causes, on="site", how="left")
        .sort("waited_ns", "blocked_ns", "site", descending=[True, True, False])
    )
    return sites.select(
        "rank",
        pl.Series("stack", [list(stacks[path]) for path in sites["path"]], pl.List(pl.String)),
        *("call", "source", "count", "blocked_ns", "waited_ns", "unexplained_ns"),
        pl.col("on").fill_null(pl.lit([], _ON)),
        "worst",
    )


def waiter(wait: Mapping[str, Any]) -> str:
    """The name by which a program's author knows a wait: its outermost operator."""
    return str(wait["stack"][0] if wait["stack"] else wait["call"])


def whole_stack(wait: Mapping[str, Any]) -> list[str]:
    """A wait's operators, outermost first, and then its call unless that repeats the last."""
    stack, call = wait["stack"], wait["call"]
    return [*stack] if stack[-1:] == [call] else [*stack, call]


def outermost_names(timeline: Timeline, calls: Ints) -> tuple[pl.Series, Ints]:
    """The name and length of the outermost operator around each call, or else of the call."""
    rows = timeline.rows(Kind.OPERATOR)
    outer = Nest(timeline.start, timeline.end, timeline.outermost(rows)).at(timeline.start[calls])
    outer = np.where(outer == NONE, calls, outer)
    return timeline.column("name", outer).cast(pl.String), timeline.lengths(outer)


def _stacks(timeline: Timeline, calls: Ints) -> tuple[Ints, list[Stack]]:
    """The distinct stacks, and each call's place among them. One that is no operator has none."""
    operators, marks = timeline.rows(Kind.OPERATOR), np.unique(calls)
    first = np.searchsorted(marks, operators)
    # In the spans' order, an operator holds a call only if it reaches the next one.
    reaches = (
        np.append(timeline.start[marks], np.iinfo(np.int64).max)[first] <= timeline.end[operators]
    )
    rows = operators[reaches]
    parents = Nest(timeline.start, timeline.end, rows).parents()

    stacks: dict[int, Stack] = {NONE: ()}
    names = timeline.column("name", rows)
    for row, parent, name in zip(rows.tolist(), parents.tolist(), names, strict=True):
        below = stacks[parent]
        stacks[row] = (
            (*below, name) if len(below) < _DEEPEST else (*below[: _DEEPEST - 2], "…", name)
        )
    places: dict[Stack, int] = {}
    path = [places.setdefault(stacks.get(call, ()), len(places)) for call in calls.tolist()]
    return np.array(path, np.int64), list(places)
