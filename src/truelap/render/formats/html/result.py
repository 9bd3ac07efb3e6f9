"""The page of any result but a profile: its report, under a picture where it has one."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from truelap.render import ratios
from truelap.render.answers import members, own_name
from truelap.render.diff import diff_document
from truelap.render.document import Block, Document, Paragraph, Table, time_cell
from truelap.render.formats.html.page import fill
from truelap.render.formats.html.sections import Section, facts_section, sections_of

Data = Mapping[str, Any]

_MOST_CHANGES = 10


def result_page(document: Document, data: Data, inputs: Sequence[Path]) -> str:
    """`data` is the result's `to_dict()`, and `inputs` are the files that it came from."""
    kind = data.get("kind", "syncs" if "syncs" in data else "result")
    if kind == "diff":
        document = diff_document(data, top=0)
    elif kind == "comparison":
        document = list(_with_first_calls(document, data))
    leads = (block.text for block in document if isinstance(block, Paragraph) and block.lead)
    sections = list(sections_of(document))
    first_table = next((at for at, it in enumerate(sections) if it.kind == "grid"), len(sections))
    sections[first_table:first_table] = [*_variants(data), *_changes(data)]
    return fill(
        "page.html",
        subject=_subject(kind, inputs),
        lead=next(leads, None) or _groups_lead(data),
        tiles=[],
        sections=[*sections, *facts_section("Environment", data.get("metadata") or {})],
    )


def _subject(kind: str, inputs: Sequence[Path]) -> str:
    if not 0 < len(inputs) <= 2:
        return kind
    # Two runs often leave files of one name, in different folders.
    has_twins = len({path.name for path in inputs}) < len(inputs)
    names = (str(Path(*path.parts[-1 - has_twins :])) for path in inputs)
    return f"{kind}: {', '.join(names)}"


def _with_first_calls(document: Document, data: Data) -> Iterator[Block]:
    """As a column. The report lists them beneath, in an order that sorting would undo."""
    groups = iter(data["groups"])
    for block in document:
        if not isinstance(block, Table):
            yield block
            continue
        rows = [
            replace(row, cells=[*row.cells, time_cell(variant["first_call_ns"])])
            for row, variant in zip(block.rows, members(data, next(groups)), strict=True)
        ]
        yield Table(block.title, [*block.header, "first call"], rows)


def _groups_lead(data: Data) -> str:
    if groups := data.get("groups"):
        return f"{len(data['variants']):,} variants in {len(groups):,} groups."
    return str(data.get("summary") or "Result")


def _variants(data: Data) -> Iterator[Section]:
    groups = []
    for group in data.get("groups", ()):
        rows = [
            {
                **row,
                "name": own_name(row),
                "words": _in_words(row),
                "is_best": row["name"] == group["recommended"],
            }
            for row in members(data, group)
        ]
        longest = max(row["median_high_ns"] or row["median_ns"] or 0 for row in rows)
        groups.append({"title": group["group"], "rows": rows, "longest": longest})
    if any(group["longest"] for group in groups):
        yield Section("At a glance", "variants", groups)


def _in_words(row: Data) -> str:
    """A ratio is put in words only where the verdict stands behind it."""
    verdict = str(row["verdict"])
    return ratios.change(row["ratio"]) if verdict in ("faster", "slower") else verdict


def _changes(data: Data) -> Iterator[Section]:
    rows = data["ops"] if data.get("kind") == "diff" else []
    if rows := [row for row in rows if row["change_ns"]][:_MOST_CHANGES]:
        content = {
            "rows": rows,
            "longest": max(max(row["before_ns"], row["after_ns"]) for row in rows),
            "largest": max(abs(row["change_ns"]) for row in rows),
            "per": data["per"],
        }
        yield Section("At a glance", "changes", content)
