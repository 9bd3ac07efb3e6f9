"""Horizontal bars of durations, which a profile's plots are made of."""

from collections.abc import Sequence

import polars as pl
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from truelap.base.units import duration, share
from truelap.render.formats.plots.canvas import label, time_ticks


def duration_bars(
    axes: Axes,
    names: Sequence[str],
    times: Sequence[int],
    total: int,
    colour: str | Sequence[str],
    width: int = 40,
) -> None:
    """Draw a bar for each time. They go by position, since two names may shorten alike."""
    places = range(len(names))
    texts = [f"{duration(ns)}, {share(ns, total)}" for ns in times]
    axes.bar_label(axes.barh(places, times, color=colour), texts, padding=3)
    axes.set_yticks(places, [label(name, width) for name in names])
    axes.set(xlim=(0, max(*times, 1) * 1.3), ylim=(len(names) - 0.4, -0.6))
    axes.xaxis.set_major_locator(MaxNLocator(5))
    axes.xaxis.set_major_formatter(time_ticks())


def shown_of(shown: pl.DataFrame, everything: pl.DataFrame) -> str:
    """Return the end of a title that says how many of the rows are drawn, if not all are."""
    return f" ({shown.height} of {everything.height:,})" if shown.height < everything.height else ""
