"""Operations on a recording's time: cut out a range of it, or remove pauses from it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from truelap.base.intervals import covered_before
from truelap.base.units import counted, duration
from truelap.errors import TruelapError
from truelap.model.notes import Note
from truelap.model.recording import Recording


@dataclass(frozen=True)
class TimeRange:
    """A half-open range of a recording's clock, in nanoseconds."""

    start: int
    end: int

    def overlaps(self, table: pl.DataFrame) -> pl.Series:
        """Return which rows of a table with times lie in the range, at least in part."""
        start, end = table["start_ns"], table["end_ns" if "end_ns" in table else "start_ns"]
        return (start < self.end) & ((end > self.start) | (start >= self.start))

    def cut(self, table: pl.DataFrame) -> pl.DataFrame:
        """Return the rows that overlap the range, trimmed to it."""
        times = pl.col("^(start|end)_ns$")
        return table.filter(self.overlaps(table)).with_columns(times.clip(self.start, self.end))


def without_pauses(recording: Recording, pauses: Sequence[Sequence[int]]) -> Recording:
    """Move every time back by the length of the pauses before it, which are sorted and disjoint."""
    starts, ends = np.array(pauses, np.int64).T

    def close_up(table: pl.DataFrame) -> pl.DataFrame:
        times = table.select("^(start|end)_ns$")
        return table.with_columns(ns - covered_before(starts, ends, ns.to_numpy()) for ns in times)

    return recording.map_timed(close_up)


def window_of(spans: pl.DataFrame, seconds: tuple[float, float] | None = None) -> TimeRange:
    """Return the range that the spans cover, or one given in `seconds` from their start."""
    first, last = spans.select(pl.col("start_ns").min(), pl.col("end_ns").max()).fill_null(0).row(0)
    if seconds is None:
        return TimeRange(first, last)
    window = TimeRange(*(first + round(min(edge * 1e9, last - first + 1)) for edge in seconds))
    if not window.overlaps(spans).any():
        raise TruelapError(
            f"nothing was recorded from {seconds[0]:g} s to {seconds[1]:g} s; give a range "
            f"within the profile's {(last - first) / 1e9:g} s"
        )
    return window


def excerpt(recording: Recording, window: TimeRange, origin: int) -> Recording:
    """Return what falls in a range, with a note on how its figures differ from the whole's."""
    start, end = recording.spans["start_ns"], recording.spans["end_ns"]
    crossing = [(start < edge) & (end > edge) for edge in (window.start, window.end)]
    message = (
        f"This is a slice of a longer profile, from {duration(window.start - origin)} to "
        f"{duration(window.end - origin)}. Trimmed "
        f"{counted(int((crossing[0] | crossing[1]).sum()), 'span')} at its edges; work launched "
        "before it has no recorded launch."
    )
    if any("start_ns" not in table for table in recording.tables.values()):
        message += " Totals that were recorded without times still describe the whole profile."
    return recording.map_timed(window.cut).with_notes(Note("range", message))
