"""The one record that every source fills and every view reads."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from truelap.base.intervals import Ints, Mask
from truelap.model.kinds import ROLES, Kind
from truelap.model.notes import Note

KIND = pl.Enum([kind.label for kind in Kind])

SPANS = pl.Schema(
    {
        "track": pl.Int32(),  # a row of the tracks table
        "kind": KIND,
        "name": pl.Categorical(),
        "start_ns": pl.Int64(),
        "end_ns": pl.Int64(),
        "link": pl.Int64(),  # within a part, shared by a launch and its device work
        "detail": pl.Categorical(),  # an operator's input shapes; other work's category
    }
)

TRACKS = pl.Schema(
    {
        "part": pl.Int32(),  # one process, over one unbroken stretch of recording
        "rank": pl.Int64(),
        "pid": pl.String(),
        "tid": pl.String(),
        "role": pl.Enum(ROLES),
        "device": pl.Int64(),
        "label": pl.String(),  # the thread's name, or the device's
    }
)


@dataclass(frozen=True, eq=False)
class Recording:
    """What happened, before any analysis.

    `spans` has at least the columns of `SPANS`, sorted by track, then start, longest first.
    `tables` holds what is not a span, by name. Further columns and tables are merged and
    saved with the rest.
    """

    spans: pl.DataFrame = field(default_factory=SPANS.to_frame)
    tracks: pl.DataFrame = field(default_factory=TRACKS.to_frame)
    tables: Mapping[str, pl.DataFrame] = field(default_factory=dict)
    notes: tuple[Note, ...] = ()
    metadata: Mapping[str, Any] = field(default_factory=dict)

    def with_notes(self, *notes: Note) -> "Recording":
        """The same recording, with more notes."""
        return replace(self, notes=(*self.notes, *notes))

    def with_rank(self, rank: int) -> "Recording":
        """The same recording, with this rank wherever it had none."""
        return replace(self, tracks=self.tracks.with_columns(pl.col("rank").fill_null(rank)))


def in_order(spans: pl.DataFrame) -> pl.DataFrame:
    """Sort spans as a recording needs them. Equal spans keep their order."""
    return spans[span_order(*(spans[name].to_numpy() for name in ("track", "start_ns", "end_ns")))]


def span_order(track: Ints, start: Ints, end: Ints) -> Ints:
    """The rows in that order."""
    track = track.astype(np.min_scalar_type(track.max(initial=0)))
    return np.lexsort((-end, start, track)).astype(np.uint32)


def side_by_side(recordings: Sequence[Recording]) -> Recording:
    """Join recordings of different processes or times. Each keeps its own parts and tracks."""
    if len(recordings) <= 1:
        return recordings[0] if recordings else Recording()
    spans, tracks = [], []
    tables: dict[str, list[pl.DataFrame]] = {}
    next_track = next_part = 0
    for recording in recordings:
        spans.append(recording.spans.with_columns(pl.col("track") + next_track))
        tracks.append(recording.tracks.with_columns(pl.col("part") + next_part))
        next_track += recording.tracks.height
        next_part += int(recording.tracks["part"].to_numpy().max(initial=-1)) + 1
        for name, table in recording.tables.items():
            tables.setdefault(name, []).append(table)
    return Recording(
        spans=pl.concat(spans, how="diagonal", rechunk=True),
        tracks=pl.concat(tracks, how="diagonal", rechunk=True),
        tables={name: pl.concat(parts, how="diagonal_relaxed") for name, parts in tables.items()},
        notes=tuple(dict.fromkeys(note for each in recordings for note in each.notes)),
        metadata={key: value for each in recordings[::-1] for key, value in each.metadata.items()},
    )


def overlaid(recordings: Sequence[Recording]) -> Recording:
    """Join what several sources saw of one process at one time, thread by thread."""
    joined = side_by_side(recordings)
    if len(recordings) <= 1:
        return joined
    row = pl.int_range(pl.len(), dtype=pl.Int32)
    source_of_stream = pl.when(pl.col("role") == "device").then("part").otherwise(-1)
    first_seen = joined.tracks.select(row.alias("row"), "pid", "tid", source=source_of_stream)
    twin = first_seen.select(pl.col("row").min().over("pid", "tid", "source")).to_series()
    kept, new_track = np.unique(twin.to_numpy(), return_inverse=True)
    old_track = joined.spans["track"]
    spans = joined.spans.with_columns(
        track=pl.Series(new_track, dtype=pl.Int32).gather(old_track),
        link=pl.col("link") * len(recordings) + joined.tracks["part"].gather(old_track),
    )
    tracks = joined.tracks[kept].with_columns(part=pl.lit(0, pl.Int32))
    return replace(joined, spans=in_order(spans), tracks=tracks)


def by_rank(recording: Recording) -> Iterator[tuple[int | None, Recording]]:
    """Each rank's spans and tracks. All else goes with the first, so nothing is repeated."""
    ranks, rest = recording.tracks["rank"], recording
    if ranks.n_unique() <= 1:
        yield next(iter(ranks), None), recording
        return
    bounds = np.searchsorted(codes(recording.spans["track"]), np.arange(len(ranks) + 1))
    for rank in ranks.unique().sort():
        kept = ranks.eq_missing(rank).arg_true().to_list()
        spans = [
            recording.spans[bounds[old] : bounds[old + 1]].with_columns(track=pl.lit(new, pl.Int32))
            for new, old in enumerate(kept)
        ]
        yield (
            rank,
            replace(rest, spans=pl.concat(spans, rechunk=True), tracks=recording.tracks[kept]),
        )
        rest = Recording()


def codes(column: pl.Series) -> Ints:
    """The integers behind an interned column that has no nulls."""
    return column.to_physical().to_numpy()


def interned(texts: Sequence[str | None], index: Ints) -> pl.Series:
    """The column `texts[index]`, where an index of -1 gives null."""
    return pl.Series([*texts, None], dtype=pl.Categorical).gather(index)


def renamed(names: pl.Series, rename: Callable[[str], str]) -> pl.Series:
    """Apply a function to an interned column, once for each distinct name."""
    _, first, index = np.unique(codes(names), return_index=True, return_inverse=True)
    return interned([rename(name) for name in names.gather(first)], index)


def matching(names: pl.Series, pattern: str) -> Mask:
    """Where an interned column matches a regular expression, tried once for each distinct name."""
    found = names.unique()
    found = found.filter(found.cast(pl.String).str.contains(pattern))
    return np.isin(codes(names), codes(found), kind="table")
