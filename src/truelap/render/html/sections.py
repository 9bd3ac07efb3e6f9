"""The parts of a page that any result can have: tables, lists and running text."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from truelap.model.units import duration
from truelap.render.document import Block, Bullets, Paragraph, Table, time_cell, visible
from truelap.render.html.page import templates

Key = float | str | None

_FIGURE = re.compile(r"([<>]?)([-+\u2212]?\d[\d,]*\.?\d*(?:e[-+]?\d+)?) ?(ns|µs|ms|s\b)?")
_UNITS = {None: 1, "ns": 1, "µs": 1e3, "ms": 1e6, "s": 1e9}
_NOTHING = "-"


@dataclass(frozen=True)
class Cell:
    """What a cell shows, and what it sorts by. `fill` draws a bar behind it, from 0 to 1."""

    text: str
    key: Key
    fill: float | None = None


@dataclass(frozen=True)
class GridRow:
    """`span` is a place on the timeline to which the row leads."""

    name: str
    cells: Sequence[Cell]
    details: Sequence[str] = ()
    span: int | None = None


@dataclass(frozen=True)
class Grid:
    """A table to sort and filter. `order` is the heading by which its rows come."""

    title: str
    header: Sequence[str]
    rows: Sequence[GridRow]
    footer: str = ""
    order: str | None = None
    meanings: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def packable(self) -> list[dict[str, Any]]:
        """Each row's markup, what it sorts by, and the text in which a filter looks."""
        as_markup = vars(templates().get_template("row.html").module)["row"]
        return [
            {
                "html": str(as_markup(row)),
                "keys": [visible(row.name), *(cell.key for cell in row.cells)],
                "text": visible(" ".join([row.name, *row.details, *_words(row.cells)])).lower(),
            }
            for row in self.rows
        ]


@dataclass(frozen=True)
class Section:
    """A titled part of a page, laid out by the template that `kind` names."""

    title: str
    kind: str
    content: Any


def grid_section(grid: Grid) -> list[Section]:
    """A table's section, or none if it has no rows."""
    return [Section(grid.title, "grid", grid)] if grid.rows else []


def sections_of(blocks: Iterable[Block]) -> Iterator[Section]:
    """Any blocks of a report, but for its lead, which heads the page."""
    for block in blocks:
        match block:
            case Paragraph(lead=False):
                yield Section("", "paragraph", block.text)
            case Bullets() if block.items:
                yield Section(block.title, "bullets", block.items)
            case Table():
                rows = [
                    GridRow(row.name, [read_cell(text) for text in row.cells], row.details)
                    for row in block.rows
                ]
                yield from grid_section(Grid(block.title, block.header, rows, block.footer))


def facts_section(title: str, facts: Mapping[str, Any]) -> list[Section]:
    """Names and values, such as those of the environment."""
    shown = {key.replace("_", " "): _as_words(key, value) for key, value in facts.items()}
    shown = {key: value for key, value in shown.items() if value}
    return [Section(title, "facts", shown)] if shown else []


def duration_cell(ns: int | None, fill: float | None = None) -> Cell:
    """A duration, which sorts by its exact value."""
    return Cell(time_cell(ns), ns, fill)


def read_cell(text: str) -> Cell:
    """A report's cell sorts by the figure that it starts with, in whatever unit, or as text."""
    if not (found := _FIGURE.match(text)):
        return Cell(text, None if text in ("", _NOTHING) else visible(text))
    value = float(found[2].replace(",", "").replace("\u2212", "-")) * _UNITS[found[3]]
    return Cell(text, value + {"<": -0.5, ">": 0.5}.get(found[1], 0))


def _words(cells: Iterable[Cell]) -> list[str]:
    return [cell.text for cell in cells if isinstance(cell.key, str)]


def _as_words(key: str, value: object) -> str:
    if isinstance(value, Mapping):
        pairs = ((name, _as_words(str(name), each)) for name, each in value.items())
        return ", ".join(f"{name} {words}" for name, words in pairs if words)
    if isinstance(value, list | tuple):
        return (" " if key == "command" else "; ").join(_as_words(key, each) for each in value)
    if key.endswith("_ns") and isinstance(value, int | float):
        return duration(value)
    return "" if value is None else str(value)
