"""The analysis of many ranks, which need not fit in memory together.

Each rank is analysed on its own, perhaps in another process, and sends back only its small tables.
Their declarations say how to merge them. The first pass computes every table of the default
report. Any other, such as `--by kernel`, costs another pass when it is asked for.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Protocol, TypeVar

import polars as pl

from truelap.analysis.catalogue import BY_NAME, TABLES
from truelap.analysis.core.analysis import Analysis, Table
from truelap.analysis.snapshot import from_snapshot
from truelap.model.notes import Note
from truelap.model.recording import Recording, by_rank, side_by_side

T = TypeVar("T")


class Ranks(Protocol):
    """Recordings, one or more for each rank, that can be read one at a time."""

    def map(self, reduce: Callable[[Recording], T], only: int | None = None) -> list[tuple[int, T]]:
        """Return each recording's rank and `reduce(recording)`, for all ranks or `only` one."""

    def whole(self) -> Recording:
        """Return all the ranks as one recording."""

    @property
    def notes(self) -> tuple[Note, ...]:
        """The notes about the whole set, which are known once it has been mapped."""


@dataclass(frozen=True)
class _RanksInMemory:
    recording: Recording
    notes: tuple[Note, ...] = ()

    def map(self, reduce: Callable[[Recording], T], only: int | None = None) -> list[tuple[int, T]]:
        ranks = by_rank(self.recording)
        return [(rank or 0, reduce(each)) for rank, each in ranks if only in (None, rank)]

    def whole(self) -> Recording:
        return self.recording


def analyse(recording: Recording, communication: str | None = None) -> Analysis:
    """Return the analysis of a recording, whether it has one rank or many."""
    if recording.tracks["rank"].n_unique() > 1:
        return MergedAnalysis(_RanksInMemory(recording), communication)
    return from_snapshot(recording, communication)


class MergedAnalysis(Analysis):
    """The tables of many ranks. Only what needs single spans reads them all at once."""

    is_merged = True

    def __init__(self, ranks: Ranks, communication: str | None = None) -> None:
        self._ranks, self.communication = ranks, communication
        results = self._map(_first_pass)
        outlines = [result.outline.with_rank(rank) for rank, result in results]
        super().__init__(side_by_side(outlines).with_notes(*ranks.notes), communication)
        self._first_pass = [(rank, result.tables) for rank, result in results]
        self.span_count = sum(result.spans for _, result in results)
        self.several_ranks = len({rank for rank, _ in results}) > 1

    @cached_property
    def recording(self) -> Recording:
        """Every rank's spans together."""
        return self._ranks.whole()

    def on_rank(self, rank: int, function: Callable[[Analysis], T]) -> list[T]:
        """Apply a picklable function to the analysis of each recording of one rank."""
        return [result for _, result in self._map(function, rank)]

    def _map(
        self, function: Callable[[Analysis], T], only: int | None = None
    ) -> list[tuple[int, T]]:
        return self._ranks.map(partial(_apply, function, self.communication), only)

    def _compute(self, table: Table[T]) -> T:
        if table.merge is None:
            return table.compute(self)
        if table.cached:
            parts = [(rank, tables[table.name]) for rank, tables in self._first_pass]
        else:
            parts = self._map(partial(_table_named, table.name))
        parts.sort(key=lambda part: part[0])
        labelled = (rows.with_columns(rank=pl.lit(rank, pl.Int64)) for rank, rows in parts)
        return table.merge(pl.concat(labelled, how="vertical_relaxed", rechunk=True))


@dataclass(frozen=True, eq=False)
class _FirstPass:
    """What a rank sends back. Its size grows with names and steps, not with events."""

    tables: dict[str, pl.DataFrame]
    spans: int
    outline: Recording


def _apply(function: Callable[[Analysis], T], communication: str | None, recording: Recording) -> T:
    return function(Analysis(recording, communication))


def _first_pass(analysis: Analysis) -> _FirstPass:
    tables = {table.name: analysis[table] for table in TABLES if table.cached and table.merge}
    spans = analysis.recording.spans
    return _FirstPass(tables, spans.height, replace(analysis.recording, spans=spans.clear()))


def _table_named(name: str, analysis: Analysis) -> pl.DataFrame:
    """Look a table up by name, since its declaration cannot be pickled."""
    rows: pl.DataFrame = analysis[BY_NAME[name]]
    return rows
