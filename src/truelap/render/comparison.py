"""A comparison's report, as a document, from its `to_dict()`."""

from collections.abc import Callable
from typing import Any

from truelap.base.units import duration, size
from truelap.model.notes import Note
from truelap.render import ratios
from truelap.render.answers import Data, answers, members, own_name
from truelap.render.document import Block, Bullets, Document, Paragraph, Row, Table, notes_block


def comparison_document(data: Data) -> Document:
    """What to use, then each group's table, then how to read them."""
    sentences = answers(data)
    opening: Block = (
        Paragraph(sentences[0], lead=True)
        if len(sentences) == 1
        else Bullets("The answer in each group", sentences)
    )
    return [
        opening,
        *(_table(data, group) for group in data["groups"]),
        *[Paragraph(_legend(data))] * any(row["median_ns"] for row in data["variants"]),
        *notes_block(Note(**note) for note in data["notes"]),
    ]


def _table(data: Data, group: Data) -> Table:
    """Only the columns that have something in them."""
    rows = members(data, group)
    alone = len(rows) == 1
    columns: dict[str, Callable[[Data], str]] = {"time": _cell("median_ns", duration)}
    if alone and not rows[0]["failure"]:
        columns |= {
            "from": _cell("median_low_ns", duration),
            "to": _cell("median_high_ns", duration),
            "samples": _cell("samples", "{:,}".format),
        }
    else:
        columns |= {
            "ratio": _cell("ratio", ratios.times),
            "interval": lambda row: "-" if row["verdict"] == "baseline" else ratios.interval(row),
            "verdict": _cell("verdict", str),
            "error": _cell("rel_error", ratios.error),
        }
    columns |= {
        "value": _cell("value", "{:.4g}".format),
        "memory": _cell("peak_memory_bytes", size),
    }
    shown = {title: cell for title, cell in columns.items() if any(cell(it) != "-" for it in rows)}
    first = map(_cell("first_call_ns", duration), rows)
    called = any(row["first_call_ns"] for row in rows)
    return Table(
        title=group["group"] or ("Time of a call" if alone else "Variants"),
        header=["variant", *shown],
        rows=[
            Row(own_name(row), [cell(row) for cell in shown.values()], _details(row, data))
            for row in rows
        ],
        footer=f"First call{'' if alone else 's, in that order'}: {', '.join(first)}." * called,
    )


def _cell(key: str, show: Callable[[Any], str]) -> Callable[[Data], str]:
    return lambda row: "-" if row[key] is None else show(row[key])


def _details(row: Data, data: Data) -> list[str]:
    tolerance = data["settings"]["tolerance"]
    beyond = tolerance is not None and (row["rel_error"] or 0) > tolerance
    lines = (row["failure"], row["mismatch"], row["advice"], "beyond the tolerance" * beyond)
    return [line for line in lines if line]


def _legend(data: Data) -> str:
    settings = data["settings"]
    confidence = ratios.percent(settings["confidence"])
    if len(data["variants"]) == len(data["groups"]):
        return f"A time is the median of warm calls, with its {confidence} interval."
    return (
        f"A ratio is a time over the baseline's in the same rounds. All intervals hold together "
        f"with {confidence} confidence, and same means within "
        f"{ratios.percent(settings['threshold'])}."
    )
