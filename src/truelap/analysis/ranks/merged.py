"""The tables of many ranks, merged from each rank's summary."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import Protocol, TypeVar

import polars as pl

from truelap.analysis.core.activity import Times
from truelap.analysis.core.analysis import Tables
from truelap.analysis.findings.finding import Finding
from truelap.analysis.ranks.stragglers import find_straggler, match
from truelap.analysis.ranks.summary import doing_in, summarise, view_of
from truelap.analysis.snapshot import from_snapshot
from truelap.analysis.tables.operators import ranked
from truelap.base.units import counted
from truelap.model.notes import Note
from truelap.model.recording import Recording, by_rank, side_by_side

T = TypeVar("T")

_MOST_SPANS_AT_ONCE = 10_000_000


class Ranks(Protocol):
    """Recordings, one or more a rank, which need not fit in memory together."""

    def map(self, reduce: Callable[[Recording], T], only: int | None = None) -> list[tuple[int, T]]:
        """Each recording's rank and reduction, for all ranks or `only` one."""

    def whole(self) -> Recording:
        """All of them at once."""

    @property
    def notes(self) -> tuple[Note, ...]:
        """What is to be said of the whole set, once it has been mapped."""


class RanksInMemory:
    """The ranks of one recording."""

    notes = ()

    def __init__(self, recording: Recording) -> None:
        self._recording = recording

    def map(self, reduce: Callable[[Recording], T], only: int | None = None) -> list[tuple[int, T]]:
        """One rank at a time, in this process."""
        ranks = by_rank(self._recording)
        return [(rank or 0, reduce(each)) for rank, each in ranks if only in (None, rank)]

    def whole(self) -> Recording:
        """The recording itself."""
        return self._recording


def tables_of(recording: Recording, communication: str | None = None) -> Tables:
    """The analysis of a recording, of one rank or many."""
    if recording.tracks["rank"].n_unique() > 1:
        return MergedTables(RanksInMemory(recording), communication)
    return from_snapshot(recording)


class MergedTables(Tables):
    """Only what needs single spans, such as a timeline, reads the whole recording."""

    def __init__(self, ranks: Ranks, communication: str | None = None) -> None:
        self._ranks = ranks
        self._summaries = ranks.map(partial(summarise, pattern=communication))
        self.views = {"op": _merged_view(self._joined("ops").drop("rank"))}

    @cached_property
    def recording(self) -> Recording:  # type: ignore[override]
        """Every rank's spans together."""
        return self._ranks.whole()

    @cached_property
    def outline(self) -> Recording:
        """The ranks' tracks, notes, metadata and further tables."""
        outlines = [summary.outline.with_rank(rank) for rank, summary in self._summaries]
        return side_by_side(outlines).with_notes(*self._ranks.notes)

    @property
    def has_timeline(self) -> bool:
        """Whether the spans are few enough to be held together."""
        return sum(summary.spans for _, summary in self._summaries) <= _MOST_SPANS_AT_ONCE

    @cached_property
    def waits(self) -> pl.DataFrame:
        """Each rank's waits."""
        waits = self._joined("waits")
        return waits.sort("waited_ns", "blocked_ns", descending=True, maintain_order=True)

    @cached_property
    def threads(self) -> pl.DataFrame:
        """Each rank's host threads."""
        return self._summed("threads", "pid", "tid")

    @cached_property
    def devices(self) -> pl.DataFrame:
        """Each rank's devices."""
        return self._summed("devices", "device", "name")

    @cached_property
    def steps(self) -> pl.DataFrame:
        """Each rank's steps."""
        return self._joined("steps")

    @cached_property
    def ranks(self) -> pl.DataFrame:
        """Each rank's compute, communication, their overlap, and idle time."""
        return self._summed("ranks").select("rank", pl.exclude("rank"))

    @cached_property
    def device_work(self) -> dict[str, dict[str, int]]:
        """The device work of all ranks."""
        totals: dict[str, Counter[str]] = {}
        for _, summary in self._summaries:
            for kind, figures in summary.device_work.items():
                totals.setdefault(kind, Counter()).update(figures)
        return {kind: dict(figures) for kind, figures in totals.items()}

    @cached_property
    def caveats(self) -> tuple[Note, ...]:
        """One note of each kind, in the words of the first rank that has it."""
        notes = ((rank, note) for rank, summary in self._summaries for note in summary.caveats)
        return tuple(
            Note(alike[0][1].kind, _on_ranks(alike) + alike[0][1].message)
            for alike in _grouped(notes, lambda note: note.kind)
        )

    @cached_property
    def timeline_findings(self) -> list[Finding]:
        """Ranks run side by side, so a finding costs what it costs the worst of them."""
        found = [(rank, it) for rank, summary in self._summaries for it in summary.findings]
        found.sort(key=lambda pair: -pair[1].cost_ns)
        merged = []
        for alike in _grouped(found, lambda finding: (finding.kind, finding.subject)):
            rank, worst = alike[0]
            merged.append(replace(worst, evidence=_on_ranks(alike) + worst.evidence, rank=rank))
        collectives = match(self._joined("collectives"))
        return [*merged, *find_straggler(collectives, self.wall_ns, self._doing)]

    def _make_view(self, by: str) -> pl.DataFrame:
        if by == "node":
            has_nodes = any(summary.has_nodes for _, summary in self._summaries)
            return super()._make_view(by) if has_nodes else Tables(Recording()).view(by)
        views = self._ranks.map(partial(view_of, by=by))
        return _merged_view(pl.concat(view for _, view in views))

    @cached_property
    def walls(self) -> dict[int, int]:
        """How long each rank was recorded for."""
        return dict(self.ranks.select("rank", "wall_ns").iter_rows())

    def _doing(self, rank: int, windows: Times) -> list[tuple[str, int]]:
        totals: Counter[str] = Counter()
        for _, activities in self._ranks.map(partial(doing_in, windows=windows), only=rank):
            totals.update(dict(activities))
        return totals.most_common()

    def _joined(self, name: str) -> pl.DataFrame:
        ordered = sorted(self._summaries, key=lambda pair: pair[0])
        return pl.concat(
            (it.tables[name].with_columns(rank=pl.lit(rank, pl.Int64)) for rank, it in ordered),
            how="vertical_relaxed",
            rechunk=True,
        )

    def _summed(self, name: str, *keys: str) -> pl.DataFrame:
        table = self._joined(name)
        return table.group_by("rank", *keys, maintain_order=True).sum().select(table.columns)


def _merged_view(rows: pl.DataFrame) -> pl.DataFrame:
    """A median cannot be merged, so this gives the ranks' middle one, weighted by their calls."""
    keys = [key for key in ("name", "shape") if key in rows]
    weight = "true_ns" if "host_ns" in rows else "device_ns"

    def merged(column: str) -> pl.Expr:
        if column == "median_ns":
            calls = pl.col("calls").sort_by(column, "calls")
            return pl.col(column).sort().filter(2 * calls.cum_sum() >= calls.sum()).first()
        if column == "max_ns":
            return pl.max(column)
        return (
            pl.sum(column)
            if rows[column].dtype.is_numeric()
            else pl.col(column).drop_nulls().first()
        )

    others = [merged(column) for column in rows.columns if column not in keys]
    return ranked(ranked(rows, weight).group_by(keys).agg(others).select(rows.columns), weight)


def _grouped(
    pairs: Iterable[tuple[int, T]], key: Callable[[T], object]
) -> Iterator[list[tuple[int, T]]]:
    groups: dict[object, list[tuple[int, T]]] = {}
    for pair in pairs:
        groups.setdefault(key(pair[1]), []).append(pair)
    return iter(groups.values())


def _on_ranks(alike: list[tuple[int, T]]) -> str:
    others = len({rank for rank, _ in alike}) - 1
    likewise = f" (and {counted(others, 'other')})" if others else ""
    return f"Rank {alike[0][0]}{likewise}: "
