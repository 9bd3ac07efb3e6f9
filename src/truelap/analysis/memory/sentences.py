"""What a report says of memory, in words."""

from collections.abc import Iterator, Mapping
from typing import Any

import polars as pl

from truelap.analysis.core.analysis import Analysis
from truelap.analysis.memory.history import BEFORE
from truelap.analysis.memory.table import MEMORY, readings_of
from truelap.base.names import path_end, short_name
from truelap.base.units import share, size
from truelap.model.memory import HOST, MEMORY_READINGS, USES
from truelap.model.notes import Note

_PHASES = {
    "input": "while loading data",
    "forward": "in the forward pass",
    "evaluation": "while evaluating",
    "backward": "in the backward pass",
    "optimiser": "in the optimiser",
}
_WORTH_NAMING = 0.005
_NEARLY = 0.99
_MISSED = 1.2


def leading_row(analysis: Analysis) -> dict[str, Any] | None:
    """Return the row with the highest peak among those that can be divided, a device's first."""
    rows = analysis[MEMORY].filter(pl.col("at_peak").list.len() > 0)
    order = (pl.col("out_of_memory").is_null(), pl.col("device").is_null(), -pl.col("peak_bytes"))
    return next(rows.sort(order, maintain_order=True).iter_rows(named=True), None)


def lines_at_peak(analysis: Analysis) -> pl.DataFrame:
    """Return the `source` and `bytes` of each part of the leading peak."""
    row = leading_row(analysis)
    return pl.DataFrame(row["at_peak"] if row else [], {"source": str, "bytes": int})


def is_about_memory(analysis: Analysis) -> bool:
    """Return whether memory was the point of the recording: a snapshot, or `run --memory`."""
    is_live = MEMORY_READINGS in analysis.outline.tables
    return (is_live or not analysis.span_count) and leading_row(analysis) is not None


def place_of(analysis: Analysis, row: Mapping[str, Any]) -> str:
    """Return a row's device, with its rank if there are several."""
    rank = f" of rank {row['rank']}" if analysis.several_ranks else ""
    return ("the host" if row["name"] == HOST else row["name"]) + rank


def failure_sentence(analysis: Analysis) -> str:
    """Return where memory ran out, or "" if it did not."""
    failed = analysis[MEMORY].drop_nulls("out_of_memory").head(1).to_dicts()
    return "".join(f"Out of memory on {place_of(analysis, row)}." for row in failed)


def saving_sentence(analysis: Analysis) -> str:
    """Return what would lower the leading peak. A failure's finding has advice of its own."""
    row = leading_row(analysis)
    return row["advice"] or "" if row and not row["out_of_memory"] else ""


def peak_sentence(analysis: Analysis) -> str:
    """Return how high the peak was, when it came, and what held it, or "" if that is unknown."""
    if not (row := leading_row(analysis)):
        return ""
    verb = "Memory grows by at most" if row["measure"] == "growth" else "Tensors peak at"
    of = (
        f" of {size(row['capacity_bytes'])}"
        if row["capacity_bytes"] and row["name"] != HOST
        else ""
    )
    when = [
        row["peak_step"] and f"in step {short_name(row['peak_step'], 30)}",
        _PHASES.get(row["peak_phase"]),
        row["peak_op"] and f"at {short_name(row['peak_op'], 40)}",
    ]
    sentence = ", ".join(
        filter(None, [f"{verb} {size(row['peak_bytes'])}{of} on {place_of(analysis, row)}", *when])
    )
    if row["peak_source"]:
        sentence += f", from {path_end(row['peak_source'])}"
    uses = listed_uses({part["use"]: part["bytes"] for part in row["at_peak_by_use"]})
    return f"{sentence}: {uses}." if uses else f"{sentence}."


def listed_uses(by_use: Mapping[str, int]) -> str:
    """Return the parts of a total in words, or "" if nothing is known of them."""
    least = _WORTH_NAMING * sum(by_use.values())
    parts = {use: held for use, held in by_use.items() if held > least}
    if not parts.keys() & USES[:-1]:
        return ""
    listed = [f"{use} {size(held)}" for use, held in parts.items() if use != BEFORE]
    if BEFORE in parts:
        listed.append(f"and {size(parts[BEFORE])} from before the recording")
    return ", ".join(listed)


def memory_notes(analysis: Analysis) -> Iterator[Note]:
    """Yield a note for what the leading peak leaves unexplained."""
    if not (row := leading_row(analysis)):
        return
    peak, older = (
        row["peak_bytes"],
        {it["source"]: it["bytes"] for it in row["at_peak"]}.get(BEFORE, 0),
    )
    if row["measure"] == "growth":
        yield Note("memory", "This trace has no totals of memory, so only its growth is known.")
    elif 2 * older > peak and not analysis.span_count:
        yield Note(
            "memory",
            f"{share(older, peak)} of the peak was allocated before the history began. For its "
            "lines, call `_record_memory_history()` before the model is built.",
        )
    if is_about_memory(analysis) and (missed := _missed_peak(analysis, row)):
        yield Note("memory", missed)


def _missed_peak(analysis: Analysis, row: Mapping[str, Any]) -> str:
    """Return a sentence on a peak that the run's readings show, and its allocations do not."""
    readings = readings_of(analysis, row["name"]).with_columns(pl.col("step").backward_fill())
    # A reading tells of the time since the one before it.
    since, until = pl.col("time_ns").shift(fill_value=0), pl.col("time_ns")
    windows = analysis.outline.metadata.get("windows", ())
    overlaps = ((since < it["end_ns"]) & (until > it["start_ns"]) for it in windows)
    inside = readings.filter(pl.any_horizontal(False, *overlaps))["peak"].to_numpy().max(initial=0)
    if not inside:
        return ""
    # What one step allocates is often still held as the next begins, a little higher.
    highest = readings["peak"].to_numpy().max()
    step = readings.filter(pl.col("peak") >= _NEARLY * highest)["step"][0]
    if highest > _MISSED * inside:
        hint = (
            "--delay and --duration choose one"
            if step is None
            else f"try --steps {step}:{step + 1}"
        )
        return f"Memory was {size(highest - inside)} higher outside the recorded window: {hint}."
    if row["name"] != HOST and inside > _MISSED * row["peak_bytes"]:
        return f"With temporaries that were not recorded, the peak was {size(int(inside))}."
    return ""
