"""A profile's HTML page, and the data of its timeline, which `spans.js` reads."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from truelap.analysis.catalogue import TABLES
from truelap.analysis.core.analysis import Analysis
from truelap.analysis.drawing.charts import apparent_time_table, flame
from truelap.analysis.drawing.layout import FALLBACK
from truelap.analysis.drawing.visible_spans import VisibleSpans, visible_spans
from truelap.analysis.findings import FINDING_LIST
from truelap.analysis.findings.finding import Finding
from truelap.analysis.summary import NOTES, OPENING, hints
from truelap.analysis.tables.budget import BOUND, SHARES
from truelap.analysis.tables.devices import DEVICE_WORK
from truelap.analysis.tables.operators import OPS, TOTAL_NS
from truelap.analysis.tables.threads import THREADS, WALL_NS
from truelap.analysis.tables.waits import WAITS, wait_sites
from truelap.analysis.verdict import has_device
from truelap.analysis.view import View
from truelap.base.names import short_name, short_path
from truelap.base.units import duration, share
from truelap.model.kinds import RUNTIME_CALLS, SCOPES, WORK, Kind
from truelap.render.document import notes_block, visible
from truelap.render.formats.html.grids import Site, site_of, view_grids, wait_grid
from truelap.render.formats.html.page import fill
from truelap.render.formats.html.sections import Section, facts_section, grid_section, sections_of
from truelap.render.profile import PAGE_SECTIONS, section_blocks

_SCRIPTS = ("flame.js", "spans.js", "painter.js", "inspector.js", "timeline.js", "gestures.js")
_MAX_BOXES = 2_000
_INTERPRETERS_FOLDER = re.compile(r"^\S*[/\\](?=python[\w.]* )")
_SHOWN_AS_TABLES = dict.fromkeys(table.name for table in TABLES)
_NO_TIMELINE = "There are too many spans for one timeline. Report on a few ranks to see theirs."
_LONGEST_DETAIL = 300
_FAMILIES = {
    Kind.OPERATOR.label: "own",
    **{kind.label: "scope" for kind in SCOPES},
    **{kind.label: "runtime" for kind in RUNTIME_CALLS},
    **{kind.label: "work" for kind in WORK},
    FALLBACK: "fallback",
}
"""The colour of each kind of span, by its name in the style sheet."""
_MEANINGS = {
    "own": "operator",
    "scope": "scope",
    "runtime": "runtime call",
    "wait": "wait",
    "work": "device work",
    "fallback": "fallback",
}


def profile_page(analysis: Analysis, view: View) -> str:
    """Return the page. It has every row, so `view` only picks the first table and its order."""
    drawn, worst_calls = _visible_spans(analysis)
    grids = view_grids(analysis, view)
    leading = [grids.pop(by) for by in dict.fromkeys([view.grouping, "op"]) if by in grids]
    waits = wait_grid(analysis, worst_calls)
    whole = View(view.grouping, top=0)
    sections = [
        *_opening(analysis),
        *_timeline(analysis, drawn),
        *(section for grid in (*leading, waits) for section in grid_section(grid)),
        *sections_of(section_blocks(analysis, whole, PAGE_SECTIONS)),
        *_flame(analysis),
        *(section for grid in grids.values() for section in grid_section(grid)),
        *facts_section("Environment", {**analysis.outline.metadata, **_SHOWN_AS_TABLES}),
        *sections_of(notes_block([*analysis[NOTES], *hints(analysis, whole)])),
    ]
    return fill(
        "page.html",
        styles=["timeline.css"],
        scripts=_SCRIPTS,
        subject=_subject(analysis),
        lead=analysis[OPENING].lines[0],
        more=analysis[OPENING].lines[1:],
        tiles=list(_tiles(analysis)),
        sections=sections,
    )


def _visible_spans(analysis: Analysis) -> tuple[VisibleSpans | None, dict[Site, int]]:
    """Return what the timeline draws, and the position there of each wait's worst call."""
    if not analysis.has_timeline:
        return None, {}
    sites = wait_sites(analysis.attribution)
    worst = sites["worst"].to_numpy()
    drawn = visible_spans(analysis.attribution, wanted=worst)
    places = drawn.places[worst].tolist() if drawn else []
    return drawn, dict(zip(map(site_of, sites.to_dicts()), places, strict=True))


def _subject(analysis: Analysis) -> str:
    metadata = analysis.outline.metadata
    subject = metadata.get("command") or metadata.get("model") or metadata.get("trace") or "profile"
    subject = " ".join(map(str, subject)) if isinstance(subject, list) else str(subject)
    subject = _INTERPRETERS_FOLDER.sub("", subject)
    ranks = analysis[THREADS]["rank"].n_unique()
    others = " and others" if subject == metadata.get("trace") else ""
    return subject if ranks <= 1 else f"{subject}{others}, {ranks:,} ranks"


def _tiles(analysis: Analysis) -> Iterator[tuple[str, str]]:
    if analysis[WALL_NS]:
        yield duration(analysis[WALL_NS]), "wall time"
    if waited := int((analysis[WAITS]["waited_ns"] + analysis[WAITS]["unexplained_ns"]).sum()):
        yield share(waited, analysis[TOTAL_NS]), "of host time spent waiting"
    if has_device(analysis) and analysis[BOUND] != "unknown":
        ns = analysis[SHARES]
        busy = ns["compute"] + ns["communication"] + ns["transfer"]
        yield share(busy, sum(ns.values()) - ns["unrecorded"]), "device in use"
    if kernels := analysis[DEVICE_WORK].filter(key="kernel")["count"].item():
        yield f"{kernels:,}", "kernel" if kernels == 1 else "kernels"
    if calls := int(analysis[OPS].filter(~pl.col("name").str.starts_with("["))["calls"].sum()):
        yield f"{calls:,}", "operator call" if calls == 1 else "operator calls"


def _opening(analysis: Analysis) -> list[Section]:
    """Return the findings and the chart of apparent time, the chart first if waits are large."""
    sections = [*_findings(analysis), *_apparent_time(analysis)]
    return (
        sections[::-1] if 10 * analysis[WAITS]["waited_ns"].sum() > analysis[TOTAL_NS] else sections
    )


def _findings(analysis: Analysis) -> Iterator[Section]:
    cards = [
        vars(finding) | {"source": short_path(finding.source or ""), "saving": _saving(finding)}
        for finding in analysis[FINDING_LIST]
    ]
    if cards:
        yield Section("Findings", "findings", cards)


def _saving(finding: Finding) -> str:
    if finding.gain_ns is None:
        return f"saves at most {duration(finding.cost_ns)}" if finding.cost_ns else ""
    return f"would save {duration(finding.gain_ns)} in all" if finding.advice else ""


def _apparent_time(analysis: Analysis) -> Iterator[Section]:
    if (
        analysis[OPS].height
        and (rows := apparent_time_table(analysis[OPS], analysis[WAITS])).height
    ):
        longest = rows.select(pl.max_horizontal("self_ns", "true_ns").max()).item()
        content = {
            "rows": rows.to_dicts(),
            "longest": longest,
            "moved": rows.select(pl.col("waited_ns") + pl.col("charged_ns")).sum().item(),
            "unexplained": rows["unexplained_ns"].sum(),
        }
        yield Section("Apparent and true time", "apparent_time", content)


def _timeline(analysis: Analysis, drawn: VisibleSpans | None) -> Iterator[Section]:
    if not analysis.has_timeline:
        yield Section("", "paragraph", _NO_TIMELINE)
    elif drawn:
        content = {
            "data": _timeline_data(drawn),
            "legend": _legend(drawn),
            "ranks": np.unique(drawn.lines["rank"]).tolist(),
            "has_waits": bool(drawn.waits.height),
            "notes": [note.message for note in drawn.notes],
        }
        yield Section("Timeline", "timeline", content)


def _flame(analysis: Analysis) -> Iterator[Section]:
    root = flame(analysis.attribution) if analysis.has_timeline else None
    if root and root.true_ns:
        boxes = [(branch, left) for branch, left in root.walk() if branch.true_ns]
        widest = sorted(boxes, key=lambda box: -box[0].true_ns)[:_MAX_BOXES]
        content = {
            "boxes": sorted(widest, key=lambda box: (box[0].depth, box[1])),
            "total": root.true_ns,
            "left_out": len(boxes) - len(widest),
        }
        yield Section("Flame view", "flame", content)


def _legend(drawn: VisibleSpans) -> dict[str, str]:
    """Return the meaning of each colour that the timeline uses."""
    used = {_FAMILIES[kind] for kind in drawn.spans["kind"].unique()}
    used |= {"wait"} if drawn.waits.height else set()
    return {family: meaning for family, meaning in _MEANINGS.items() if family in used}


def _timeline_data(drawn: VisibleSpans) -> dict[str, Any]:
    """Return the timeline's data. Starts are differences, which compress far better."""
    spans = drawn.spans
    labels = spans.select("name", "kind", "detail").unique(maintain_order=True)
    label = spans.join(
        labels.with_row_index("label"), on=labels.columns, nulls_equal=True, maintain_order="left"
    )["label"]
    names = labels["name"].unique(maintain_order=True).cast(pl.String).to_list()
    place_of_name = {name: place for place, name in enumerate(names)}
    start = spans["start_ns"].to_numpy()
    waits = drawn.waits.to_dict(as_series=False)
    return {
        "lines": [
            line | {"group": visible(line["group"]), "title": visible(line["title"])}
            for line in drawn.lines.select(
                "group", "title", "rank", "role", "tiers", "is_frames"
            ).to_dicts()
        ],
        "names": [[visible(name), _shown(name)] for name in names],
        "labels": [
            [place_of_name[name], kind, _FAMILIES[kind], _shown(detail or "", _LONGEST_DETAIL)]
            for name, kind, detail in labels.iter_rows()
        ],
        "tier_sizes": np.bincount(spans["tier"], minlength=drawn.lines["tiers"].sum()).tolist(),  # type: ignore[arg-type]
        "label": label.to_list(),
        "step": np.diff(start, prepend=0).tolist(),
        "length": (spans["end_ns"].to_numpy() - start).tolist(),
        "moved": drawn.moved.to_dict(as_series=False),
        "launches": drawn.launches.to_dict(as_series=False),
        "waits": waits | {"op": [list(map(_shown, ops or ())) for ops in waits["op"]]},
        "charges": drawn.charges.to_dict(as_series=False),
        "density": drawn.density.to_dict(as_series=False),
        "bin_ns": drawn.bin_ns,
    }


def _shown(text: str, width: int = 80) -> str:
    return short_name(visible(text), width)
