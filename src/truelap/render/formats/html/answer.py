"""The top of a profile's page: the budget's bar, the findings, and what other changes would do."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import polars as pl

from truelap.analysis.core.analysis import Analysis
from truelap.analysis.findings import FINDING_LIST, without_symptoms
from truelap.analysis.findings.finding import Finding
from truelap.analysis.replay.change import Change
from truelap.analysis.replay.predictions import forecast
from truelap.analysis.summary import OPENING
from truelap.analysis.tables.budget import BOUND, PARTS, SHARES, known_ns, known_shares
from truelap.analysis.tables.operators import has_operator_rows
from truelap.analysis.tables.steps import STEPS
from truelap.analysis.tables.waits import waiter
from truelap.analysis.verdict import has_device
from truelap.base.names import short_path
from truelap.base.units import duration
from truelap.errors import TruelapError
from truelap.render.charts.chart import Link
from truelap.render.formats.html.highlights import LATE, finding_key, part_meaning
from truelap.render.formats.html.sections import Section
from truelap.render.formats.html.timeline import PageTimeline
from truelap.render.prediction import limit_in_words, percent_change

_FIRST_CARDS = 4
_ALWAYS_SHOWN = ("out-of-memory", "leak", "straggler")
_MAX_SPANS_TO_PREDICT = 1_000_000
_TOO_LARGE = "For a recording this large, predictions are on request: run `truelap whatif`."
_PART_OF_KIND = {
    "input-bound": "input",
    "host-bound": "host",
    "launch-bound": "host",
    "kernel-gaps": "queued",
    "communication": "communication",
    "pageable-copy": "transfer",
}
"""The kinds of finding that are about a whole part of the budget."""


def opening_lines(analysis: Analysis) -> tuple[list[str], list[str]]:
    """Return the lines up to the verdict, and those below its bar, less what the findings say."""
    opening, findings = replace(analysis[OPENING], budget=""), analysis[FINDING_LIST]
    first = _first_findings(findings)
    if any(finding.advice == opening.advice for finding in first):
        opening = replace(opening, advice="")
    if any(finding.kind == "hidden-wait" for finding in first):
        opening = replace(opening, hidden_wait="")
    lines = opening.lines
    above = lines.index(opening.verdict) + 1 if opening.verdict else 1
    return lines[:above], lines[above:]


def budget_parts(analysis: Analysis, timeline: PageTimeline | None) -> list[dict[str, Any]]:
    """Return the parts of the bar, largest first. They are those of the terminal's line."""
    shares, known = known_shares(analysis), known_ns(analysis)
    return [
        {
            "name": part,
            "meaning": part_meaning(analysis, part),
            "ns": ns,
            "known_ns": known,
            "link": Link(highlight=part) if timeline and part in PARTS else None,
        }
        for part, ns in sorted(shares.items(), key=lambda item: -item[1])
        if analysis[BOUND] != "unknown" and 200 * ns >= known
    ]


def finding_links(analysis: Analysis, timeline: PageTimeline | None) -> dict[Finding, Link]:
    """Return the link of each finding that the timeline can show."""
    links = {it: _link(analysis, timeline, it) for it in analysis[FINDING_LIST] if timeline}
    return {it: replace(link, rank=it.rank) for it, link in links.items() if link}


def _link(analysis: Analysis, timeline: PageTimeline, finding: Finding) -> Link | None:
    kind, subject = finding.kind, finding.subject
    if kind == "straggler":
        return Link(highlight=LATE)
    if kind in ("hidden-wait", "unexplained-wait"):
        cost = "hidden_ns" if kind == "hidden-wait" else "unexplained_ns"
        waits = (it for it in timeline.waits if finding.rank in (None, it["rank"]))
        own = [it for it in waits if subject in (waiter(it), f"{waiter(it)} {it['source']}")]
        return Link(span=max(own, key=lambda it: it[cost])["span"]) if own else None
    if (part := _PART_OF_KIND.get(kind)) and analysis[SHARES][part]:
        return Link(highlight=part)
    if finding.stretches:
        return Link(highlight=finding_key(analysis, finding))
    if kind == "uneven-steps":
        steps = analysis[STEPS].filter(finding.rank is None or pl.col("rank") == finding.rank)
        return Link(step=steps["elapsed_ns"].arg_max()) if steps.height else None
    return timeline.link_to(subject) or timeline.link_to(finding.source or "")


def findings_section(analysis: Analysis, links: dict[Finding, Link]) -> Iterator[Section]:
    """Yield the findings as cards, with all but the first few folded away."""
    findings = analysis[FINDING_LIST]
    first = _first_findings(findings)

    def card(finding: Finding) -> dict[str, Any]:
        source, link = short_path(finding.source or ""), links.get(finding)
        return vars(finding) | {"source": source, "saving": _saving(finding), "link": link}

    if findings:
        rest = [card(finding) for finding in findings if finding not in first]
        yield Section("Findings", "findings", {"first": list(map(card, first)), "rest": rest})


def _first_findings(findings: list[Finding]) -> list[Finding]:
    """Return the findings to show at once: causes and not symptoms, and one of each kind first."""
    causes = without_symptoms(findings)
    leaders = {finding.kind: finding for finding in reversed(causes)}
    ranked = sorted(causes, key=lambda it: (it.kind not in _ALWAYS_SHOWN, it != leaders[it.kind]))
    return [finding for finding in findings if finding in ranked[:_FIRST_CARDS]]


def _saving(finding: Finding) -> tuple[str, str, str] | None:
    """Return what a fix would save: the words before the figure, the figure, and those after."""
    if finding.gain_ns is None:
        return ("saves at most", duration(finding.cost_ns), "") if finding.cost_ns else None
    return ("would save", duration(finding.gain_ns), "in all") if finding.advice else None


def predictions_section(analysis: Analysis) -> Iterator[Section]:
    """Yield what each of the usual changes would do, as `truelap whatif` gives it."""
    if not (analysis.has_timeline and (has_operator_rows(analysis) or has_device(analysis))):
        return
    if analysis.span_count > _MAX_SPANS_TO_PREDICT:
        yield Section("", "paragraph", _TOO_LARGE)
        return
    try:
        found = forecast(analysis, Change())
    except TruelapError as error:
        yield Section("", "paragraph", f"There are no predictions: {error}.")
        return
    before = found.baseline.trusted
    rows = [
        {
            "change": outcome.change.words,
            "ns": outcome.pace.ns,
            "percent": percent_change(found, outcome),
            "limit": limit_in_words(found, outcome),
        }
        for outcome in found.outcomes
        if outcome.change.words
    ]
    if before and rows:
        content = {
            "rows": rows,
            "now_ns": before.ns,
            "longest": max(before.ns, *(outcome.pace.ns for outcome in found.outcomes)),
            "subject": "The recording" if before.step_ns is None else "A step",
            "notes": [note.message for note in found.notes],
        }
        yield Section("Predictions", "predictions", content)
