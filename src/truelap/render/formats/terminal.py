"""A document for a terminal or a pipe."""

import re
import shutil
import sys
import textwrap
from collections.abc import Iterator, Sequence
from typing import TextIO

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from truelap.base.names import short_name
from truelap.render.document import Block, Bullets, Document, Paragraph, Table, visible

WIDTH = 80
_WIDEST = 120
_GAP = "  "
_FIGURE = re.compile(r"(?<=\d) (?=[nµm]?s\b)")


def as_text(document: Document, width: int = WIDTH) -> str:
    """Plain text, without colour."""
    return "".join(f"{line.plain}\n" for line in _lines(document, width))


def show(document: Document, file: TextIO | None = None) -> None:
    """Print to standard output, as wide as its terminal and with emphasis if it has one."""
    file = file or sys.stdout
    console = Console(file=file, force_jupyter=False)
    width = min(max(shutil.get_terminal_size((WIDTH, 0)).columns, 40), _WIDEST)
    with console.capture() as captured:
        console.print(Text("\n").join(_lines(document, width)), soft_wrap=True)
    write(captured.get(), file)


def write(text: str, file: TextIO) -> None:
    """Write to a stream whose encoding may be short of characters."""
    encoding = getattr(file, "encoding", None) or "utf-8"
    if not encoding.lower().startswith("utf"):
        text = text.replace("µs", "us").replace("…", "~")
    file.write(text.encode(encoding, "backslashreplace").decode(encoding))
    file.flush()


def _lines(document: Document, width: int) -> Iterator[Text]:
    for place, block in enumerate(document):
        if place:
            yield Text()
        yield from _block(block, width)


def _block(block: Block, width: int) -> Iterator[Text]:
    match block:
        case Paragraph():
            yield from _wrapped(block.text, width, style="bold" if block.lead else "")
        case Bullets():
            yield Text(visible(block.title), "bold cyan")
            for item in block.items:
                yield from _wrapped(item, width, first="- ", later="  ")
        case Table():
            yield from _table(block, width)


def _table(table: Table, width: int) -> Iterator[Text]:
    """A name that is too long for its column gets a line to itself, and so stays whole."""
    columns = zip(table.header[1:], *(row.cells for row in table.rows), strict=True)
    widths = [max(cell_len(visible(cell)) for cell in column) for column in columns]
    names = [short_name(visible(row.name), width) for row in table.rows]
    room = max(width - sum(widths) - len(_GAP) * len(widths), 0)
    room = min(room, max(map(cell_len, [table.header[0], *names])))

    def lines(name: str, cells: Sequence[str], style: str = "") -> Iterator[Text]:
        if cell_len(name) > room:
            yield Text(name, style)
            name = ""
        padded = (
            _GAP + " " * (size - cell_len(cell)) + cell
            for cell, size in zip(map(visible, cells), widths, strict=True)
        )
        yield Text((name + " " * (room - cell_len(name)) + "".join(padded)).rstrip(), style)

    yield from _wrapped(table.title, width, style="bold cyan")
    yield from lines(table.header[0], table.header[1:], "underline")
    for name, row in zip(names, table.rows, strict=True):
        yield from lines(name, row.cells)
        for detail in row.details:
            yield from _wrapped(detail, width, first="  ", later="    ", style="dim")
    yield from _wrapped(table.footer, width, style="dim")


def _wrapped(
    text: str, width: int, *, first: str = "", later: str = "", style: str = ""
) -> Iterator[Text]:
    # A figure stays on one line with its unit.
    joined = _FIGURE.sub("\0", visible(text))
    lines = textwrap.wrap(
        joined, width, initial_indent=first, subsequent_indent=later, break_on_hyphens=False
    )
    return (Text(line.replace("\0", " "), style) for line in lines)
