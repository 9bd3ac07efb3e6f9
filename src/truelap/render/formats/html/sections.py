"""The parts of a page that any result can have: tables, lists and running text."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from truelap.base.units import duration
from truelap.render.document import Block, Bullets, Paragraph, Table, time_cell, visible
from truelap.render.formats.html.page import templates

Key = float | str | None

_FIGURE = re.compile(r"([<>]?)([-+\u2212]?\d[\d,]*\.?\d*(?:e[-+]?\d+)?) ?(\w*)")
_UNITS = {"µs": 1e3, "ms": 1e6, "s": 1e9, "kB": 1e3, "MB": 1e6, "GB": 1e9}
_NOTHING = "-"
_WORTH_A_BAR = ("true", "total", "time", "busy")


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
    """A table to sort and filter.

    `order` is the heading by which its rows come. `summaries` stay at the foot in any order.
    """

    title: str
    header: Sequence[str]
    rows: Sequence[GridRow]
    footer: str = ""
    order: str | None = None
    meanings: Mapping[str, str] = field(default_factory=dict)
    summaries: Sequence[GridRow] = ()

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

    @property
    def label(self) -> str:
        """The title's first clause, for the bar of links. A sweep's group stays whole."""
        if self.title.endswith("fallback calls"):
            return "Fallbacks"
        return re.split(r"[:,] (?![^ ]+=)| by ", self.title)[0]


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
                yield from grid_section(_grid_of(block))


def facts_section(title: str, facts: Mapping[str, Any]) -> list[Section]:
    """Names and values, such as those of the environment."""
    shown = {key.replace("_", " "): _as_words(key, value) for key, value in facts.items()}
    shown = {key: value for key, value in shown.items() if value}
    return [Section(title, "facts", shown)] if shown else []


def duration_cell(ns: int | None, fill: float | None = None) -> Cell:
    """A duration, which sorts by its exact value."""
    return Cell(time_cell(ns), ns, fill)


def _grid_of(table: Table) -> Grid:
    rows = [GridRow(it.name, list(map(_read_cell, it.cells)), it.details) for it in table.rows]
    size = len(rows) - table.summaries
    barred = [at for at, heading in enumerate(table.header[1:]) if heading in _WORTH_A_BAR]
    body = _with_bars(rows[:size], barred[0]) if len(barred) == 1 and size > 1 else rows[:size]
    return Grid(table.title, table.header, body, table.footer, summaries=rows[size:])


def _with_bars(rows: Sequence[GridRow], column: int) -> list[GridRow]:
    sizes = [key if isinstance(key := row.cells[column].key, float) else 0 for row in rows]
    largest, barred = max(sizes) or 1, []
    for row, size in zip(rows, sizes, strict=True):
        cells = list(row.cells)
        cells[column] = replace(cells[column], fill=size / largest)
        barred.append(replace(row, cells=cells))
    return barred


def _read_cell(text: str) -> Cell:
    """A report's cell sorts by the figure that it starts with, in whatever unit, or as text."""
    if not (found := _FIGURE.match(text)):
        return Cell(text, None if text in ("", _NOTHING) else visible(text))
    value = float(found[2].replace(",", "").replace("\u2212", "-")) * _UNITS.get(found[3], 1)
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
