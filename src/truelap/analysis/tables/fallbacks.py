"""What was accelerated and what fell back: the tables, their summary in words, and the gate."""

import textwrap
from collections.abc import Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from typing import Any

import polars as pl

from truelap.analysis.core.analysis import Table
from truelap.base.names import short_name
from truelap.base.units import counted, duration, share
from truelap.model.fallbacks import CALLS, Outcome
from truelap.model.recording import Recording

_CALLS = pl.Schema(
    dict.fromkeys(("system", "name", "outcome", "reason", "source", "fast", "slow"), pl.String())
    | {"calls": pl.Int64(), "ns": pl.Int64()}
)
_MAX_CAUSES = 5
_FELL_BACK = (Outcome.FALLBACK, Outcome.UNAVAILABLE)
_COMPILED = (Outcome.COMPILE, Outcome.RECOMPILE)

REFUSED = (*_FELL_BACK, Outcome.GRAPH_BREAK)
"""The kinds of cause that make a function one that fell back."""
_LONGEST_REASON = 160


def _sum(column: str, *outcomes: Outcome) -> pl.Expr:
    return pl.col(column).filter(pl.col("outcome").is_in([it.value for it in outcomes])).sum()


_FIGURES = {
    "accelerated_calls": _sum("calls", Outcome.ACCELERATED),
    "accelerated_ns": _sum("ns", Outcome.ACCELERATED),
    "fallback_calls": _sum("calls", *_FELL_BACK),
    "fallback_ns": _sum("ns", *_FELL_BACK, Outcome.COPY),
    "copy_ns": _sum("ns", Outcome.COPY),
    "not_covered_calls": _sum("calls", Outcome.NOT_COVERED),
    "not_covered_ns": _sum("ns", Outcome.NOT_COVERED),
    "on_purpose_calls": _sum("calls", Outcome.ON_PURPOSE),
    "on_purpose_ns": _sum("ns", Outcome.ON_PURPOSE),
    "graph_breaks": _sum("calls", Outcome.GRAPH_BREAK),
    "recompiles": _sum("calls", Outcome.RECOMPILE),
    "recompile_ns": _sum("ns", Outcome.RECOMPILE),
    "compile_ns": _sum("ns", *_COMPILED),
}
_CAUSE = pl.Struct(
    {"kind": pl.String, "reason": pl.String, "source": pl.String, "count": pl.Int64, "ns": pl.Int64}
)


def _fallback_table(recording: Recording) -> pl.DataFrame:
    """Return a row for each function of each system, by the time lost to fallbacks."""
    calls = _calls(recording)
    table = calls.group_by("system", "name").agg(
        **_FIGURES,
        fast=pl.col("fast").sort_by(pl.col("outcome") != Outcome.ACCELERATED.value).first(),
        slow=pl.col("slow").first(),
    )
    order = ("fallback_ns", "fallback_calls", "not_covered_ns", "accelerated_ns")
    table = table.sort(*(-pl.col(it) for it in order), "system", "name")
    by_function = _causes(calls)
    causes = [by_function.get(key, []) for key in table.select("system", "name").iter_rows()]
    reasons = [list(dict.fromkeys(it["reason"] for it in each if it["reason"])) for each in causes]
    return table.insert_column(6, pl.Series("reasons", reasons, pl.List(pl.String))).with_columns(
        pl.Series("causes", causes, pl.List(_CAUSE))
    )


def _line_table(recording: Recording) -> pl.DataFrame:
    """Return a row for each of the user's lines that made a call, in the order of the source."""
    sides = ("accelerated", "fallback", "not_covered", "on_purpose")
    lines = (
        _calls(recording)
        .filter(pl.col("outcome") != Outcome.GRAPH_BREAK.value)
        .group_by("source")
        .agg(**_FIGURES, names=pl.col("name").unique(maintain_order=True))
        .with_columns(
            calls=pl.sum_horizontal(f"{side}_calls" for side in sides),
            time_ns=pl.sum_horizontal(f"{side}_ns" for side in sides),
        )
        .filter(pl.col("calls") > 0)
    )
    file = pl.col("source").str.replace(r":\d+$", "")
    number = pl.col("source").str.extract(r":(\d+)$").cast(pl.Int64, strict=False)
    time = pl.col("time_ns")
    return lines.sort(file, number, nulls_last=True).select(
        *("source", "names", "calls", "time_ns"),
        pl.when(time > 0).then(pl.col("accelerated_ns") / time).alias("accelerated_share"),
        *(f"{side}_{figure}" for side in sides[:3] for figure in ("calls", "ns")),
        "compile_ns",
    )


def _calls(recording: Recording) -> pl.DataFrame:
    given = recording.tables.get(CALLS, pl.DataFrame())
    calls = pl.concat([_CALLS.to_frame(), given], how="diagonal_relaxed").select(*_CALLS)
    return calls.cast(_CALLS)


def _causes(calls: pl.DataFrame) -> dict[tuple[str, str], list[dict[str, Any]]]:
    """Return why each function's calls were not accelerated, fallbacks and the costliest first."""
    unremarkable = [Outcome.ACCELERATED.value, Outcome.COMPILE.value, Outcome.COPY.value]
    is_break = pl.col("outcome") == Outcome.GRAPH_BREAK.value
    is_refused = pl.col("outcome").is_in([it.value for it in REFUSED])
    sums = (
        calls.filter(~pl.col("outcome").is_in(unremarkable))
        .group_by("system", "name", "outcome", "reason", "source", maintain_order=True)
        .agg(pl.col("calls", "ns").sum())
        .sort(~is_break, ~is_refused, -pl.col("ns"), maintain_order=True)
    )
    causes: dict[tuple[str, str], list[dict[str, Any]]] = {}
    for system, name, kind, reason, source, count, ns in sums.iter_rows():
        reason = Outcome(kind).explained(reason)
        cause = {"kind": kind, "reason": reason, "source": source, "count": count, "ns": ns}
        causes.setdefault((system, name), []).append(cause)
    return causes


def refused_fallbacks(table: pl.DataFrame, allow: Iterable[str]) -> str:
    """Return a message that lists the fallbacks not in `allow`, or "" if there are none."""
    patterns = [allow] if isinstance(allow, str) else list(allow)
    lines, functions = [], 0
    for row in table.iter_rows(named=True):
        causes = [cause for cause in row["causes"] if cause["kind"] in REFUSED]
        if not causes or any(_allows(it, row["system"], row["name"]) for it in patterns):
            continue
        functions += 1
        lines.append(f"  {row['name']} ({row['system']}), {counted(row['fallback_calls'], 'call')}")
        causes = [cause for cause in causes if cause["reason"]] or causes
        for cause in causes[:_MAX_CAUSES]:
            where = f"{cause['source']}: " if cause["source"] else ""
            lines.append(f"    {where}{cause['reason'] or 'no reason was given'}")
        if rest := causes[_MAX_CAUSES:]:
            lines.append(f"    and {counted(len(rest), 'other reason')}")
    if not functions:
        return ""
    advice = "To accept one, name it in --allow, or in `allow` from Python."
    return "\n".join([f"{counted(functions, 'function')} fell back:", *lines, advice])


def _allows(pattern: str, system: str, name: str) -> bool:
    """Match a glob against a function's name, its class and its system."""
    spellings = (name, name.rpartition(".")[0] or name, system, f"{system}:{name}")
    return any(it == pattern or fnmatchcase(it, pattern) for it in spellings)


def fallback_headline(fallbacks: pl.DataFrame) -> str:
    """Return what fell back in words, or "" if no accelerator was seen."""
    if fallbacks.is_empty():
        return ""
    return " ".join([*_verdict(fallbacks), *_not_covered(fallbacks), *_compiling(fallbacks)])


def _verdict(table: pl.DataFrame) -> Iterator[str]:
    fell: list[dict[str, Any]] = []
    unavailable: list[dict[str, Any]] = []
    for row in table.filter(pl.col("fallback_calls") > 0).iter_rows(named=True):
        failed = any(cause["kind"] == Outcome.UNAVAILABLE for cause in row["causes"])
        (unavailable if failed else fell).append(row)
    for row in unavailable:
        yield f"{row['system']} could not load {short_name(row['name'])}."
    accelerated = _total(table, "accelerated_calls")
    if not fell:
        if accelerated and not unavailable:
            systems = table.filter(pl.col("accelerated_calls") > 0)["system"].unique().sort()
            calls = counted(accelerated, "call")
            yield f"Nothing fell back: {' and '.join(systems)} accelerated {calls}."
        return
    count, ns = (sum(row[key] for row in fell) for key in ("fallback_calls", "fallback_ns"))
    whole = ns + _total(table, "accelerated_ns")
    sentence = f"{count:,} of {counted(count + accelerated, 'call')} fell back"
    if ns:
        sentence += f", taking {duration(ns)}, {share(ns, whole)} of their time"
    yield f"{sentence}. {_worst(fell[0], alone=len(fell) == 1)}"


def _worst(row: Mapping[str, Any], *, alone: bool) -> str:
    lead = "It was" if alone and row["fallback_calls"] == 1 else "All were"
    lead = lead if alone else "The costliest was"
    sentence = f"{lead} {short_name(row['name'])} ({row['system']})"
    reasons = (it["reason"] for it in row["causes"] if it["kind"] in REFUSED and it["reason"])
    if reason := next(reasons, None):
        sentence += f": {textwrap.shorten(reason, _LONGEST_REASON, placeholder=' …')}"
    return sentence if sentence.endswith((".", "…")) else f"{sentence}."


def _not_covered(table: pl.DataFrame) -> Iterator[str]:
    if count := _total(table, "not_covered_calls"):
        lead = table.sort("not_covered_ns", descending=True).row(0, named=True)
        several = table.filter(pl.col("not_covered_calls") > 0).height > 1
        yield (
            f"{lead['system']} does not cover {short_name(lead['name'])}"
            f"{' and others' if several else ''}: {counted(count, 'call')}, "
            f"{duration(_total(table, 'not_covered_ns'))}."
        )


def _compiling(table: pl.DataFrame) -> Iterator[str]:
    if ns := _total(table, "compile_ns"):
        sentence = f"Compiling took {duration(ns)}"
        if recompiles := _total(table, "recompiles"):
            again = duration(_total(table, "recompile_ns"))
            sentence += f", {again} of it for {counted(recompiles, 'recompile')}"
        yield f"{sentence}."


def _total(table: pl.DataFrame, column: str) -> int:
    return int(table[column].sum())


FALLBACKS = Table("fallbacks", lambda analysis: _fallback_table(analysis.outline), key="fallbacks")
FALLBACK_LINES: Table[pl.DataFrame] = Table(
    "fallback_lines",
    lambda analysis: _line_table(analysis.outline),
    key="fallback_lines",
    in_json=lambda analysis, view: (
        view.grouping == "line" and not analysis[FALLBACK_LINES].is_empty()
    ),
)
