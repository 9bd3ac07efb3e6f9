"""Decide which of an ONNX Runtime session's runs count, and sum up the session."""

import statistics
from collections.abc import Iterator

import polars as pl

from truelap.base.units import counted, duration
from truelap.model.notes import Note
from truelap.model.onnx.sessions import CPU, SessionInfo, short_provider, stall_limit
from truelap.readers.formats.chrome.ort.flat import IS_CREATION, IS_NODE, IS_RUN, IS_WORK

_STALL_SLACK = 2.0
"""Generous, since nothing is known of how the runs in a file were made."""
_MIN_RUNS_TO_JUDGE = 5
_MIN_STALL_NS = 1_000_000
_MIN_WARM_UP_NS = 10_000_000
_TRUNCATED = Note(
    "cut-off",
    "ONNX Runtime stopped recording at its cap on events, so the last run is "
    "incomplete and any later ones are missing.",
)
_SESSION = pl.Schema(
    {
        "model": pl.String(),
        "providers": pl.String(),
        **dict.fromkeys(["creation_ns", "first_run_ns", "runs", "median_ns"], pl.Int64()),
    }
)


def mark_counted(table: pl.DataFrame, info: SessionInfo) -> tuple[pl.DataFrame, list[Note]]:
    """Add the column `counted`. In a live program everything counts: it was the program's time."""
    notes = [_TRUNCATED] if (table["name"] == "profile_truncated").any() else []
    if info.since_ns is not None:
        return table.with_columns(counted=True), notes
    left_out = info.left_out
    if left_out is None:
        left_out = _stalled(table)
        notes += _run_notes(table, left_out)
    created = table.select(pl.col("end_ns").filter(IS_CREATION).max()).item()
    outside = pl.col("run").is_null() & (IS_CREATION | (pl.col("start_ns") < (created or 0)))
    skipped = pl.col("run").is_in(list(left_out)).fill_null(False)
    return table.with_columns(counted=~(outside | skipped)), notes


def session_row(table: pl.DataFrame, info: SessionInfo) -> pl.DataFrame:
    """Return the session's row: its creation and first run, apart from the runs after it."""
    runs = table.filter(IS_RUN).sort("run")
    later = runs.filter("counted", pl.col("run") > 0)["duration_ns"].to_list()
    used = table.filter(IS_NODE)["provider"].drop_nulls().unique(maintain_order=True)
    cpu_last = sorted(info.providers or used, key=lambda name: name == CPU)
    creation = table.filter(IS_CREATION)["duration_ns"]
    row = (
        info.model,
        ", ".join(map(short_provider, cpu_last)),
        creation.sum() if len(creation) else None,
        runs.filter(run=0)["duration_ns"].first(),
        runs["counted"].sum(),
        round(statistics.median(later)) if later else None,
    )
    return pl.DataFrame([row], schema=_SESSION, orient="row")


def _stalled(table: pl.DataFrame) -> list[int]:
    """Return the runs that took far longer than others with the same nodes and shapes."""
    call = pl.struct(pl.col("node", "input_type_shape").to_physical()).hash() % 2**32
    work = table.filter(IS_NODE).group_by("run").agg(work=call.sum())
    alike = table.filter(IS_RUN).join(work, on="run").group_by("work").agg("run", "duration_ns")
    stalled = []
    for _, runs, times in alike.filter(pl.col("run").list.len() >= _MIN_RUNS_TO_JUDGE).iter_rows():
        limit, usual = stall_limit(times, _STALL_SLACK), statistics.median(times)
        stalled += [
            run
            for run, ns in zip(runs, times, strict=True)
            if ns > limit and ns - usual >= (_MIN_STALL_NS if run else _MIN_WARM_UP_NS)
        ]
    return sorted(stalled)


def _run_notes(table: pl.DataFrame, stalled: list[int]) -> Iterator[Note]:
    times = table.filter(IS_RUN).sort("run")["duration_ns"].to_list()
    if table.filter(IS_NODE).is_empty():
        yield Note("no-runs", "ONNX Runtime recorded no node: the session was never run.")
    if len(times) < 2:
        return
    usual = statistics.median(times[1:])
    if stalled:
        first = ", the first run among them" if 0 in stalled and len(stalled) > 1 else ""
        what = "the first run" if stalled == [0] else counted(len(stalled), "stalled run")
        yield Note(
            "stalled",
            f"Left out {what} of {len(times):,}{first}: up to "
            f"{duration(max(times[run] for run in stalled))}, where {duration(usual)} is usual.",
        )
    if 0 not in stalled and times[0] - usual > max(sum(times[1:]) / 4, 2 * usual):
        slowest = _slowest_in_later_runs(table)
        yield Note(
            "first-run",
            f"The figures include the first run, which took {duration(times[0])} where later "
            f"ones took {duration(usual)}.{slowest} More runs would set it apart.",
        )


def _slowest_in_later_runs(table: pl.DataFrame) -> str:
    later = table.filter(pl.col("run") > 0)
    work = later.filter(IS_WORK).select("duration_ns", row="launch")
    nodes = later.filter(IS_NODE).select("row", "op_name", "self_ns")
    if work.height:
        nodes = nodes.join(work, on="row").with_columns(self_ns="duration_ns")
    totals = nodes.group_by("op_name", maintain_order=True).agg(pl.col("self_ns").sum())
    leader = totals.sort("self_ns", maintain_order=True)["op_name"].last()
    where = " on the device" if work.height else ""
    return f" In those, {leader!s} took longest{where}." if leader else ""
