"""Every table of a profile, each worked out once and only when it is asked for."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import polars as pl

from truelap.analysis.core.attribution import Books
from truelap.analysis.findings import RULES, fallback
from truelap.analysis.findings.finding import Finding, finding_table
from truelap.analysis.headline import headline, total_ns
from truelap.analysis.tables.caveats import caveats
from truelap.analysis.tables.devices import device_table, kernel_table, work_totals
from truelap.analysis.tables.fallback_headline import fallback_headline
from truelap.analysis.tables.fallbacks import fallback_line_table, fallback_table
from truelap.analysis.tables.laps import lap_table
from truelap.analysis.tables.onnx import latency_headline, node_table
from truelap.analysis.tables.operators import operator_table, ranked, shape_table
from truelap.analysis.tables.scopes import line_table, module_table, scope_table
from truelap.analysis.tables.steps import step_table
from truelap.analysis.tables.threads import thread_table, wall_by_rank
from truelap.analysis.tables.waits import wait_table
from truelap.analysis.view import View
from truelap.model.notes import Note
from truelap.model.recording import Recording

VIEWS: dict[str, Callable[[Books], pl.DataFrame]] = {
    "op": operator_table,
    "kernel": kernel_table,
    "shape": shape_table,
    "scope": scope_table,
    "line": line_table,
    "module": module_table,
    "node": node_table,
}


class Tables:
    """The analysis of one recording."""

    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self.views: dict[str, pl.DataFrame] = {}

    @cached_property
    def books(self) -> Books:
        """What all the tables are drawn from."""
        return Books(self.recording)

    @cached_property
    def outline(self) -> Recording:
        """The recording, for those who need none of its spans."""
        return self.recording

    @property
    def has_timeline(self) -> bool:
        """Whether `books` and `spans` can be had at a reasonable cost."""
        return True

    def view(self, by: str = "op") -> pl.DataFrame:
        """True time by one of `VIEWS`."""
        if by not in self.views:
            self.views[by] = self._make_view(by)
        return self.views[by]

    def rows(self, view: View) -> pl.DataFrame:
        """Every row of a view, in its order."""
        table = self.view(view.by)
        return ranked(table, view.column) if view.column else table

    @cached_property
    def total_ns(self) -> int:
        """The time of which shares are given."""
        return total_ns(self.view())

    @cached_property
    def waits(self) -> pl.DataFrame:
        """One row for each place from which the host blocked."""
        return wait_table(self.books)

    @cached_property
    def laps(self) -> pl.DataFrame:
        """One row for each lap."""
        return lap_table(self.outline)

    @cached_property
    def fallbacks(self) -> pl.DataFrame:
        """One row for each function that an accelerator was asked to run."""
        return fallback_table(self.outline)

    @cached_property
    def fallback_lines(self) -> pl.DataFrame:
        """The same calls, by the user's line."""
        return fallback_line_table(self.outline)

    @cached_property
    def findings(self) -> pl.DataFrame:
        """What to change, by cost."""
        return finding_table([*self.timeline_findings, *fallback.find(self)])

    @cached_property
    def timeline_findings(self) -> list[Finding]:
        """The findings that need the spans."""
        return [finding for rule in RULES for finding in rule(self)]

    @cached_property
    def ranks(self) -> pl.DataFrame:
        """One row for each rank, where there are several."""
        return pl.DataFrame()

    @cached_property
    def steps(self) -> pl.DataFrame:
        """One row for each step that the recording marks."""
        return step_table(self.books)

    @property
    def several_ranks(self) -> bool:
        """Whether rows need to say which rank they are of."""
        return len(self.walls) > 1

    @cached_property
    def threads(self) -> pl.DataFrame:
        """One row for each host thread."""
        return thread_table(self.books.timeline)

    @cached_property
    def device_work(self) -> dict[str, dict[str, int]]:
        """The count and time of each kind of device work."""
        return work_totals(self.books.timeline)

    @cached_property
    def devices(self) -> pl.DataFrame:
        """One row for each device, idle for whatever part of its rank's time it was not busy."""
        devices = device_table(self.books.timeline)
        wall = pl.Series([self.walls[rank] for rank in devices["rank"]], dtype=pl.Int64)
        return devices.select("rank", "device", "busy_ns", "name").insert_column(
            3, (wall - devices["busy_ns"]).alias("idle_ns")
        )

    @property
    def wall_ns(self) -> int:
        """How long the longest rank was recorded for."""
        return max(self.walls.values(), default=0)

    @cached_property
    def notes(self) -> tuple[Note, ...]:
        """The recording's notes, then those of the analysis."""
        return (*self.outline.notes, *self.caveats)

    @cached_property
    def caveats(self) -> tuple[Note, ...]:
        """The notes of the analysis."""
        return tuple(caveats(self.books, self.waits))

    @cached_property
    def headline(self) -> str:
        """The answer in words."""
        times = self.devices.select("busy_ns", "idle_ns").iter_rows()
        busiest = max((busy / (busy + idle) for busy, idle in times if busy), default=0.0)
        parts = [
            latency_headline(self.outline),
            headline(self.view(), self.waits, busiest),
            fallback_headline(self.fallbacks),
        ]
        return (
            " ".join(filter(None, parts))
            or "No operator was recorded, and no accelerator was called."
        )

    @cached_property
    def spans(self) -> pl.DataFrame:
        """Every span, with where it ran and its own share of the operator table's figures."""
        spans, tracks = self.recording.spans, self.recording.tracks
        places = tracks.select("rank", "pid", "tid", "device")[spans["track"]]
        figures = self.books.ledger.table(np.arange(spans.height))
        return places.hstack(spans.drop("track")).hstack(figures)

    def _make_view(self, by: str) -> pl.DataFrame:
        return VIEWS[by](self.books)

    @cached_property
    def walls(self) -> dict[int, int]:
        """How long each rank was recorded for."""
        return wall_by_rank(self.books.timeline)
