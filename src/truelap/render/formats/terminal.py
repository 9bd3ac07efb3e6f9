"""Lay a document out as text, for a terminal or a pipe."""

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
_MAX_WIDTH = 120
_GAP = "  "
_SPACE_BEFORE_UNIT = re.compile(r"(?<=\d) (?=[nµm]?s\b)")


def as_text(document: Document, width: int = WIDTH) -> str:
    """Return a document as plain text, without colour."""
    return "".join(f"{line.plain}\n" for line in _lines(document, width))


def show(document: Document, file: TextIO | None = None) -> None:
    """Print to standard output, as wide as its terminal and with emphasis if it has one."""
    file = file or sys.stdout
    console = Console(file=file, force_jupyter=False)
    width = min(max(shutil.get_terminal_size((WIDTH, 0)).columns, 40), _MAX_WIDTH)
    with console.capture() as captured:
        console.print(Text("\n").join(_lines(document, width)), soft_wrap=True)
    text = captured.get()
    # The stream's encoding may lack some characters.
    encoding = getattr(file, "encoding", None) or "utf-8"
    if not encoding.lower().startswith("utf"):
        text = text.replace("µs", "us").replace("…", "~").replace("·", "|")
    file.write(text.encode(encoding, "backslashreplace").decode(encoding))
    file.flush()


def _lines(document: Document, width: int) -> Iterator[Text]:
    for index, block in enumerate(document):
        if index:
            yield Text()
        yield from _block(block, width)


def _block(block: Block, width: int) -> Iterator[Text]:
    match block:
        case Paragraph():
            yield from _wrapped(block.text, width, style="bold" if block.lead else "")
            for line in block.more:
                yield from _wrapped(line, width)
        case Bullets():
            yield Text(visible(block.title), "bold cyan")
            for item in block.items:
                yield from _wrapped(item, width, first="- ", later="  ")
        case Table():
            yield from _table(block, width)


def _table(table: Table, width: int) -> Iterator[Text]:
    """Yield a table's lines. A name too long for its column gets its own line, to stay whole."""
    columns = zip(table.header[1:], *(row.cells for row in table.rows), strict=True)
    widths = [max(cell_len(visible(cell)) for cell in column) for column in columns]
    names = [short_name(visible(row.name), width) for row in table.rows]
    name_width = max(width - sum(widths) - len(_GAP) * len(widths), 0)
    name_width = min(name_width, max(map(cell_len, [table.header[0], *names])))

    def lines(name: str, cells: Sequence[str], style: str = "") -> Iterator[Text]:
        if cell_len(name) > name_width:
            yield Text(name, style)
            name = ""
        padded = (
            _GAP + " " * (size - cell_len(cell)) + cell
            for cell, size in zip(map(visible, cells), widths, strict=True)
        )
        yield Text((name + " " * (name_width - cell_len(name)) + "".join(padded)).rstrip(), style)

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
    joined = _SPACE_BEFORE_UNIT.sub("\0", visible(text))
    lines = textwrap.wrap(
        joined, width, initial_indent=first, subsequent_indent=later, break_on_hyphens=False
    )
    return (Text(line.replace("\0", " "), style) for line in lines)
