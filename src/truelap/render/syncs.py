"""The report of a search for syncs."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from truelap.base.units import counted
from truelap.model.notes import Note
from truelap.render.document import Block, Bullets, Document, Paragraph, Row, Table, notes_block

Rows = Sequence[Mapping[str, Any]]


def syncs_document(found: Mapping[str, Any]) -> Document:
    """Return the report: the verdict, each line with its remedy, accepted lines and notes."""
    blocks: list[Block] = [Paragraph(_verdict(found), lead=True)]
    if found["syncs"]:
        footer = "To accept a sync, end its line with the comment # truelap: ok"
        blocks.append(Table("Syncs", ("line", "call", "count"), _rows(found["syncs"]), footer))
    if found["accepted"]:
        blocks.append(Bullets("Accepted", [_one_line(sync) for sync in found["accepted"]]))
    notes = (Note(note["kind"], _relative_paths(note["message"])) for note in found["notes"])
    return blocks + notes_block(notes)


def total_count(syncs: Rows) -> int:
    """Return how many times the host waits, counting each repeat."""
    return sum(sync["count"] for sync in syncs)


def over_limit_message(syncs: Rows, limit: int) -> str:
    """Return the message of a gate that found more than `limit` syncs."""
    heading = f"{counted(total_count(syncs), 'sync')}, and the limit is {limit:,}:"
    return "\n".join([heading, *(f"  {_one_line(sync)}" for sync in syncs)])


def _verdict(found: Mapping[str, Any]) -> str:
    syncs, would = found["syncs"], "would make" if found["predicted"] else "made"
    if syncs:
        lines = counted(len({sync["source"] for sync in syncs}), "line")
        times = counted(total_count(syncs), "time")
        return f"{lines} {would} the host wait for the GPU, {times} in all."
    if not found["used_gpu"]:
        return "Nothing was checked, because no tensor was put on a GPU."
    but = ", other than those accepted" if found["accepted"] else ""
    return f"No line that ran {would} the host wait for the GPU{but}."


def _rows(syncs: Rows) -> list[Row]:
    rows = []
    advised: dict[str, str] = {}
    for sync in syncs:
        line = _relative_paths(sync["source"])
        details = [sync["code"]] if sync["code"] else []
        if sync["inside"]:
            details.append("Inside " + ", ".join(sync["inside"]))
        first = advised.get(sync["advice"])
        details.append(f"Same remedy as {first}." if first else sync["advice"])
        advised.setdefault(sync["advice"], f"{sync['op']} at {line}")
        rows.append(Row(line, (sync["op"], f"{sync['count']:,}"), details))
    return rows


def _one_line(sync: Mapping[str, Any]) -> str:
    return f"{_relative_paths(sync['source'])}: {sync['op']}, {counted(sync['count'], 'time')}"


def _relative_paths(text: str) -> str:
    """Shorten the paths in a text that are under the current folder, as a user types them."""
    folder = os.getcwd() + os.sep
    return text.removeprefix(folder).replace(f" {folder}", " ").replace(f"({folder}", "(")
