"""Lay a document out as Markdown, fit for an issue or a pull request."""

import html
import re
from collections.abc import Iterable

from truelap.base.names import short_name
from truelap.render.document import Block, Bullets, Document, Paragraph, Table, visible

# Only what could start markup is escaped, so `aten::copy_` stays readable as source too.
_MARKUP = re.compile(
    r"[\\`*|$~@]|(?<![^\W_])_|\](?=[(\[:])|:(?=//)|(?<=www)\."
    r"|^[#=]|^[+-](?!\d)|(?<=^\d)[.)](?!\d)"
)


def as_markdown(document: Document) -> str:
    """Return a document in GitHub's dialect of Markdown, which has tables."""
    return "\n\n".join(map(_block, document)) + "\n"


def _block(block: Block) -> str:
    match block:
        case Paragraph():
            first = f"**{_escaped(block.text)}**" if block.lead else _escaped(block.text)
            return "\n\n".join([first, *map(_escaped, block.more)])
        case Bullets():
            items = (f"- {_escaped(item)}" for item in block.items)
            return "\n".join([f"### {_escaped(block.title)}", "", *items])
        case Table():
            return _table(block)


def _table(table: Table) -> str:
    header, rule = list(table.header), "|---|" + "--:|" * (len(table.header) - 1)
    rows = [[short_name(row.name), *row.cells] for row in table.rows]
    if any(row.details for row in table.rows):
        header, rule = [*header, "details"], f"{rule}---|"
        for cells, row in zip(rows, table.rows, strict=True):
            cells.append("; ".join(row.details))
    lines = [f"### {_escaped(table.title)}", "", _row(header), rule, *map(_row, rows)]
    return "\n".join([*lines, "", _escaped(table.footer)]).rstrip()


def _row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(map(_escaped, cells))} |"


def _escaped(text: str) -> str:
    return html.escape(_MARKUP.sub(r"\\\g<0>", visible(text)), quote=False)
