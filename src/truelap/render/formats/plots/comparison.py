"""Plot a comparison: times with their intervals, scaling, and speed against error."""

import math
from collections.abc import Callable, Sequence
from typing import Any, BinaryIO

from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter, NullLocator

from truelap.base.units import duration
from truelap.render import ratios
from truelap.render.comparison import Data, own_name
from truelap.render.formats.plots.canvas import COLOURS, drawing, label, time_ticks

_VERDICT_COLOURS = {"faster": COLOURS[2], "slower": COLOURS[5], "baseline": COLOURS[0]}
_GREY = COLOURS[-1]
_MARKERS = "osD^v<>P"
_PANEL_INCHES = 3.4
_MAX_INCHES = 60
_LOG_SCALE_RATIO = 30
_MAX_LEGEND_ENTRIES = 13


def plot_comparison(data: Data, file: BinaryIO, suffix: str) -> None:
    """Write a plot of the times, and beneath it each other panel for which there is data."""
    measured = [row for row in data["variants"] if row["median_ns"]]
    panels: list[Callable[[Axes, Data, Sequence[Data]], None]] = [_plot_times]
    if data["size"] and measured:
        panels.append(_plot_scaling)
    if any(row["rel_error"] for row in measured):
        panels.append(_plot_speed_against_error)
    heights = [min(1 + 0.28 * len(data["variants"]), _MAX_INCHES)]
    heights += [_PANEL_INCHES] * (len(panels) - 1)
    with drawing(file, suffix, (9, sum(heights))) as figure:
        parts = figure.subfigures(len(panels), squeeze=False, height_ratios=heights)
        for panel, part in zip(panels, parts.flat, strict=True):
            panel(part.subplots(), data, measured)


def _plot_times(axes: Axes, data: Data, measured: Sequence[Data]) -> None:
    order = [group["group"] for group in data["groups"]]
    rows = sorted(data["variants"], key=lambda row: order.index(row["group"]))
    for index, row in enumerate(rows):
        colour = _VERDICT_COLOURS.get(row["verdict"], _GREY)
        if row["median_ns"]:
            bars = _error_bars([row])
            axes.errorbar(row["median_ns"], index, xerr=bars, fmt="o", c=colour, capsize=3)
        if index and row["group"] != rows[index - 1]["group"]:
            axes.axhline(index - 0.5, color="#dddddd", linewidth=0.8)
        axes.text(1.02, index, _caption(row), transform=axes.get_yaxis_transform(), va="center")
    axes.set_yticks(range(len(rows)), [label(row["name"], 50) for row in rows])
    axes.set_ylim(len(rows) - 0.5, -0.5)
    _time_axis(axes, "x", measured)
    confidence = ratios.percent(data["settings"]["confidence"])
    axes.set_title(f"Time of a call, with {confidence} intervals")


def _caption(row: Data) -> str:
    parts = [duration(row["median_ns"])] if row["median_ns"] else []
    if row["ratio"] and row["verdict"] != "baseline":
        parts.append(f"ratio {ratios.times(row['ratio'])}")
    return ", ".join([*parts, row["verdict"]])


def _plot_scaling(axes: Axes, data: Data, measured: Sequence[Data]) -> None:
    size = data["size"]
    lines: dict[str, list[Data]] = {}
    for row in sorted(measured, key=lambda row: row["params"][size]):
        rest = (f"{name}={value}" for name, value in row["params"].items() if name != size)
        lines.setdefault(", ".join(rest), []).append(row)
    for index, (name, rows) in enumerate(lines.items()):
        sizes, times = [row["params"][size] for row in rows], [row["median_ns"] for row in rows]
        bars = _error_bars(rows)
        axes.errorbar(sizes, times, bars, capsize=3, label=_entry(name), **_style(index))
    ticks = sorted({row["params"][size] for row in measured})
    axes.set_xscale("log")
    axes.set_xticks(ticks, [f"{tick:,}" for tick in ticks])
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set_xlabel(label(size))
    _time_axis(axes, "y", measured, logarithmic=True)
    axes.set_title(f"Scaling over {label(size)}")
    if len(lines) > 1:
        _legend(axes)


def _plot_speed_against_error(axes: Axes, data: Data, measured: Sequence[Data]) -> None:
    rows = [row for row in measured if row["rel_error"] is not None]
    recommended = {group["recommended"] for group in data["groups"]}
    # A colour for each variant and a shape for each group keep the legend short.
    names = list(dict.fromkeys(map(own_name, rows)))
    groups = list(dict.fromkeys(row["group"] for row in rows))
    for index, name in enumerate(names):
        shape = "o" if len(groups) > 1 else None
        axes.plot([], [], ls="", label=_entry(name), **_style(index, shape))
    for index, group in enumerate(groups if len(groups) > 1 else ()):
        axes.plot([], [], _marker(index), color="black", mfc="none", label=_entry(group))
    for row in rows:
        point = row["rel_error"], row["median_ns"]
        shape = _marker(groups.index(row["group"])) if len(groups) > 1 else None
        axes.errorbar(*point, _error_bars([row]), **_style(names.index(own_name(row)), shape))
        if row["name"] in recommended:
            axes.plot(*point, "o", markersize=14, markerfacecolor="none", markeredgecolor="black")
    errors = [row["rel_error"] for row in rows]
    if tolerance := data["settings"]["tolerance"]:
        axes.axvline(tolerance, color=_GREY, linestyle="--", label=_entry("tolerance"))
        errors.append(tolerance)
    # Logarithmic, but for a stretch around the baseline's error of zero.
    smallest = 10.0 ** math.floor(math.log10(min(filter(None, errors))))
    axes.set_xscale("symlog", linthresh=smallest)
    axes.set_xlim(-smallest / 4, 3 * max(errors))
    axes.locator_params(axis="x", numticks=8)
    axes.xaxis.set_major_formatter(FuncFormatter(lambda error, _: f"{error:g}"))
    axes.set_xlabel("relative error against the baseline")
    _time_axis(axes, "y", rows)
    axes.set_title("Speed against error (a ring marks the recommendation)")
    _legend(axes)


def _time_axis(axes: Axes, which: str, rows: Sequence[Data], *, logarithmic: bool = False) -> None:
    """Set up a time axis: from zero, so small gaps look small, unless the times are far apart."""
    axis, times = getattr(axes, f"{which}axis"), [row["median_ns"] for row in rows] or [1]
    if max(times) > (3 if logarithmic else _LOG_SCALE_RATIO) * min(times):
        axes.set(**{f"{which}scale": "log"})
        multiples = (1,) if max(times) > 100 * min(times) else (1, 2, 5)
        axis.set_major_locator(LogLocator(subs=multiples))
        axis.set_minor_formatter(NullFormatter())
    else:
        longest = max((row["median_high_ns"] or row["median_ns"] for row in rows), default=1)
        axes.set(**{f"{which}lim": (0, 1.1 * longest)})
        axes.locator_params(axis=which, nbins=5)  # type: ignore[arg-type]
    axis.set_major_formatter(time_ticks())
    axis.grid(color="#eeeeee")


def _error_bars(rows: Sequence[Data]) -> list[list[int]]:
    """Return how far each row's interval reaches below and above its median."""
    return [
        [abs((row[end] or row["median_ns"]) - row["median_ns"]) for row in rows]
        for end in ("median_low_ns", "median_high_ns")
    ]


def _style(index: int, marker: str | None = None) -> dict[str, Any]:
    return {"color": COLOURS[index % len(COLOURS)], "marker": marker or _marker(index)}


def _marker(index: int) -> str:
    return _MARKERS[index % len(_MARKERS)]


def _entry(name: str) -> str:
    """Return a legend's label, padded because Matplotlib omits any that starts with `_`."""
    return f" {label(name)}"


def _legend(axes: Axes) -> None:
    """Add a legend beside a panel, with no more entries than fit there."""
    handles, names = axes.get_legend_handles_labels()
    shown = names[:_MAX_LEGEND_ENTRIES]
    title = f"{len(shown)} of {len(names)}" if len(shown) < len(names) else None
    beside: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1.01, 1)}
    axes.legend(handles[: len(shown)], shown, title=title, frameon=False, **beside)
