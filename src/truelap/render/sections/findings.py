"""The parts of a report about findings and steps."""

import polars as pl

from truelap.analysis.core.analysis import Tables
from truelap.analysis.tables.steps import PHASES
from truelap.analysis.view import View
from truelap.base.names import short_path
from truelap.base.units import counted
from truelap.render.document import Bullets, Document, Row, Table, time_cell

_TOP_FINDINGS = 5
_TOP_STEPS = 6


def finding_blocks(tables: Tables, view: View) -> Document:
    """The costliest findings, or nothing for a healthy profile."""
    if tables.view().is_empty():
        return []  # They could only repeat the fallbacks, which are then the whole report.
    findings = tables.findings
    shown = findings if view.top == 0 else findings.head(_TOP_FINDINGS)
    items = [
        f"{kind}{f' at {short_path(source)}' if source else ''}: {message}"
        for kind, source, message in shown.select("kind", "source", "message").iter_rows()
    ]
    if rest := findings.height - shown.height:
        items.append(f"{counted(rest, 'smaller finding')} (--top 0 shows them).")
    return [Bullets("Findings", items)] if items else []


def step_blocks(tables: Tables, view: View) -> Document:
    """Every step if they are few, and otherwise the mean, the fastest and the slowest."""
    steps = tables.steps
    if steps.is_empty():
        return []
    steps = steps.with_columns(pl.col("name").str.replace("^ProfilerStep#", "#"))
    if tables.several_ranks:
        steps = steps.with_columns(name=pl.format("{} (rank {})", "name", "rank"))
    columns = {f"{it}_ns": it for it in ("time", *PHASES)} | {"device_idle_ns": "dev. idle"}
    columns = {key: title for key, title in columns.items() if steps[key].sum()}
    if view.top != 0 and steps.height > _TOP_STEPS:
        ends = steps.sort("time_ns", maintain_order=True)[[0, -1]]
        steps = pl.concat(
            [
                steps.select(pl.mean(*columns), name=pl.lit(f"mean of {steps.height:,}")),
                ends.select(*columns, name=pl.Series(["fastest", "slowest"])),
            ],
            how="vertical_relaxed",
        )
    rows = [
        Row(step["name"], [time_cell(step[key]) for key in columns])
        for step in steps.iter_rows(named=True)
    ]
    return [Table("Steps", ["step", *columns.values()], rows)]
