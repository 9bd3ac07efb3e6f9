"""The report's section on the critical path."""

import polars as pl

from truelap.analysis.core.analysis import Analysis, largest_first
from truelap.analysis.replay.critical_path import CRITICAL_PATH, PATH_TIMES, UNRECORDED
from truelap.analysis.verdict import has_device
from truelap.analysis.view import View
from truelap.base.names import kernel_labels, short_name
from truelap.base.units import share
from truelap.render.document import Document, Paragraph, more_rows
from truelap.render.sections.operators import in_words
from truelap.render.sections.table import table_block

_TOP = 8
_NAME_WIDTH = 44


def path_blocks(analysis: Analysis, view: View) -> Document:
    """Return what the steady steps depend on, or else the recording. In brief, it is a sentence.

    One thread with no device is its own critical path, which the table of operators already shows.
    """
    rows = analysis[PATH_TIMES].filter(pl.col("name").ne(UNRECORDED) | (not view.is_brief))
    if rows.is_empty() or not (has_device(analysis) or analysis.several_ranks):
        return []
    title = CRITICAL_PATH.title
    if rows["steady_ns"].sum():
        rows = rows.with_columns(ns="steady_ns").filter(pl.col("ns") > 0)
        title += "" if view.is_brief else " of the steady steps"
    rows = largest_first(rows.group_by(in_words(pl.col("name")), "side").agg(pl.sum("ns")), "ns")
    total = int(rows["ns"].sum())
    if view.is_brief:
        sides = largest_first(rows.group_by("side").agg(pl.sum("ns")), "ns").iter_rows()
        listed = ", ".join(f"{side} {share(ns, total)}" for side, ns in sides)
        lead = f"{_labels(rows.head(1))[0]} ({share(rows['ns'][0], total)})"
        return [Paragraph(f"{title}: {listed}; led by {lead}.")]
    shown = rows[: view.limit(_TOP)]
    shown = shown.with_columns(name=pl.Series(_labels(shown)), share=pl.col("ns") / total)
    footer = more_rows(rows.height - shown.height)
    return [table_block(title, CRITICAL_PATH.columns, shown.to_dicts(), footer=footer)]


def _labels(rows: pl.DataFrame) -> list[str]:
    kernels = iter(kernel_labels(rows.filter(side="device")["name"], _NAME_WIDTH))
    return [
        next(kernels) if side == "device" else short_name(name, _NAME_WIDTH)
        for name, side in rows.select("name", "side").iter_rows()
    ]
