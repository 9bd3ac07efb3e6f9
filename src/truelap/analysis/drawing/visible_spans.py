"""Picks the spans for the page's timeline: as many as a browser can take, with their causes."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from truelap.analysis.core.attribution import Attribution
from truelap.analysis.core.timeline import NODE
from truelap.analysis.drawing.layout import Layout, lay_out, moved_calls, stacked, wait_flows
from truelap.analysis.tables.operators import row_names
from truelap.base.intervals import NONE, Ints, sum_by
from truelap.base.units import counted, duration
from truelap.model.kinds import Kind
from truelap.model.notes import Note

MAX_SPANS = 300_000
_MAX_DENSITY_CELLS = 150_000
_MAX_BINS = 4_000
_TOP_CAUSES = 4


@dataclass(frozen=True, eq=False)
class VisibleSpans:
    """What the timeline draws, with times that count from the profile's start.

    A tier is one row of boxes within a line, in which no two overlap. The other tables name a span
    by its position in `spans`, or by `NONE` if it is not drawn.
    """

    lines: pl.DataFrame
    """Top to bottom, each with its number of `tiers`."""
    spans: pl.DataFrame
    """By tier, then start."""
    places: Ints
    """For each of the recording's spans, its place in `spans`."""
    moved: pl.DataFrame
    """The times of each call whose true time is not its self time."""
    launches: pl.DataFrame
    waits: pl.DataFrame
    charges: pl.DataFrame
    density: pl.DataFrame
    """What percentage of each `bin` of a tier the spans that are not drawn would fill."""
    bin_ns: int
    notes: tuple[Note, ...]


def visible_spans(attribution: Attribution, wanted: Ints) -> VisibleSpans | None:
    """Return what to draw, or None if there is nothing. `wanted` spans are always drawn."""
    layout = lay_out(attribution.recording)
    if layout.spans.is_empty():
        return None
    spans, notes = _from_zero(layout)
    lines, spans = _in_tiers(layout.lines, spans)
    arrows = wait_flows(attribution).with_columns(ns=pl.col("end_ns") - pl.col("start_ns"))
    drawn = _worth_drawing(spans, attribution, arrows, wanted)
    left_out = spans.filter(~drawn)
    density, bin_ns = _density(left_out, int(spans["end_ns"].to_numpy().max()))
    spans = spans.with_row_index("row").filter(drawn).sort("tier", "start_ns", "end_ns")
    places = np.full(len(drawn) + 1, NONE, np.int32)
    places[spans["row"].to_numpy()] = np.arange(spans.height)

    def renumbered(table: pl.DataFrame, *columns: str) -> pl.DataFrame:
        """Name spans by their places, and keep the rows whose first span is drawn."""
        positions = {it: places[np.maximum(table[it].to_numpy(), NONE)] for it in columns}
        return table.with_columns(**positions).filter(pl.col(columns[0]) != NONE)

    timeline = attribution.timeline
    launches = {"work": timeline.work, "launch": timeline.launch, "operator": attribution.launcher}
    return VisibleSpans(
        lines=lines,
        spans=spans,
        places=places,
        moved=renumbered(moved_calls(attribution), "span"),
        launches=renumbered(pl.DataFrame(launches), "work", "launch", "operator"),
        waits=renumbered(_waits(attribution), "span"),
        charges=renumbered(arrows.select("ns", work="tail", wait="head"), "work", "wait"),
        density=density,
        bin_ns=bin_ns,
        notes=(*notes, *_thinning(left_out)),
    )


def _from_zero(layout: Layout) -> tuple[pl.DataFrame, list[Note]]:
    """Make times count from the start. Ranks that never ran at the same time each start at 0."""
    detail = pl.col("detail")
    if NODE in layout.spans:
        detail = pl.concat_str(NODE, detail, separator=": ", ignore_nulls=True)
    spans = layout.spans.select("line", "kind", "name", "start_ns", "end_ns", detail=detail)
    spans = spans.with_columns(rank=layout.lines["rank"].gather(spans["line"]))
    ranks = spans.group_by("rank").agg(pl.min("start_ns"), pl.max("end_ns"))
    apart = ranks.select(pl.max("start_ns") > pl.min("end_ns")).item()
    origin = pl.min("start_ns").over("rank") if apart else pl.min("start_ns")
    spans = spans.with_columns(pl.col("start_ns", "end_ns") - origin).drop("rank")
    note = Note("clocks", "The ranks' times do not all overlap, so each starts at zero here.")
    return spans, [note] if apart else []


def _in_tiers(lines: pl.DataFrame, spans: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Put spans in tiers. Python frames run a hundred deep, so they get a line that folds."""
    is_frame = (pl.col("kind") == Kind.FRAME.label).cast(pl.Int32)
    spans = stacked(spans.with_columns(line=2 * pl.col("line") + is_frame))
    tiers = spans.select("line", "lane", "depth").unique().sort(pl.all())
    used = tiers.group_by("line", maintain_order=True).len("tiers")
    lines = lines[used["line"] // 2].with_columns(used["tiers"], is_frames=used["line"] % 2 == 1)
    spans = spans.join(tiers.with_row_index("tier"), on=tiers.columns, maintain_order="left")
    return lines, spans.drop(tiers.columns)


def _worth_drawing(
    spans: pl.DataFrame, attribution: Attribution, arrows: pl.DataFrame, wanted: Ints
) -> pl.Series:
    """Choose the spans that explain the longest waits, and then the longest spans."""
    if spans.height <= MAX_SPANS:
        return pl.repeat(True, spans.height, eager=True)
    charges = arrows["ns"].arg_sort(descending=True).head(MAX_SPANS // 10).to_numpy()
    work = attribution.charges.work[charges]
    causes = (
        attribution.timeline.work[work],
        attribution.timeline.launch[work],
        attribution.launcher[work],
    )
    needed = np.concatenate([wanted, arrows["head"].to_numpy()[charges], *causes])
    worth = (spans["end_ns"] - spans["start_ns"]).to_numpy().copy()
    worth[needed[needed >= 0]] = np.iinfo(np.int64).max
    drawn = np.zeros(spans.height, bool)
    drawn[np.argpartition(worth, -MAX_SPANS)[-MAX_SPANS:]] = True
    return pl.Series(drawn)


def _density(spans: pl.DataFrame, length: int) -> tuple[pl.DataFrame, int]:
    """Sum the spans left out into bins, or a stream full of short kernels would look idle."""
    bins = min(max(_MAX_DENSITY_CELLS // max(spans["tier"].n_unique(), 1), 1), _MAX_BINS)
    bin_ns = length // bins + 1
    filled = (pl.col("end_ns") - pl.col("start_ns")).sum() * 100 / bin_ns
    density = spans.group_by("tier", bin=pl.col("start_ns") // bin_ns).agg(
        percent=filled.ceil().clip(1, 100).cast(pl.Int32)
    )
    return density.sort("tier", "bin"), bin_ns


def _thinning(left_out: pl.DataFrame) -> list[Note]:
    if left_out.is_empty():
        return []
    longest = left_out.select((pl.col("end_ns") - pl.col("start_ns")).max()).item()
    message = (
        f"The timeline is thinned out: {counted(left_out.height, 'span')} of up to "
        f"{duration(longest)} are too small to see, and are drawn as a haze. The tables count "
        "every span. To see them all, export a slice with --range FROM:TO -o slice.trace.json."
    )
    return [Note("thinned", message)]


def _waits(attribution: Attribution) -> pl.DataFrame:
    """Return each blocking call, with the operators for which it waited longest."""
    blocking, charges = attribution.blocking, attribution.charges
    length = charges.end - charges.start
    operators = row_names(attribution.timeline, attribution.launcher[charges.work]).cast(pl.String)
    causes = (
        pl.DataFrame({"span": blocking.span[charges.call], "op": operators, "ns": length})
        .group_by("span", "op")
        .agg(pl.col("ns").sum())
        .sort("ns", "op", descending=[True, False])
        .group_by("span")
        .agg(
            pl.col("op", "ns").head(_TOP_CAUSES),
            others_ns=pl.col("ns").slice(_TOP_CAUSES).sum(),
        )
    )
    waits = {
        "span": blocking.span,
        "waited_ns": sum_by(charges.call, length, len(blocking.span)),
        "unexplained_ns": blocking.blocked - blocking.explained,
    }
    return pl.DataFrame(waits).join(causes, on="span", how="left", maintain_order="left")
