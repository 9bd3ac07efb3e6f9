"""A slice of a recording's time."""

from dataclasses import dataclass, replace

import polars as pl

from truelap.base.units import counted, duration
from truelap.errors import TruelapError
from truelap.model.notes import Note
from truelap.model.recording import Recording


@dataclass(frozen=True)
class Window:
    """A stretch of a recording's clock."""

    start: int
    end: int

    def cut(self, table: pl.DataFrame) -> pl.DataFrame:
        """The rows that fall in the window, trimmed to it. A table with no times stays whole."""
        if not has_times(table):
            return table
        start, end = pl.col("start_ns"), pl.col("end_ns")
        if "end_ns" not in table:
            return table.filter(start.is_between(self.start, self.end, closed="left"))
        inside = (start < self.end) & ((end > self.start) | (start >= self.start))
        return table.filter(inside).with_columns(
            pl.col("start_ns", "end_ns").clip(self.start, self.end)
        )


def has_times(table: pl.DataFrame) -> bool:
    """Whether a table's rows lie on the recording's clock."""
    return "start_ns" in table


def window_of(spans: pl.DataFrame, seconds: tuple[float, float] | None = None) -> Window:
    """From the first of some spans to the last, or a range in seconds from the first."""
    first, last = spans.select(pl.col("start_ns").min(), pl.col("end_ns").max()).fill_null(0).row(0)
    if seconds is None:
        return Window(first, last)
    window = Window(*(first + round(min(it * 1e9, last - first + 1)) for it in seconds))
    if window.cut(spans.select("start_ns", "end_ns")).is_empty():
        raise TruelapError(
            f"nothing was recorded from {seconds[0]:g} s to {seconds[1]:g} s; give a range "
            f"within the profile's {(last - first) / 1e9:g} s"
        )
    return window


def excerpt(recording: Recording, window: Window, origin: int) -> Recording:
    """What falls in a window, with a note on how its figures differ from the whole's."""
    start, end = recording.spans["start_ns"], recording.spans["end_ns"]
    crossing = [(start < edge) & (end > edge) for edge in (window.start, window.end)]
    message = (
        f"This is a slice of a longer profile, from {duration(window.start - origin)} to "
        f"{duration(window.end - origin)}. Trimmed "
        f"{counted(int((crossing[0] | crossing[1]).sum()), 'span')} at its edges; work launched "
        "before it has no recorded launch."
    )
    if not all(map(has_times, recording.tables.values())):
        message += " Totals that were recorded without times still describe the whole profile."
    tables = {name: window.cut(table) for name, table in recording.tables.items()}
    cut = replace(recording, spans=window.cut(recording.spans), tables=tables)
    return cut.with_notes(Note("range", message))
