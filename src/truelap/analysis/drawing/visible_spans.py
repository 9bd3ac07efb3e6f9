"""What a timeline draws: as many spans as a browser can take, and the causes between them."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from truelap.analysis.core.attribution import Books
from truelap.analysis.drawing.flows import moved_calls, wait_arrows
from truelap.analysis.drawing.layout import Layout, lay_out, stacked
from truelap.analysis.tables.operators import row_names
from truelap.base.intervals import NONE, Ints, sum_by
from truelap.base.units import counted, duration
from truelap.model.kinds import Kind
from truelap.model.notes import Note
from truelap.model.recording import Recording

MOST_SPANS = 300_000
_MOST_HAZE = 150_000
_MOST_BINS = 4_000
_TOP_CAUSES = 4


@dataclass(frozen=True, eq=False)
class Scene:
    """Times count from the profile's start. A shelf is one row of boxes, which never overlap.

    The other tables name a span by its place in `spans`, or by `NONE` if it is not drawn.
    """

    lines: pl.DataFrame
    """Top to bottom, each with its number of `shelves`."""
    spans: pl.DataFrame
    """By shelf, then start."""
    places: Ints
    """For each of the recording's spans, its place in `spans`."""
    moved: pl.DataFrame
    """The figures of each call whose true time is not its self time."""
    launches: pl.DataFrame
    waits: pl.DataFrame
    charges: pl.DataFrame
    haze: pl.DataFrame
    """What percentage of each `bin` of a shelf the spans that are not drawn would fill."""
    bin_ns: int
    notes: tuple[Note, ...]


def scene(recording: Recording, books: Books, wanted: Ints) -> Scene | None:
    """`wanted` spans are drawn however short they are. None where there is nothing to draw."""
    layout = lay_out(recording)
    if layout.spans.is_empty():
        return None
    spans, notes = _from_zero(layout)
    lines, spans = _shelved(layout.lines, spans)
    arrows = wait_arrows(books).with_columns(ns=pl.col("end_ns") - pl.col("start_ns"))
    drawn = _worth_drawing(spans, books, arrows, wanted)
    left_out = spans.filter(~drawn)
    haze, bin_ns = _haze(left_out, int(spans["end_ns"].to_numpy().max()))
    spans = spans.with_row_index("row").filter(drawn).sort("shelf", "start_ns", "end_ns")
    places = np.full(len(drawn) + 1, NONE, np.int32)
    places[spans["row"].to_numpy()] = np.arange(spans.height)

    def placed(table: pl.DataFrame, *columns: str) -> pl.DataFrame:
        """Name spans by their places, and keep the rows whose first span is drawn."""
        renumbered = {it: places[np.maximum(table[it].to_numpy(), NONE)] for it in columns}
        return table.with_columns(**renumbered).filter(pl.col(columns[0]) != NONE)

    timeline = books.timeline
    launches = {"work": timeline.work, "launch": timeline.launch, "operator": books.launcher}
    return Scene(
        lines=lines,
        spans=spans,
        places=places,
        moved=placed(moved_calls(books), "span"),
        launches=placed(pl.DataFrame(launches), "work", "launch", "operator"),
        waits=placed(_waits(books), "span"),
        charges=placed(arrows.select("ns", work="tail", wait="head"), "work", "wait"),
        haze=haze,
        bin_ns=bin_ns,
        notes=(*notes, *_thinning(left_out)),
    )


def _from_zero(layout: Layout) -> tuple[pl.DataFrame, list[Note]]:
    """Ranks that never ran at one time would each be a sliver, so those start together."""
    detail = pl.col("detail")
    if "onnx_node" in layout.spans:
        detail = pl.concat_str("onnx_node", detail, separator=": ", ignore_nulls=True)
    spans = layout.spans.select("line", "kind", "name", "start_ns", "end_ns", detail=detail)
    spans = spans.with_columns(rank=layout.lines["rank"].gather(spans["line"]))
    ranks = spans.group_by("rank").agg(pl.min("start_ns"), pl.max("end_ns"))
    apart = ranks.select(pl.max("start_ns") > pl.min("end_ns")).item()
    origin = pl.min("start_ns").over("rank") if apart else pl.min("start_ns")
    note = Note("clocks", "The ranks' times do not all overlap, so each starts at zero here.")
    return spans.with_columns(pl.col("start_ns", "end_ns") - origin).drop("rank"), [note] * apart


def _shelved(lines: pl.DataFrame, spans: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Python frames run a hundred deep, so they get a line of their own that can be folded."""
    is_frame = (pl.col("kind") == Kind.FRAME.label).cast(pl.Int32)
    spans = stacked(spans.with_columns(line=2 * pl.col("line") + is_frame))
    shelves = spans.select("line", "lane", "depth").unique().sort(pl.all())
    used = shelves.group_by("line", maintain_order=True).len("shelves")
    lines = lines[used["line"] // 2].with_columns(used["shelves"], is_frames=used["line"] % 2 == 1)
    spans = spans.join(shelves.with_row_index("shelf"), on=shelves.columns, maintain_order="left")
    return lines, spans.drop(shelves.columns)


def _worth_drawing(
    spans: pl.DataFrame, books: Books, arrows: pl.DataFrame, wanted: Ints
) -> pl.Series:
    """The longest spans, after all that it takes to explain the longest waits."""
    if spans.height <= MOST_SPANS:
        return pl.repeat(True, spans.height, eager=True)
    charges = arrows["ns"].arg_sort(descending=True).head(MOST_SPANS // 10).to_numpy()
    work = books.charges.work[charges]
    causes = (books.timeline.work[work], books.timeline.launch[work], books.launcher[work])
    needed = np.concatenate([wanted, arrows["head"].to_numpy()[charges], *causes])
    worth = (spans["end_ns"] - spans["start_ns"]).to_numpy().copy()
    worth[needed[needed >= 0]] = np.iinfo(np.int64).max
    drawn = np.zeros(spans.height, bool)
    drawn[np.argpartition(worth, -MOST_SPANS)[-MOST_SPANS:]] = True
    return pl.Series(drawn)


def _haze(spans: pl.DataFrame, length: int) -> tuple[pl.DataFrame, int]:
    """Without this, a stream full of short kernels would look idle."""
    bins = min(max(_MOST_HAZE // max(spans["shelf"].n_unique(), 1), 1), _MOST_BINS)
    bin_ns = length // bins + 1
    filled = (pl.col("end_ns") - pl.col("start_ns")).sum() * 100 / bin_ns
    haze = spans.group_by("shelf", bin=pl.col("start_ns") // bin_ns).agg(
        percent=filled.ceil().clip(1, 100).cast(pl.Int32)
    )
    return haze.sort("shelf", "bin"), bin_ns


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


def _waits(books: Books) -> pl.DataFrame:
    """Each blocking call, with the operators for which it waited longest."""
    blocking, charges = books.blocking, books.charges
    length = charges.end - charges.start
    operators = row_names(books.timeline, books.launcher[charges.work]).cast(pl.String)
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
