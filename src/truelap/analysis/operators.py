"""The operator table, and the names of its rows."""

import re
from collections.abc import Sequence

import numpy as np
import polars as pl

from truelap.analysis.books import Books, Ledger
from truelap.analysis.slices import BACKWARD, OUTSIDE, UNLAUNCHED
from truelap.analysis.timeline import Timeline
from truelap.model.intervals import Ints, among, covered_by_group
from truelap.model.kinds import MARKS, RUNTIME_CALLS, Kind
from truelap.model.recording import interned, renamed

OUTSIDE_OPERATORS = "[outside operators]"
WAITING_FOR_BACKWARD = "[waiting for backward]"
LAUNCH_NOT_RECORDED = "[launch not recorded]"

FIGURES = ("host_ns", "self_ns", "device_ns", "waited_ns", "true_ns", "median_ns", "max_ns")

_SPARE_NAMES = {
    OUTSIDE: OUTSIDE_OPERATORS,
    BACKWARD: WAITING_FOR_BACKWARD,
    UNLAUNCHED: LAUNCH_NOT_RECORDED,
}
_STEP_NUMBER = re.compile(
    r"\s*#\d+$|(?:(?<=step)|(?<=iter)|(?<=iteration)|(?<=epoch))[\s_:=-]*\d+$", re.IGNORECASE
)


def operator_table(books: Books) -> pl.DataFrame:
    """One row for each operator's name, and the bracketed rows that make the books balance.

    `source` is the user's line that accounts for most of a row's true time, where one is known.
    """
    calls = operator_calls(books)
    table = tally(books.timeline, calls, ["name"])
    if not books.places.has_lines:
        return table.with_columns(source=pl.lit(None, pl.String))
    calls = calls.filter("timed")
    lines = (
        calls.with_columns(source=books.places.sources(calls["owner"].to_numpy()))
        .drop_nulls("source")
        .group_by(pl.col("name").cast(pl.String), "source")
        .agg(pl.sum("true_ns"))
    )
    leading = ranked(lines, "true_ns").unique("name", keep="first").drop("true_ns")
    return table.join(leading, on="name", how="left", maintain_order="left")


def shape_table(books: Books) -> pl.DataFrame:
    """The same, with each operator split by its input shapes."""
    calls = operator_calls(books)
    return tally(
        books.timeline, with_span_column(books, calls, "detail", "shape"), ["name", "shape"]
    )


def operator_calls(books: Books) -> pl.DataFrame:
    """Each call that makes up the operator table: its `owner`, its row's `name`, its figures."""
    timeline, ledger = books.timeline, books.ledger
    has_row = timeline.kind == Kind.OPERATOR
    has_row |= ledger.self_ns[: len(timeline)] > 0
    has_row[books.launcher[books.launcher >= 0]] = True
    spare = [it for it in _SPARE_NAMES if ledger.self_ns[it] or (books.launcher == it).any()]
    owners = np.append(np.flatnonzero(has_row), spare).astype(np.int32)
    is_operator = np.append(timeline.kind[has_row] == Kind.OPERATOR, np.zeros(len(spare), bool))
    return call_table(ledger, owners, row_names(timeline, owners)).with_columns(timed=is_operator)


def call_table(ledger: Ledger, owners: Ints, names: pl.Series) -> pl.DataFrame:
    """Owners with their names and figures, as `tally` takes them once it has `timed`."""
    return ledger.table(owners).with_columns(owner=owners, name=names)


def with_span_column(books: Books, calls: pl.DataFrame, column: str, alias: str) -> pl.DataFrame:
    """Add a column of the spans table to some calls. It is null for the spare owners."""
    return calls.with_columns(books.timeline.column(column, calls["owner"].to_numpy()).alias(alias))


def row_names(timeline: Timeline, owners: Ints) -> pl.Series:
    """The row of the operator table in which each owner's time appears."""
    places = np.flatnonzero(owners >= 0)
    kind, span_names = timeline.kind[owners[places]], timeline.spans["name"]
    groups = [places[kind == Kind.OPERATOR], np.flatnonzero(owners < 0)]
    spare = [_SPARE_NAMES.get(-owner, "") for owner in range(1 - min(_SPARE_NAMES))]
    names = [span_names.gather(owners[groups[0]]), interned(spare, -owners[groups[1]])]
    for kinds, bracket in (
        (RUNTIME_CALLS, lambda name: f"[{name}]"),
        (MARKS, lambda name: f"[in {without_step_number(name)}]"),
    ):
        groups.append(places[among(kind, kinds)])
        names.append(renamed(span_names.gather(owners[groups[-1]]), bracket))
    order = np.empty(len(owners), np.int32)
    order[np.concatenate(groups)] = np.arange(len(owners))
    return pl.concat([each.alias("name") for each in names], rechunk=True).gather(order)


def without_step_number(name: str) -> str:
    """`ProfilerStep#12` is one scope, whatever its number."""
    return _STEP_NUMBER.sub("", name) or name


def tally(timeline: Timeline, calls: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame:
    """Sum calls, given in the spans' order, into one row for each value of the keys.

    Where a call is `timed`, its host time is its whole span; elsewhere, its self time.
    """
    timed = calls["timed"].to_numpy()
    rows = calls["owner"].to_numpy()[timed]
    start, end = timeline.start[rows], timeline.end[rows]
    length = calls["self_ns"].to_numpy().copy()
    length[timed] = end - start
    group, size = _groups(calls, keys)
    covered = covered_by_group(group[timed], start, end, size)
    table = (
        calls.with_columns(group=group, length=length)
        .group_by("group")
        .agg(
            pl.col(*keys).first(),
            pl.col("self_ns", "device_ns", "waited_ns", "true_ns").sum(),
            calls=pl.len().cast(pl.Int64),
            host_ns=(pl.col("self_ns") * ~pl.col("timed")).sum(),
            median_ns=pl.col("length").median().round().cast(pl.Int64),
            max_ns=pl.col("length").max(),
        )
    )
    table = table.with_columns(
        pl.col(*keys).cast(pl.String), pl.col("host_ns") + covered[table["group"].to_numpy()]
    )
    return ranked(table.select(*keys, "calls", *FIGURES), "true_ns")


def ranked(table: pl.DataFrame, column: str) -> pl.DataFrame:
    """Largest first, with ties in an order that does not depend on the reading."""
    texts = [name for name, dtype in table.schema.items() if dtype == pl.String]
    ties = [name for name in texts if name != column]
    return table.sort([column, *ties], descending=[column not in texts, *[False] * len(ties)])


def _groups(calls: pl.DataFrame, keys: Sequence[str]) -> tuple[Ints, int]:
    """Number the distinct values of some interned columns."""
    group = np.zeros(calls.height, np.int64)
    for key in keys:
        code = (calls[key].to_physical().cast(pl.Int64) + 1).fill_null(0).to_numpy()
        first = not group.any()
        group = code if first else np.unique(group << 32 | code, return_inverse=True)[1]
    return group, int(group.max(initial=-1)) + 1
