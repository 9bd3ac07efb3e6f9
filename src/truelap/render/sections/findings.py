"""The report's opening, and its sections on findings and steps."""

from dataclasses import replace

import polars as pl

from truelap.analysis.core.analysis import Analysis
from truelap.analysis.findings import FINDING_LIST
from truelap.analysis.findings.finding import Finding
from truelap.analysis.summary import OPENING
from truelap.analysis.tables.operators import OPS
from truelap.analysis.tables.steps import DEVICE_COLUMNS, DEVICE_PHASES, STEPS
from truelap.analysis.verdict import has_device
from truelap.analysis.view import View
from truelap.base.names import path_end
from truelap.base.units import counted, duration
from truelap.render.document import Bullets, Document, Paragraph
from truelap.render.sections.table import table_block

_TOP_FINDINGS = 3
_TOP_STEPS = 6


def opening_block(analysis: Analysis, view: View) -> Paragraph:
    """Return the verdict and its lines. A hidden wait is told once: here, or as a finding."""
    opening = analysis[OPENING]
    if any(finding.kind == "hidden-wait" for finding in _shown(analysis, view)):
        opening = replace(opening, hidden_wait="")
    lead, *more = opening.lines
    return Paragraph(lead, lead=True, more=more)


def finding_blocks(analysis: Analysis, view: View) -> Document:
    """Return the costliest findings, without repeating the opening's advice."""
    shown, items = _shown(analysis, view), []
    for finding in shown:
        where = f" at {path_end(finding.source)}" if finding.source else ""
        message = finding.message.removesuffix(analysis[OPENING].advice)
        items.append(f"{finding.kind}{where}: {message}".rstrip())
    if shown and (rest := len(analysis[FINDING_LIST]) - len(shown)):
        items.append(f"{counted(rest, 'more finding')} (--details shows them).")
    return [Bullets("Findings", items)] if items else []


def _shown(analysis: Analysis, view: View) -> list[Finding]:
    if analysis[OPS].is_empty():
        return []  # They could only repeat the fallbacks, which are then the whole report.
    found = analysis[FINDING_LIST]
    if not view.is_brief:
        return found
    # One of a kind. A straggler explains what the other ranks' findings only describe.
    kinds = sorted(dict.fromkeys(each.kind for each in found), key=lambda it: it != "straggler")
    firsts = [next(each for each in found if each.kind == kind) for kind in kinds[:_TOP_FINDINGS]]
    return sorted(firsts, key=found.index)


def step_blocks(analysis: Analysis, view: View) -> Document:
    """Return the steps' time on the host and on the device or, in brief, a sentence on them."""
    steps = analysis[STEPS]
    if steps.is_empty() or view.is_brief:
        return _typical_step(analysis)
    steps = steps.with_columns(pl.col("name").str.replace("^ProfilerStep#", "#"))
    if analysis.several_ranks:
        steps = steps.with_columns(name=pl.format("{} (rank {})", "name", "rank"))
    records = steps.to_dicts()
    if view.top != 0 and steps.height > _TOP_STEPS:
        fastest, slowest = steps.sort("elapsed_ns", maintain_order=True)[[0, -1]].to_dicts()
        records = [
            steps.mean().row(0, named=True) | {"name": f"mean of {steps.height:,}"},
            fastest | {"name": "fastest"},
            slowest | {"name": "slowest"},
        ]
    name, elapsed, *on_host = STEPS.columns
    tables = []
    for title, columns in ((STEPS.title, on_host), ("Device time in steps", DEVICE_COLUMNS)):
        if used := [column for column in columns if steps[column.key].sum()]:
            tables.append(table_block(title, [name, elapsed, *used], records))
    return tables


def _typical_step(analysis: Analysis) -> Document:
    """Return a sentence that splits a training step by phase, on the device if there is one."""
    side = "device_" if has_device(analysis) else ""
    medians = analysis[STEPS].select(pl.median(f"{side}{phase}_ns") for phase in DEVICE_PHASES)
    times = {phase: ns for phase, ns in zip(DEVICE_PHASES, medians.row(0), strict=True) if ns}
    if len(times) < 2:
        return []
    listed = ", ".join(f"{phase} {duration(ns)}" for phase, ns in times.items())
    return [Paragraph(f"A typical step{' on the device' if side else ''}: {listed}.")]
