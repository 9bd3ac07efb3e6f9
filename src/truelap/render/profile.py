"""A profile's report: its sections for people, and its data for JSON."""

from collections.abc import Callable, Mapping
from dataclasses import asdict
from functools import partial
from typing import Any

from truelap.analysis.catalogue import TABLES, VIEWS, rows_of
from truelap.analysis.core.analysis import Analysis
from truelap.analysis.summary import NOTES, SUMMARY, hints, view_hints
from truelap.analysis.tables.laps import LAP_TREE
from truelap.analysis.tables.operators import OPS
from truelap.analysis.tables.threads import WALL_NS
from truelap.analysis.view import View
from truelap.render.document import Document, Paragraph, notes_block
from truelap.render.sections import (
    critical_path,
    devices,
    fallbacks,
    findings,
    laps,
    onnx,
    operators,
)
from truelap.render.sections.table import plain_section

_MORE = "--details adds the waits, steps, devices and ranks; --by chooses another table."

Section = Callable[[Analysis, View], Document]

SECTIONS: dict[str, Section] = {
    "findings": findings.finding_blocks,
    "ops": lambda analysis, view: operators.main_blocks(
        analysis, view, onnx.node_count_column(analysis, view)
    ),
    "nodes": onnx.onnx_blocks,
    "critical_path": critical_path.path_blocks,
    "waits": operators.wait_blocks,
    "steps": findings.step_blocks,
    "laps": lambda analysis, view: laps.lap_blocks(analysis[LAP_TREE], view),
    "fallbacks": fallbacks.fallback_blocks,
    "collectives": devices.communication_blocks,
    "ranks": devices.rank_blocks,
    "budget": devices.budget_blocks,
}
"""The tables that have a layout of their own, by name, in the report's order."""

PAGE_SECTIONS: dict[str, Section] = {
    **{name: section for name, section in SECTIONS.items() if name not in ("findings", "waits")},
    "ops": operators.missing_work,
    "nodes": onnx.all_onnx_blocks,
    "laps": lambda analysis, view: laps.flat_lap_blocks(analysis[LAP_TREE]),
}
"""The same for the page, which draws the findings, the main tables and the waits itself."""


def section_blocks(analysis: Analysis, view: View, sections: Mapping[str, Section]) -> Document:
    """Return the given sections, and then a plain one for every other table that has a title."""
    plain = (table for table in TABLES if table.title and not (table.by or table.name in SECTIONS))
    layouts: list[Section] = [
        *sections.values(),
        *(partial(plain_section, table) for table in plain),
    ]
    return [block for layout in layouts for block in layout(analysis, view)]


def profile_document(analysis: Analysis, view: View) -> Document:
    """Return the report: the answer, then the sections, then the notes."""
    return [
        findings.opening_block(analysis, view),
        *section_blocks(analysis, view, SECTIONS),
        *notes_block([*analysis[NOTES], *hints(analysis, view)]),
        *([Paragraph(_MORE)] if view.is_brief and analysis[OPS].height else []),
    ]


def profile_data(analysis: Analysis, view: View) -> dict[str, Any]:
    """Return the JSON's data: every row of each table that has a key and applies."""
    data = {
        "summary": analysis[SUMMARY],
        "wall_ns": analysis[WALL_NS],
        "notes": [asdict(note) for note in (*analysis[NOTES], *view_hints(analysis, view))],
        "metadata": analysis.outline.metadata,
    }
    for table in TABLES:
        if table.key and table is VIEWS[view.grouping]:
            data[table.key] = table.to_json(rows_of(analysis, view))
        elif table.key and table.in_json(analysis, view):
            data[table.key] = table.to_json(analysis[table])
    return data
