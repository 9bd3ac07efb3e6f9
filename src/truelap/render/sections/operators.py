"""The report's main table, which `--by` chooses, and its table of waits."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import polars as pl

from truelap.analysis.catalogue import VIEWS, rows_of
from truelap.analysis.core.analysis import Analysis, Column, largest_first
from truelap.analysis.tables.budget import BOUND, idle_ns, imports_ns
from truelap.analysis.tables.devices import LABEL_WIDTH, labels_of
from truelap.analysis.tables.operators import (
    LAUNCH_NOT_RECORDED,
    TOTAL_NS,
    WAITING_FOR_BACKWARD,
    in_words,
    merge_view,
    outside_row,
)
from truelap.analysis.tables.scopes import MODULE_GROUPS, MODULES
from truelap.analysis.tables.waits import WAITS, whole_stack
from truelap.analysis.verdict import has_device
from truelap.analysis.view import View
from truelap.base.names import path_end, short_name, short_path
from truelap.base.units import counted, duration
from truelap.base.units import share as percentage
from truelap.model.kinds import OWN_WAIT
from truelap.render.document import Document, Paragraph
from truelap.render.sections.python import functions_lead, lines_lead
from truelap.render.sections.table import Record, table_block

_TOP = 15
_BRIEF_OPERATORS, _BRIEF_KERNELS = 6, 5
_DEVICE_IS_THE_LIMIT = ("compute", "transfer")
_ARTEFACTS = (WAITING_FOR_BACKWARD, LAUNCH_NOT_RECORDED, f"[{OWN_WAIT}]")
_ROLLED_UP = "A * adds up repeated layers (--details shows each)."
_TOP_WAITS = 5
_TOP_CAUSES = 3


def share_base(analysis: Analysis, by: str, rows: pl.DataFrame) -> int:
    """Return the time of which a main table's shares are given: true time, or device time."""
    lead = VIEWS[by].columns[1].key
    return analysis[TOTAL_NS] if lead == "true_ns" else int(rows[lead].sum())


def display_records(analysis: Analysis, by: str, rows: pl.DataFrame) -> list[dict[str, Any]]:
    """Return a main table's rows with their `share`, and with lines' paths made relative."""
    lead, total = VIEWS[by].columns[1].key, share_base(analysis, by, rows)
    records = rows.to_dicts()
    if by == "kernel":
        labels = labels_of(analysis, LABEL_WIDTH)
        for record in records:
            record |= {"label": labels[record["name"]], "launchers": _launchers(record)}
    for record in records:
        counts_twice = record["name"] == WAITING_FOR_BACKWARD
        record["share"] = None if counts_twice else record[lead] / (total or 1)
        if by == "line":
            record["name"] = short_path(record["name"])
    return records


def main_blocks(
    analysis: Analysis, view: View, more: Mapping[Column, Mapping[str, object]]
) -> Document:
    """Return the table that the view chose, or else the one that fits the verdict.

    `more` adds columns to the operators, each with its values by name.
    """
    if functions_lead(analysis, view) or lines_lead(analysis, view):
        return []
    is_free = view.by is None and view.sort is None
    kernels_lead = analysis[BOUND] in _DEVICE_IS_THE_LIMIT or idle_ns(analysis) > 0
    if is_free and kernels_lead and has_device(analysis) and not more:
        view = replace(view, by="kernel")
    table, rows = VIEWS[view.grouping], rows_of(analysis, view)
    top, hint = _TOP, ""
    if table is MODULES and not view.details and len(groups := analysis[MODULE_GROUPS]) < len(rows):
        rows, hint = largest_first(groups, view.column or "true_ns"), _ROLLED_UP
    if is_free and view.is_brief:
        if analysis[BOUND] == "communication":
            return []  # The table of collectives takes its place.
        rows, top = (
            (rows, _BRIEF_KERNELS) if view.by else (_in_brief(analysis, rows), _BRIEF_OPERATORS)
        )
    if rows.is_empty() or not table.title:
        return missing_work(analysis, view)
    name, lead, share, *others = table.columns
    order = view.sort or lead.heading
    others = [column for column in others if column.key in rows]
    others = [
        *(column for column in others if not column.extra),
        *(column for column in others if column.extra and column.heading == order),
    ]
    shown = display_records(analysis, view.grouping, rows)[: view.limit(top)]
    for record in shown:
        record["name"] = record.get("label", record["name"])
        record |= {column.key: values.get(record["name"]) for column, values in more.items()}
    rest = rows.slice(len(shown))
    if rest.height:
        left_out = f"{counted(rest.height, 'more row')}, {_sum(rest, lead.key)} in all"
        hint = f"{left_out} (--top 0 shows them). {hint}".rstrip()
    return [
        table_block(
            f"{table.title} by {order}{'' if order in ('name', 'calls') else ' time'}",
            [name, lead, share, *more, *others],
            shown,
            _details,
            footer=hint,
        )
    ]


def _in_brief(analysis: Analysis, ops: pl.DataFrame) -> pl.DataFrame:
    """Return the rows in plain words, without the artefacts of recording, and imports apart."""
    ops = ops.filter(~pl.col("name").is_in(_ARTEFACTS))
    ops = merge_view(ops.with_columns(in_words(analysis, pl.col("name"))), "true_ns")
    is_python, times = pl.col("name") == outside_row(analysis), ("true_ns", "self_ns", "host_ns")
    if not (ns := min(imports_ns(analysis), int(ops.filter(is_python)["true_ns"].sum()))):
        return ops
    imports = ops.filter(is_python).with_columns(
        name=pl.lit("[importing libraries]"), calls=1, **dict.fromkeys(times, ns)
    )
    rest = ops.with_columns(pl.col(times) - ns * is_python)
    return largest_first(pl.concat([rest, imports], how="vertical_relaxed"), "true_ns")


def missing_work(analysis: Analysis, view: View) -> Document:
    """Return a sentence in place of the table of device work, if that was chosen and is empty."""
    is_missing = view.by in ("kernel", "class") and rows_of(analysis, view).is_empty()
    return [Paragraph("No device work was recorded.")] if is_missing else []


def wait_blocks(analysis: Analysis, view: View) -> Document:
    """Return the waits by their cost to the caller, unexplained time included."""
    if view.is_brief:
        return []
    cost = pl.col("waited_ns") + pl.col("unexplained_ns")
    waits = analysis[WAITS].filter(cost > 0).sort(cost, descending=True, maintain_order=True)
    notable = waits.filter(1000 * cost >= analysis[TOTAL_NS]).head(_TOP_WAITS)
    shown = (waits if view.top == 0 else notable).to_dicts()
    for wait in shown:
        rank = f" (rank {wait['rank']})" if analysis.several_ranks else ""
        wait["name"] = whole_stack(wait)[0] + rank
    rest = waits.slice(len(shown))
    left_out = f"{counted(rest.height, 'more wait')}, {_sum(rest, 'blocked_ns')} blocked in all."
    footer = left_out if rest.height else ""
    return [table_block(WAITS.title, WAITS.columns, shown, wait_details, footer)] if shown else []


def _launchers(kernel: Record) -> list[str]:
    """Return the line that says which operators launched a kernel, if any is known."""
    ops = [
        each for each in kernel["ops"] if each["op"] not in (LAUNCH_NOT_RECORDED, kernel["name"])
    ]
    total = sum(each["ns"] for each in ops)
    names = [
        short_name(each["op"], 60) + (f" ({percentage(each['ns'], total)})" if ops[1:] else "")
        for each in ops[:_TOP_CAUSES]
    ]
    if rest := ops[_TOP_CAUSES:]:
        names.append(counted(len(rest), "other"))
    return [f"from {', '.join(names)}"] if names else []


def _details(record: Record) -> list[str]:
    if record.get("source") and (record["share"] or 0) >= 0.05:
        return [f"at {path_end(record['source'])}"]
    if "ops" in record:
        return list(record["launchers"])
    return [short_name(record[key], 150) for key in ("shape", "text") if record.get(key)]


def wait_details(wait: Record) -> list[str]:
    """Return the lines under a wait: its inner calls, its line, and whose work it awaited."""
    inner = whole_stack(wait)[1:]
    details = [f"in {' > '.join(map(short_name, inner))}"] if inner else []
    if wait["source"]:
        details.append(f"at {short_path(wait['source'])}")
    for cause in wait["on"][:_TOP_CAUSES]:
        details.append(f"for {short_name(cause['op'])}: {duration(cause['ns'])}")
    if others := wait["on"][_TOP_CAUSES:]:
        ns = sum(cause["ns"] for cause in others)
        details.append(f"for {counted(len(others), 'other')}: {duration(ns)}")
    return details


def _sum(rows: pl.DataFrame, column: str) -> str:
    return duration(int(rows[column].sum()))
