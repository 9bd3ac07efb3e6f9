"""The operator table, and what the other tables that divide true time share with it."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from truelap.analysis.core.analysis import Analysis, Column, Table, Unit, largest_first
from truelap.analysis.core.attribution import BACKWARD, OUTSIDE, UNLAUNCHED, Attribution, Totals
from truelap.analysis.core.timeline import Timeline
from truelap.base import intervals
from truelap.base.intervals import Ints
from truelap.model.kinds import MARKS, RUNTIME_CALLS, Kind
from truelap.model.recording import codes, interned, renamed

PYTHON = "Python outside operators"
OUTSIDE_OPERATORS = "[outside operators]"
WAITING_FOR_BACKWARD = "[waiting for backward]"
LAUNCH_NOT_RECORDED = "[launch not recorded]"

UNOWNED_ROWS = [OUTSIDE_OPERATORS, WAITING_FOR_BACKWARD]
FIGURES = ("host_ns", "self_ns", "device_ns", "waited_ns", "true_ns", "median_ns", "max_ns")

CALLS = Column("calls", "calls", Unit.COUNT, "How many times it ran.")
MEDIAN = Column("median_ns", "median", meaning="The median call.", extra=True)
MAX = Column("max_ns", "max", meaning="The longest call.", extra=True)
_TRUE_TIME = (
    Column("true_ns", "true", meaning="Self time, less its waits, plus the waits that it caused."),
    Column("share", "share", Unit.SHARE, "Its part of all the true time."),
    CALLS,
    Column("host_ns", "host", meaning="What a plain timer sees, children included."),
    Column("self_ns", "self", meaning="Host time less that of its children.", extra=True),
    Column("device_ns", "device", meaning="The device work that it launched itself."),
    Column("waited_ns", "waited", meaning="The time that it waited for other operators' work."),
    MEDIAN,
    MAX,
)
_SPARE_NAMES = {
    OUTSIDE: OUTSIDE_OPERATORS,
    BACKWARD: WAITING_FOR_BACKWARD,
    UNLAUNCHED: LAUNCH_NOT_RECORDED,
}
_STEP_NUMBER = re.compile(
    r"\s*#\d+$|(?:(?<=step)|(?<=iter)|(?<=iteration)|(?<=epoch))[\s_:=-]*\d+$", re.IGNORECASE
)


def _operator_table(attribution: Attribution) -> pl.DataFrame:
    """Return a row for each operator's name, and bracketed rows for all other host time.

    `source` is the user's line that accounts for most of a row's true time, where one is known.
    """
    calls = operator_calls(attribution)
    table = sum_calls(attribution.timeline, calls, ["name"])
    if not attribution.locations.has_lines:
        return table.with_columns(source=pl.lit(None, pl.String))
    calls = calls.filter("timed")
    lines = (
        calls.with_columns(source=attribution.locations.sources(calls["owner"].to_numpy()))
        .drop_nulls("source")
        .group_by("name", "source")
        .agg(pl.sum("true_ns"))
        .cast({"name": pl.String})
    )
    leading = largest_first(lines, "true_ns").unique("name", keep="first").drop("true_ns")
    return table.join(leading, on="name", how="left", maintain_order="left")


def _shape_table(attribution: Attribution) -> pl.DataFrame:
    """Return the operator table with each operator split by its input shapes."""
    calls = operator_calls(attribution)
    return sum_calls(
        attribution.timeline,
        with_span_column(attribution, calls, "detail", "shape"),
        ["name", "shape"],
    )


def operator_calls(attribution: Attribution) -> pl.DataFrame:
    """Return every call behind the operator table: its `owner`, row `name` and times."""
    timeline, totals = attribution.timeline, attribution.totals()
    has_row = timeline.kind == Kind.OPERATOR
    has_row |= totals.self_ns[: len(timeline)] > 0
    has_row[attribution.launcher[attribution.launcher >= 0]] = True
    spare = [it for it in _SPARE_NAMES if totals.self_ns[it] or (attribution.launcher == it).any()]
    owners = np.concatenate((intervals.places(has_row), spare), dtype=np.int32, casting="unsafe")
    is_operator = np.append(timeline.kind[has_row] == Kind.OPERATOR, np.zeros(len(spare), bool))
    return call_table(totals, owners, row_names(timeline, owners)).with_columns(timed=is_operator)


def call_table(totals: Totals, owners: Ints, names: pl.Series) -> pl.DataFrame:
    """Return owners with their names and times. Add `timed` to pass them to `sum_calls`."""
    return totals.table(owners).with_columns(owner=owners, name=names)


def with_span_column(
    attribution: Attribution, calls: pl.DataFrame, column: str, alias: str
) -> pl.DataFrame:
    """Add a column of the spans table to some calls. It is null for the spare owners."""
    return calls.with_columns(
        attribution.timeline.column(column, calls["owner"].to_numpy()).alias(alias)
    )


def row_names(timeline: Timeline, owners: Ints) -> pl.Series:
    """Return the name of the operator table's row in which each owner's time appears."""
    parts = (_row_names(timeline, owners[it]) for it in intervals.batches(len(owners), 1 << 19))
    return pl.concat([*parts], rechunk=True)


def _row_names(timeline: Timeline, owners: Ints) -> pl.Series:
    names = timeline.column("name", owners)
    kind = np.where(owners < 0, np.uint8(len(Kind)), timeline.kind.take(owners, mode="clip"))
    spare = np.flatnonzero(owners < 0)
    spare_names = [_SPARE_NAMES.get(-owner, "") for owner in range(1 - min(_SPARE_NAMES))]
    # The bracketed names go after the spans' own, and one gather picks from them all.
    choices, choice = [names], np.arange(len(owners), dtype=np.uint32)

    def offer(places: Ints, offered: pl.Series) -> None:
        choice[places] = sum(map(len, choices)) + np.arange(len(places))
        choices.append(offered.alias("name"))

    offer(spare, interned(spare_names, -owners[spare]))
    for kinds, bracket in (
        (RUNTIME_CALLS, lambda name: f"[{name}]"),
        (MARKS, lambda name: f"[in {without_step_number(name)}]"),
    ):
        if len(places := np.flatnonzero(intervals.among(kind, kinds))):
            offer(places, renamed(names.gather(places), bracket))
    return pl.concat(choices).gather(choice)


def outside_row(analysis: Analysis) -> str:
    """Return the words for the time outside operators. Runtime calls alone may not be Python's."""
    is_any_language = analysis[OPS]["device_ns"].sum() and not has_operator_rows(analysis)
    return "[host code]" if is_any_language else f"[{PYTHON}]"


def in_words(analysis: Analysis, name: pl.Expr) -> pl.Expr:
    """Return the names of rows, with the bracketed ones that stand for a cause in plain words."""
    name = name.str.replace(r"^\[(outside operators|in ProfilerStep)\]$", outside_row(analysis))
    return name.str.replace(r"^\[in enumerate\(Data.*", "[loading data]")


def without_step_number(name: str) -> str:
    """Remove the number from a name such as `ProfilerStep#12`, so that steps add up."""
    return _STEP_NUMBER.sub("", name) or name


def sum_calls(timeline: Timeline, calls: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame:
    """Sum calls, given in the spans' order, into one row for each value of the keys.

    Where a call is `timed`, its host time is its whole span; elsewhere, its self time.
    """
    timed, owner, self_ns = (calls[key].to_numpy() for key in ("timed", "owner", "self_ns"))
    group, size = _groups(calls, keys)
    counts = np.bincount(group, minlength=size)
    length = intervals.in_batches(
        lambda is_timed, rows, own: np.where(is_timed, timeline.lengths(rows), own),
        *(timed, owner, self_ns),
    )
    median, most = intervals.median_and_max(group, length, counts)
    length *= timed
    start = timeline.start[owner.clip(0)]
    host = intervals.covered_by_group(group, start, np.add(start, length, out=length), size)
    host += intervals.sum_by(group[~timed], self_ns[~timed], size)

    example = np.zeros(size, np.int64)
    example[group] = np.arange(len(group), dtype=np.int32)
    used = np.flatnonzero(counts)
    sums = {key: intervals.sum_by(group, calls[key].to_numpy(), size)[used] for key in FIGURES[1:5]}
    table = calls.select(keys)[example[used]].cast(pl.String)
    figures = {"calls": counts[used], "host_ns": host[used], **sums}
    return largest_first(table.with_columns(**figures, median_ns=median, max_ns=most), "true_ns")


def _groups(calls: pl.DataFrame, keys: Sequence[str]) -> tuple[Ints, int]:
    """Return a group number for each call, by its interned keys, and the number of groups."""
    group, *others = (codes(calls[key].fill_null("")) for key in keys)
    for code in others:
        group = np.unique(group.astype(np.int64) << 32 | code, return_inverse=True)[1]
    return group, int(group.max(initial=0)) + 1


def view_table(
    by: str,
    compute: Callable[[Attribution], pl.DataFrame],
    title: str,
    noun: str,
    columns: tuple[Column, ...] = _TRUE_TIME,
) -> Table[pl.DataFrame]:
    """Declare a table that `--by` selects. Its rows are ordered by the first of `columns`."""
    return Table(
        f"{by}s",
        lambda analysis: compute(analysis.attribution),
        merge=lambda stacked: merge_view(stacked.drop("rank"), columns[0].key),
        key=f"{by}s",
        in_json=lambda analysis, view: view.grouping == by,
        by=by,
        title=title,
        columns=(Column("name", noun, Unit.TEXT), *columns),
    )


def merge_view(rows: pl.DataFrame, order: str) -> pl.DataFrame:
    """Add up the ranks' rows. Medians cannot be added, so take their median, weighted by calls."""
    keys = [key for key in ("name", "shape") if key in rows]

    def merged(column: str) -> pl.Expr:
        if column == "median_ns":
            calls = pl.col("calls").sort_by(column, "calls")
            return pl.col(column).sort().filter(2 * calls.cum_sum() >= calls.sum()).first()
        if column == "max_ns":
            return pl.max(column)
        is_number = rows[column].dtype.is_numeric()
        return pl.sum(column) if is_number else pl.col(column).drop_nulls().first()

    others = [merged(column) for column in rows.columns if column not in keys]
    summed = largest_first(rows, order).group_by(keys).agg(others)
    return largest_first(summed.select(rows.columns), order)


def has_operator_rows(analysis: Analysis) -> bool:
    """Return whether the table of operators has any, beside its bracketed rows."""
    return not analysis[OPS]["name"].str.starts_with("[").all()


def _total_ns(analysis: Analysis) -> int:
    return int(analysis[OPS].filter(pl.col("name") != WAITING_FOR_BACKWARD)["true_ns"].sum())


OPS = replace(
    view_table("op", _operator_table, "Operators", "operator"),
    cached=True,
    to_json=lambda rows: rows.drop("source").to_dicts(),
    in_json=lambda analysis, view: True,
)
OP_SOURCES = Table(
    "op_sources",
    lambda analysis: analysis[OPS].select("name", "source").drop_nulls(),
    key="op_sources",
)
SHAPES = view_table("shape", _shape_table, "Operators and input shapes", "operator")
TOTAL_NS = Table("total_ns", _total_ns)
"""The time of which shares are given. It leaves out the wait for backward, which counts twice."""
