"""The panel of a profile's plot that shows an ONNX model's nodes."""

import polars as pl
from matplotlib.figure import SubFigure
from matplotlib.patches import Patch

from truelap.analysis.core.analysis import Analysis
from truelap.analysis.tables.onnx import NODES
from truelap.analysis.tables.operators import TOTAL_NS
from truelap.analysis.view import View
from truelap.model.onnx.sessions import short_provider
from truelap.render.document import visible
from truelap.render.formats.plots.canvas import COLOURS, duration_bars, label, shown_of


def node_panel(part: SubFigure, analysis: Analysis, view: View, rows: pl.DataFrame) -> None:
    """Draw the true time of each node, coloured by its provider."""
    axes, providers = part.subplots(), rows["provider"].fill_null("unknown").to_list()
    colour = {
        provider: COLOURS[(2 + place) % len(COLOURS)]
        for place, provider in enumerate(dict.fromkeys(providers))
    }
    names = [f"{label(name, 44)} ({op})" for name, op in rows.select("name", "op").iter_rows()]
    times = rows["true_ns"].to_list()
    duration_bars(
        axes, names, times, analysis[TOTAL_NS], [colour[it] for it in providers], width=72
    )
    key = [Patch(color=it, label=visible(short_provider(name))) for name, it in colour.items()]
    axes.legend(handles=key, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    axes.set_title(f"Duration by node, in true time{shown_of(rows, analysis[NODES])}")
