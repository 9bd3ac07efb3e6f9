"""A report as plain data, which each format then lays out and escapes in its own way."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from truelap.base.units import counted, duration
from truelap.model.notes import Note

_INVISIBLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


@dataclass(frozen=True)
class Paragraph:
    """Running text. The one that answers the question is the `lead`."""

    text: str
    lead: bool = False


@dataclass(frozen=True)
class Bullets:
    """A titled list."""

    title: str
    items: Sequence[str]


@dataclass(frozen=True)
class Row:
    """A name, its cells, and lines of text that go beneath it."""

    name: str
    cells: Sequence[str]
    details: Sequence[str] = ()


@dataclass(frozen=True)
class Table:
    """`header` starts with the heading of the names. The other columns are short."""

    title: str
    header: Sequence[str]
    rows: Sequence[Row]
    footer: str = ""
    summaries: int = 0
    """How many of the last rows sum up the others, and so stay last in any order."""


Block = Paragraph | Bullets | Table
Document = Sequence[Block]


def notes_block(notes: Iterable[Note]) -> list[Block]:
    """The notes, as every report ends with them, or nothing if there are none."""
    messages = [note.message for note in notes]
    return [Bullets("Notes", messages)] if messages else []


def more_rows(count: int, noun: str = "row") -> str:
    """What a table says of the rows that it leaves out, if there are any."""
    return f"{counted(count, f'more {noun}')} (--top 0 shows them)." if count else ""


def time_cell(ns: float | None) -> str:
    """A time for a table, in which a dash is easier to pass over than a zero."""
    return duration(ns) if ns else "-"


def visible(text: str) -> str:
    """Spell out the characters that would steer a terminal or reorder a line."""
    return _INVISIBLE.sub(lambda found: ascii(found[0])[1:-1], text)
