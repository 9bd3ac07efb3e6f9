"""A profile's report, as a document."""

from collections.abc import Iterator, Mapping
from typing import Any

import polars as pl

from truelap.analysis.core.analysis import Tables
from truelap.analysis.hints import hints
from truelap.analysis.tables.onnx import nodes_of_each_type
from truelap.analysis.tables.operators import WAITING_FOR_BACKWARD
from truelap.analysis.tables.waits import whole_stack
from truelap.analysis.view import View
from truelap.base.names import short_name, short_path
from truelap.base.units import counted, duration, share
from truelap.render.document import Block, Document, Paragraph, Row, Table, notes_block, time_cell
from truelap.render.sections.devices import device_blocks, rank_blocks
from truelap.render.sections.fallbacks import fallback_blocks
from truelap.render.sections.findings import finding_blocks, step_blocks
from truelap.render.sections.laps import lap_blocks
from truelap.render.sections.onnx import onnx_blocks

_TOP = 15
_TOP_WAITS = 5
_TOP_CAUSES = 3
_TITLES = {
    "op": ("Operators", "operator"),
    "shape": ("Operators and input shapes", "operator"),
    "scope": ("Scopes", "scope"),
    "line": ("Lines", "line"),
    "module": ("Modules", "module"),
    "kernel": ("Device work", "name"),
}


def profile_document(tables: Tables, view: View) -> Document:
    """The answer first, then the table that was asked for, the waits, the devices, the notes."""
    return [
        Paragraph(tables.headline, lead=True),
        *finding_blocks(tables, view),
        *missing_work(tables, view),
        *_main_table(tables, view),
        *onnx_blocks(tables, view),
        *_waits(tables, view),
        *step_blocks(tables, view),
        *lap_blocks(tables, view),
        *fallback_blocks(tables, view),
        *rank_blocks(tables, view),
        *device_blocks(tables, view),
        *notes_block([*tables.notes, *hints(tables, view)]),
    ]


def missing_work(tables: Tables, view: View) -> Document:
    """What stands in for the table of device work, if that was asked for and there is none."""
    is_missing = view.by == "kernel" and tables.view("kernel").is_empty()
    return [Paragraph("No device work was recorded.")] if is_missing else []


def _main_table(tables: Tables, view: View) -> Iterator[Block]:
    rows = tables.rows(view)
    if rows.is_empty() or view.by == "node":
        return
    title, noun = _TITLES[view.by]
    shown = rows[: view.limit(_TOP)]
    if view.by == "kernel":
        total = int(rows["device_ns"].sum())
        columns = ["device", "share", "calls", "median", "true"]
    else:
        total = tables.total_ns
        columns = ["true", "share", *["calls"] * ("calls" in rows), "host", "device", "waited"]
    if nodes := nodes_of_each_type(tables.view("node")) if view.by == "op" else {}:
        columns.insert(2, "nodes")
    order = view.sort or columns[0]
    if order not in (*columns, "name"):
        columns.append(order)

    def cell(row: Mapping[str, Any], column: str) -> str:
        if column == "nodes":
            return f"{nodes[row['name']]:,}" if row["name"] in nodes else ""
        if column == "share":
            counts = row["name"] != WAITING_FOR_BACKWARD
            return share(row[f"{columns[0]}_ns"], total) if counts else ""
        return f"{row['calls']:,}" if column == "calls" else time_cell(row[f"{column}_ns"])

    name = short_path if view.by == "line" else str
    rest = rows.slice(shown.height)
    more = f"{counted(rest.height, 'more row')}, {_sum(rest, f'{columns[0]}_ns')} in all"
    yield Table(
        title=f"{title} by {order}{'' if order in ('name', 'calls') else ' time'}",
        header=[noun, *columns],
        rows=[
            Row(name(row["name"]), [cell(row, it) for it in columns], _details(row, total))
            for row in shown.iter_rows(named=True)
        ],
        footer=f"{more} (--top 0 shows them)." if rest.height else "",
    )


def _details(row: Mapping[str, Any], total: int) -> list[str]:
    if row.get("source") and 20 * row["true_ns"] >= total:
        return [f"at {short_path(row['source'])}"]
    if "op" in row:
        return [f"from {short_name(row['op'])}"]
    return [short_name(row[key], 150) for key in ("shape", "text") if row.get(key)]


def _waits(tables: Tables, view: View) -> Iterator[Block]:
    """Waits by their cost to the caller: an unexplained one matters as much as any."""
    cost = pl.col("waited_ns") + pl.col("unexplained_ns")
    waits = tables.waits.filter(cost > 0).sort(cost, descending=True, maintain_order=True)
    notable = waits.filter(1000 * cost >= tables.total_ns).head(_TOP_WAITS)
    shown = waits if view.top == 0 else notable
    if shown.is_empty():
        return
    several_ranks = tables.several_ranks
    rest = waits.slice(shown.height)
    yield Table(
        title="Waits",
        header=["who waited", "calls", "blocked", "waited", "unexplained"],
        rows=[_wait(wait, several_ranks=several_ranks) for wait in shown.iter_rows(named=True)],
        footer=f"{counted(rest.height, 'more wait')}, {_sum(rest, 'blocked_ns')} blocked in all."
        if rest.height
        else "",
    )


def _wait(wait: Mapping[str, Any], *, several_ranks: bool) -> Row:
    stack = whole_stack(wait)
    details = [f"in {' > '.join(map(short_name, stack[1:]))}"] if len(stack) > 1 else []
    if wait["source"]:
        details.append(f"at {short_path(wait['source'])}")
    for cause in wait["on"][:_TOP_CAUSES]:
        details.append(f"for {short_name(cause['op'])}: {duration(cause['ns'])}")
    if others := wait["on"][_TOP_CAUSES:]:
        ns = sum(cause["ns"] for cause in others)
        details.append(f"for {counted(len(others), 'other')}: {duration(ns)}")
    times = (time_cell(wait[key]) for key in ("blocked_ns", "waited_ns", "unexplained_ns"))
    name = f"{stack[0]} (rank {wait['rank']})" if several_ranks else stack[0]
    return Row(name, [f"{wait['count']:,}", *times], details)


def _sum(rows: pl.DataFrame, column: str) -> str:
    return duration(int(rows[column].sum()))
