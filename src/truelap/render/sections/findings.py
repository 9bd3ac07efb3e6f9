"""The report's sections on findings and steps."""

import polars as pl

from truelap.analysis.core.analysis import Analysis
from truelap.analysis.findings import FINDINGS
from truelap.analysis.tables.operators import OPS
from truelap.analysis.tables.steps import STEPS
from truelap.analysis.view import View
from truelap.base.names import short_path
from truelap.base.units import counted
from truelap.render.document import Bullets, Document
from truelap.render.sections.table import table_block

_TOP_FINDINGS = 5
_TOP_STEPS = 6


def finding_blocks(analysis: Analysis, view: View) -> Document:
    """Return the costliest findings, or nothing for a healthy profile."""
    if analysis[OPS].is_empty():
        return []  # They could only repeat the fallbacks, which are then the whole report.
    findings = analysis[FINDINGS]
    shown = findings if view.top == 0 else findings.head(_TOP_FINDINGS)
    items = [
        f"{kind}{f' at {short_path(source)}' if source else ''}: {message}"
        for kind, source, message in shown.select("kind", "source", "message").iter_rows()
    ]
    if rest := findings.height - shown.height:
        items.append(f"{counted(rest, 'smaller finding')} (--top 0 shows them).")
    return [Bullets("Findings", items)] if items else []


def step_blocks(analysis: Analysis, view: View) -> Document:
    """Return every step if they are few, or else the mean, the fastest and the slowest."""
    steps = analysis[STEPS]
    if steps.is_empty():
        return []
    steps = steps.with_columns(pl.col("name").str.replace("^ProfilerStep#", "#"))
    if analysis.several_ranks:
        steps = steps.with_columns(name=pl.format("{} (rank {})", "name", "rank"))
    name, *times = STEPS.columns
    times = [column for column in times if steps[column.key].sum()]
    records = steps.to_dicts()
    if view.top != 0 and steps.height > _TOP_STEPS:
        fastest, slowest = steps.sort("time_ns", maintain_order=True)[[0, -1]].to_dicts()
        records = [
            steps.mean().row(0, named=True) | {"name": f"mean of {steps.height:,}"},
            fastest | {"name": "fastest"},
            slowest | {"name": "slowest"},
        ]
    return [table_block(STEPS.title, [name, *times], records)]
