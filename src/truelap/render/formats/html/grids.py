"""The tables of which a page has room for more than a terminal has."""

from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any

import polars as pl

from truelap.analysis.core.analysis import VIEWS, Tables
from truelap.analysis.tables.operators import WAITING_FOR_BACKWARD, ranked
from truelap.analysis.tables.waits import whole_stack
from truelap.analysis.view import View
from truelap.base.names import short_name, short_path
from truelap.base.units import counted, duration, share
from truelap.render.formats.html.sections import Cell, Grid, GridRow, duration_cell

Site = tuple[object, ...]

_TOP_CAUSES = 3
_LONGEST_PATH = 56
_TITLES = {
    "op": ("Operators", "operator"),
    "kernel": ("Device work", "name"),
    "line": ("Lines", "line"),
    "module": ("Modules", "module"),
    "scope": ("Scopes", "scope"),
    "shape": ("Input shapes", "operator"),
}
_MEANINGS = {
    "true": "Self time, less its waits, plus the waits that its own device work caused.",
    "share": "Its part of all the true time.",
    "calls": "How many times it ran.",
    "host": "What a plain timer sees, children included.",
    "self": "Host time less that of its children.",
    "device": "The device work that it launched itself.",
    "waited": "The part of its time spent waiting for other operators' work.",
    "median": "The median call.",
    "max": "The longest call.",
}
_KERNEL_MEANINGS = _MEANINGS | {
    "device": "How long it ran.",
    "share": "Its part of all the device time.",
    "true": "How long the host waited for it.",
}
_WAIT_MEANINGS = {
    "calls": "How many times the host blocked here.",
    "blocked": "How long these calls held the host.",
    "waited": "The part spent waiting for other operators' work.",
    "unexplained": "The part that no recorded work explains.",
}


def view_grids(tables: Tables, view: View) -> dict[str, Grid]:
    """A table for each grouping that has something to say. Shapes are there on request."""
    grids = {}
    for by in _TITLES:
        if by in ("op", view.by):
            grids[by] = _view_grid(
                tables, by, tables.view(by), view.column if by == view.by else None
            )
        elif by != "shape" and tables.has_timeline:
            # The books are open for the timeline, while `view` could read every rank again.
            table = VIEWS[by](tables.books)
            if by == "kernel" or not table["name"].str.starts_with("[").all():
                grids[by] = _view_grid(tables, by, table, None)
    if view.by != "module" and _names(grids.get("module")) == _names(grids.get("scope")):
        grids.pop("module", None)
    return grids


def site_of(wait: Mapping[str, Any]) -> Site:
    """What tells one row of the waits table from the others."""
    return wait["rank"], wait["call"], wait["source"], *wait["stack"]


def wait_grid(tables: Tables, spans: Mapping[Site, int]) -> Grid:
    """`spans` has the places on the timeline to which rows lead."""
    waits = tables.waits.to_dicts()
    longest = max((wait["blocked_ns"] for wait in waits), default=0) or 1
    rows = []
    for wait in waits:
        stack = whole_stack(wait)
        cells = [
            *[Cell(str(wait["rank"]), wait["rank"])] * tables.several_ranks,
            duration_cell(wait["waited_ns"], wait["waited_ns"] / longest),
            Cell(f"{wait['count']:,}", wait["count"]),
            duration_cell(wait["blocked_ns"]),
            duration_cell(wait["unexplained_ns"]),
        ]
        span = spans.get(site_of(wait))
        rows.append(GridRow(stack[0], cells, _wait_details(wait, stack[1:]), span))
    header = ["who waited", *["rank"] * tables.several_ranks, "waited", "calls", "blocked"]
    return Grid("Waits", [*header, "unexplained"], rows, order="waited", meanings=_WAIT_MEANINGS)


def _names(grid: Grid | None) -> set[str]:
    return {row.name for row in grid.rows if not row.name.startswith("[")} if grid else set()


def _view_grid(tables: Tables, by: str, table: pl.DataFrame, order: str | None) -> Grid:
    table = ranked(table, order) if order else table
    lead = "device" if by == "kernel" else "true"
    total = int(table["device_ns"].sum()) if by == "kernel" else tables.total_ns
    others = [it for it in _MEANINGS if it != lead and (it in table or f"{it}_ns" in table)]
    others = [it for it in others if it == "calls" or table[f"{it}_ns"].sum()]
    counting = table.filter(pl.col("name") != WAITING_FOR_BACKWARD)
    largest = max(counting[f"{lead}_ns"], default=0) or 1

    def cells(row: Mapping[str, Any]) -> list[Cell]:
        ns, counts = row[f"{lead}_ns"], row["name"] != WAITING_FOR_BACKWARD
        return [
            duration_cell(ns, ns / largest if counts else None),
            Cell(share(ns, total), ns) if counts else Cell("", None),
            *(
                Cell(f"{row[it]:,}", row[it]) if it == "calls" else duration_cell(row[f"{it}_ns"])
                for it in others
            ),
        ]

    title, noun = _TITLES[by]
    name = short_path if by == "line" else str
    return Grid(
        title,
        header=[noun, lead, "share", *others],
        rows=[GridRow(name(row["name"]), cells(row), _details(row)) for row in table.to_dicts()],
        order=noun if order == "name" else (order or lead).removesuffix("_ns"),
        meanings=_KERNEL_MEANINGS if by == "kernel" else _MEANINGS,
    )


def _details(row: Mapping[str, Any]) -> list[str]:
    return [
        *([f"from {short_name(row['op'])}"] if row.get("op") else []),
        *([f"at {_end_of(row['source'])}"] if row.get("source") else []),
        *(short_name(row[key], 200) for key in ("shape", "text") if row.get(key)),
    ]


def _end_of(source: str) -> str:
    """A deep path would take three lines of every row. The table of lines has it whole."""
    path = short_path(source)
    return path if len(path) <= _LONGEST_PATH else str(PurePath("…", *PurePath(path).parts[-2:]))


def _wait_details(wait: Mapping[str, Any], inner: Sequence[str]) -> list[str]:
    causes = [f"{short_name(it['op'])} ({duration(it['ns'])})" for it in wait["on"][:_TOP_CAUSES]]
    if others := len(wait["on"][_TOP_CAUSES:]):
        causes.append(counted(others, "other"))
    parts = {
        "in": " > ".join(map(short_name, inner)),
        "at": short_path(wait["source"] or ""),
        "for": ", ".join(causes),
    }
    return [f"{word} {text}" for word, text in parts.items() if text]
