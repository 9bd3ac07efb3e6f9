"""A profile's plots: duration and count side by side, and beneath them duration by node."""

import textwrap
from collections.abc import Callable, Sequence
from typing import BinaryIO

import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import SubFigure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from truelap.analysis.core.analysis import Tables
from truelap.analysis.tables.onnx import latency_headline, nodes_of_each_type
from truelap.analysis.view import View
from truelap.base.units import counted, duration, share
from truelap.model.onnx.sessions import short_provider
from truelap.render.document import visible
from truelap.render.formats.plots.canvas import COLOURS, drawing, label, time_ticks

_TOP = 20
_TOP_NODES = 30
_MOST_BARS = 200
_WIDTH, _BAR, _MARGIN = 10.0, 0.22, 0.9
_LINE, _LINE_LETTERS, _MOST_CAVEATS = 0.15, 150, 4
_CAVEATS = ("enqueue-only", "first-run", "first-runs", "overhead", "suspect-output")
_NOUNS = {"op": "operator", "shape": "operator and shape"}

Panel = Callable[[SubFigure, Tables, View, pl.DataFrame], None]


def plot_profile(tables: Tables, view: View, file: BinaryIO, suffix: str) -> None:
    """Where there are no nodes, device work takes their place. `by="node"` draws only them."""
    nodes = tables.rows(view) if view.by == "node" else tables.view("node")
    wanted: list[tuple[Panel, pl.DataFrame, int]] = []
    if view.by != "node":
        wanted.append((_duration_and_count, tables.rows(view), _TOP))
    if nodes.height:
        wanted.append((_by_node, nodes, _TOP_NODES))
    elif view.by == "op":
        wanted.append((_by_kernel, tables.view("kernel"), _TOP))
    panels = [
        (draw, rows[: view.limit(top)].head(_MOST_BARS))
        for draw, rows, top in wanted
        if rows.height
    ]
    heights = [_MARGIN + _BAR * rows.height for _, rows in panels]
    caption = _caption(tables)
    height = (sum(heights) or _MARGIN) + _LINE * len(caption)
    with drawing(file, suffix, (_WIDTH, height)) as figure:
        if caption:
            figure.supxlabel("\n".join(caption), x=0.01, ha="left", size=8, color=COLOURS[-1])
        if not panels:
            noun = _NOUNS.get(view.by, view.by)
            figure.text(0.5, 0.5, f"No {noun} was recorded.", ha="center", va="center")
            return
        parts = figure.subfigures(len(panels), height_ratios=heights, squeeze=False)
        for part, (draw, rows) in zip(parts.flat, panels, strict=True):
            draw(part, tables, view, rows)


def _caption(tables: Tables) -> list[str]:
    """A picture travels without its report, so it carries what changes how it is to be read."""
    texts = [latency_headline(tables.outline)] * ("onnx" in tables.outline.metadata)
    texts += [note.message for note in tables.notes if note.kind in _CAVEATS][:_MOST_CAVEATS]
    return [line for text in texts for line in textwrap.wrap(visible(text), _LINE_LETTERS)]


def _duration_and_count(part: SubFigure, tables: Tables, view: View, rows: pl.DataFrame) -> None:
    widths = [3, 2] if "calls" in rows else [1]
    left, *right = part.subplots(1, len(widths), sharey=True, width_ratios=widths, squeeze=False)[0]
    everything, noun = tables.view(view.by), _NOUNS.get(view.by, view.by)
    names = rows["name"].to_list()
    nodes = nodes_of_each_type(tables.view("node")) if view.by == "op" else {}
    noun = "operator type" if nodes else noun
    if view.by == "kernel":
        kind, times, total = "device", rows["device_ns"], int(everything["device_ns"].sum())
    else:
        kind, times, total = "true", rows["true_ns"], tables.total_ns
    if view.by == "shape":
        names = [f"{name} {shape or ''}" for name, shape in zip(names, rows["shape"], strict=True)]
    _durations(left, names, times.to_list(), total, COLOURS[0])
    left.set_title(f"Duration by {noun}, in {kind} time{_of(rows, everything)}")
    for axes in right:
        _counts(axes, names, rows["calls"].to_list(), nodes)
        axes.set_title(f"Count of calls by {noun}")


def _counts(axes: Axes, names: Sequence[str], calls: Sequence[int], nodes: dict[str, int]) -> None:
    texts = [
        f"{count:,} ({counted(nodes[name], 'node')})" if name in nodes else f"{count:,}"
        for name, count in zip(names, calls, strict=True)
    ]
    axes.bar_label(axes.barh(range(len(calls)), calls, color=COLOURS[1]), texts, padding=3)
    axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
    axes.set_xlim(0, max(*calls, 1) * 1.5)


def _by_node(part: SubFigure, tables: Tables, view: View, rows: pl.DataFrame) -> None:
    axes, providers = part.subplots(), rows["provider"].fill_null("unknown").to_list()
    colour = {
        provider: COLOURS[(2 + place) % len(COLOURS)]
        for place, provider in enumerate(dict.fromkeys(providers))
    }
    names = [f"{label(name, 44)} ({op})" for name, op in rows.select("name", "op").iter_rows()]
    times = rows["true_ns"].to_list()
    _durations(axes, names, times, tables.total_ns, [colour[it] for it in providers], width=72)
    key = [Patch(color=it, label=visible(short_provider(name))) for name, it in colour.items()]
    axes.legend(handles=key, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    axes.set_title(f"Duration by node, in true time{_of(rows, tables.view('node'))}")


def _by_kernel(part: SubFigure, tables: Tables, view: View, rows: pl.DataFrame) -> None:
    axes, everything = part.subplots(), tables.view("kernel")
    names, times = rows["name"].to_list(), rows["device_ns"].to_list()
    _durations(axes, names, times, int(everything["device_ns"].sum()), COLOURS[2], width=60)
    axes.set_title(f"Duration by kernel, in device time{_of(rows, everything)}")


def _durations(
    axes: Axes,
    names: Sequence[str],
    times: Sequence[int],
    total: int,
    colour: str | Sequence[str],
    width: int = 40,
) -> None:
    """Bars go by place, not by name: two names may be shortened to the same text."""
    places = range(len(names))
    texts = [f"{duration(ns)}, {share(ns, total)}" for ns in times]
    axes.bar_label(axes.barh(places, times, color=colour), texts, padding=3)
    axes.set_yticks(places, [label(name, width) for name in names])
    axes.set(xlim=(0, max(*times, 1) * 1.3), ylim=(len(names) - 0.4, -0.6))
    axes.xaxis.set_major_locator(MaxNLocator(5))
    axes.xaxis.set_major_formatter(time_ticks())


def _of(shown: pl.DataFrame, everything: pl.DataFrame) -> str:
    return f" ({shown.height} of {everything.height:,})" if shown.height < everything.height else ""
