"""The operator table, and the names of its rows."""

import re
from collections.abc import Sequence

import numpy as np
import polars as pl

from truelap.analysis.core.attribution import Books, Ledger
from truelap.analysis.core.host_slices import BACKWARD, OUTSIDE, UNLAUNCHED
from truelap.analysis.core.timeline import Timeline
from truelap.base.intervals import (
    Ints,
    among,
    covered_by_group,
    in_batches,
    middle_and_most,
    sum_by,
)
from truelap.model.kinds import MARKS, RUNTIME_CALLS, Kind
from truelap.model.recording import codes, interned, renamed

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
    owners = np.concatenate((np.flatnonzero(has_row), spare), dtype=np.int32, casting="unsafe")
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
    names = timeline.spans["name"]
    kind = np.where(owners < 0, np.uint8(len(Kind)), timeline.kind[owners.clip(0)])
    spare = np.flatnonzero(owners < 0)
    spare_names = [_SPARE_NAMES.get(-owner, "") for owner in range(1 - min(_SPARE_NAMES))]
    # The bracketed names go after the spans' own, and one gather picks from them all.
    choices, choice = [names], owners.astype(np.int32)

    def offer(places: Ints, offered: pl.Series) -> None:
        choice[places] = sum(map(len, choices)) + np.arange(len(places))
        choices.append(offered.alias("name"))

    offer(spare, interned(spare_names, -owners[spare]))
    for kinds, bracket in (
        (RUNTIME_CALLS, lambda name: f"[{name}]"),
        (MARKS, lambda name: f"[in {without_step_number(name)}]"),
    ):
        places = np.flatnonzero(among(kind, kinds))
        offer(places, renamed(names.gather(owners[places]), bracket))
    return pl.concat(choices).gather(choice.astype(np.uint32))


def without_step_number(name: str) -> str:
    """`ProfilerStep#12` is one scope, whatever its number."""
    return _STEP_NUMBER.sub("", name) or name


def tally(timeline: Timeline, calls: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame:
    """Sum calls, given in the spans' order, into one row for each value of the keys.

    Where a call is `timed`, its host time is its whole span; elsewhere, its self time.
    """
    timed, owner, self_ns = (calls[key].to_numpy() for key in ("timed", "owner", "self_ns"))
    group, size = _groups(calls, keys)
    counts = np.bincount(group, minlength=size)
    start = timeline.start[owner.clip(0)]
    length = in_batches(
        lambda is_timed, rows, own: np.where(is_timed, timeline.lengths(rows), own),
        *(timed, owner, self_ns),
    )
    median, most = middle_and_most(group, length, counts)
    length *= timed
    host = covered_by_group(group, start, np.add(start, length, out=length), size)
    host += sum_by(group[~timed], self_ns[~timed], size)

    example = np.zeros(size, np.int64)
    example[group] = np.arange(len(group), dtype=np.int32)
    used = np.flatnonzero(counts)
    sums = {key: sum_by(group, calls[key].to_numpy(), size)[used] for key in FIGURES[1:5]}
    table = calls.select(keys)[example[used]].cast(pl.String)
    figures = {"calls": counts[used], "host_ns": host[used], **sums}
    return ranked(table.with_columns(**figures, median_ns=median, max_ns=most), "true_ns")


def ranked(table: pl.DataFrame, column: str) -> pl.DataFrame:
    """Largest first, with ties in an order that does not depend on the reading."""
    texts = [name for name, dtype in table.schema.items() if dtype == pl.String]
    ties = [name for name in texts if name != column]
    return table.sort([column, *ties], descending=[column not in texts, *[False] * len(ties)])


def _groups(calls: pl.DataFrame, keys: Sequence[str]) -> tuple[Ints, int]:
    """Number the distinct values of some interned columns."""
    group, *others = (codes(calls[key].fill_null("")) for key in keys)
    for code in others:
        group = np.unique(group.astype(np.int64) << 32 | code, return_inverse=True)[1]
    return group, int(group.max(initial=0)) + 1
