"""The findings: what to change in a program. Each rule is one module, and one line here."""

from collections.abc import Iterator
from typing import get_type_hints

import polars as pl

from truelap.analysis.core.analysis import Analysis, Table
from truelap.analysis.findings import (
    communication,
    fallback,
    kernel_gaps,
    starved,
    straggler,
    uneven_steps,
    waits,
    warm_up,
)
from truelap.analysis.findings.finding import Finding
from truelap.analysis.replay.baseline import BASELINE
from truelap.analysis.tables.caveats import first_of_each, note_table
from truelap.model.notes import Note

RULES = (
    waits.find_hidden,
    starved.find_input,
    starved.find_host,
    kernel_gaps.find,
    waits.find_pageable,
    warm_up.find_compiling,
    warm_up.find_start_up,
    waits.find_unexplained,
    uneven_steps.find,
)
"""The rules that look at one rank at a time, and may use its spans."""
JOB_RULES = (straggler.find, communication.find, fallback.find)
"""The rules that look at the merged tables of all ranks."""


def _rank_findings(analysis: Analysis) -> pl.DataFrame:
    found = [vars(finding) for rule in RULES for finding in rule(analysis)]
    return pl.DataFrame(found, get_type_hints(Finding))


def _merge(stacked: pl.DataFrame) -> pl.DataFrame:
    """Keep the costliest of like findings. Ranks run side by side, so their costs do not add up."""
    by_cost = stacked.sort("cost_ns", descending=True, maintain_order=True)
    return first_of_each(by_cost, ["kind", "subject"], "evidence")


def _findings(analysis: Analysis) -> list[Finding]:
    found = [Finding(**row) for row in analysis[RANK_FINDINGS].iter_rows(named=True)]
    found += (finding for rule in JOB_RULES for finding in rule(analysis))
    return sorted(found, key=_largest_gain_first)


def _largest_gain_first(finding: Finding) -> tuple[int, int, str, str]:
    gain_ns = -1 if finding.gain_ns is None else finding.gain_ns
    return -gain_ns, -finding.cost_ns, finding.kind, finding.evidence


def _why_no_gains(analysis: Analysis) -> Iterator[Note]:
    if analysis[RANK_FINDINGS].height and (doubt := analysis[BASELINE].doubt):
        yield Note("no-prediction", f"No gain can be predicted from this recording: {doubt}.")


def _finding_table(analysis: Analysis) -> pl.DataFrame:
    schema = {"kind": str, "message": str, "cost_ns": int, "source": str, "rank": int}
    schema["gain_ns"] = int
    rows = ([getattr(finding, key) for key in schema] for finding in analysis[FINDING_LIST])
    return pl.DataFrame(list(rows), schema, orient="row")


RANK_FINDINGS = Table("rank_findings", _rank_findings, merge=_merge, cached=True)
NO_GAINS = note_table("no_gains", _why_no_gains)
FINDING_LIST = Table("finding_list", _findings)
FINDINGS = Table("findings", _finding_table, key="findings")
