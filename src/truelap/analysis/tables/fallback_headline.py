"""The sentences of a profile's summary that are about fallbacks."""

import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

import polars as pl

from truelap.analysis.tables.fallbacks import REFUSED
from truelap.base.names import short_name
from truelap.base.units import counted, duration, share
from truelap.model.fallbacks import Outcome

_LONGEST_REASON = 160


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
