"""The part of a report about laps."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from truelap.analysis.view import View
from truelap.base.units import counted, duration, share
from truelap.render.document import Document, Row, Table

if TYPE_CHECKING:
    from truelap.analysis.core.analysis import Tables

Lap = Mapping[str, Any]

_TOP = 30
_ALWAYS_SHOWN = 10
_TRIVIAL_SHARE = 0.01
_HEADER = ("lap", "calls", "total", "share", "median", "p95", "waited")


def lap_blocks(tables: "Tables", view: View) -> Document:
    """Nothing, where the profile has none."""
    # Imported here, so that a program can print its own laps without starting Polars' threads.
    from truelap.analysis.tables.laps import lap_tree

    tree = lap_tree(tables.outline)
    # A framework such as Lightning has dozens of hooks that do nothing.
    notable = sum(lap["share"] is None or lap["share"] >= _TRIVIAL_SHARE for lap in tree)
    top = max(min(notable, _TOP), _ALWAYS_SHOWN, view.top or 0)
    return [tree_table(tree, 0 if view.top == 0 else top)] if tree else []


def tree_table(tree: Sequence[Lap], top: int) -> Table:
    """The `top` longest laps and those around them, or all for 0, each under its parent."""
    longest = sorted(tree, key=lambda lap: -lap["time_ns"])[: top or None]
    kept = {tuple(it["path"][: depth + 1]) for it in longest for depth in range(len(it["path"]))}
    rows = [_row(lap) for lap in tree if tuple(lap["path"]) in kept]
    hidden = len(tree) - len(rows)
    footer = f"{counted(hidden, 'shorter lap')} left out (--top 0 shows them)." if hidden else ""
    return Table("Laps", _HEADER, rows, footer)


def _row(lap: Lap) -> Row:
    name = ". " * (len(lap["path"]) - 1) + lap["name"]
    if not lap["calls"]:
        return Row(name, ["0", *"-" * 5], ["had not ended"])
    total, median, p95 = (duration(lap[key]) for key in ("time_ns", "median_ns", "p95_ns"))
    part = "" if lap["share"] is None else share(lap["share"], 1)
    waited = duration(lap["waited_ns"]) if lap["waited_ns"] else "-"
    details = []
    if lap["slow_first"]:
        details.append(f"slow first call: {duration(lap['first_ns'])}")
    if lap["device_ns"] is not None:
        details.append(f"host {duration(lap['host_ns'])}, device {duration(lap['device_ns'])}")
    if lap["peak_bytes"] is not None:
        details.append(f"peak device memory {lap['peak_bytes'] / 2**20:,.1f} MiB")
    return Row(name, [f"{lap['calls']:,}", total, part, median, p95, waited], details)
