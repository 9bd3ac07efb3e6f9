"""What a click on the budget, a finding or a step lights up, as `highlights.js` reads it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from truelap.analysis.core.analysis import Analysis
from truelap.analysis.drawing.highlights import (
    Band,
    Highlight,
    finding_highlight,
    lateness_highlight,
    part_highlights,
    path_highlight,
    step_highlights,
    typical_stretch,
)
from truelap.analysis.drawing.step_series import recorded_steps
from truelap.analysis.drawing.visible_spans import VisibleSpans
from truelap.analysis.findings import FINDING_LIST
from truelap.analysis.findings.finding import MAX_STRETCHES, Finding
from truelap.analysis.tables.budget import STARVED
from truelap.analysis.verdict import has_device
from truelap.base.names import short_name
from truelap.base.units import counted, duration, share
from truelap.render.charts.chart import Link
from truelap.render.document import visible
from truelap.render.formats.html.page import link_data

PATH, LATE = "path", "late"
"""The highlights of the critical path and of a straggler. A part of the budget has its own name."""

_MAX_STRETCHES = 60_000
_TOP_DURING = 5
_CONTEXT = 5
"""A highlight opens on a typical stretch, with this many times its length on either side."""
_ON_A_DEVICE = {
    "compute": "running kernels",
    "communication": "only communicating",
    "transfer": "only copying",
    "queued": "between queued kernels",
    "input": "waiting for data",
    "compile": "waiting for the compiler",
    "host": "waiting for the host",
    "idle": "for a cause that was not recorded",
}
_ON_THE_HOST = {
    "compute": "running operators",
    "communication": "waiting for collectives",
    "input": "loading data",
    "compile": "compiling",
    "host": "in Python outside operators",
}


def part_meaning(analysis: Analysis, part: str) -> str:
    """Return what the device, or else the program, is doing in a part of the budget."""
    return (_ON_A_DEVICE if has_device(analysis) else _ON_THE_HOST)[part]


def finding_key(analysis: Analysis, finding: Finding) -> str:
    """Return the name of the highlight of a finding's own times."""
    return f"finding {analysis[FINDING_LIST].index(finding)}"


def highlights_data(
    analysis: Analysis,
    drawn: VisibleSpans,
    links: Iterable[Link],
    link_to: Callable[[str], Link | None],
) -> dict[str, Any]:
    """Return the highlights by name: the budget's, the critical path's, and those of `links`."""
    links, writer, found = set(links), _Writer(drawn, link_to), {}
    subject = "The device" if has_device(analysis) else "The program"
    for part, highlight in part_highlights(analysis).items():
        title = f"{subject} is {part_meaning(analysis, part)}"
        lead = "The host was in" if part in STARVED else "Led by"
        found[part] = writer.stretches(highlight, title, part, lead)
    for rank in (link.rank for link in links if link.highlight == LATE and link.rank is not None):
        title = f"The other ranks are waiting for rank {rank}"
        found[LATE] = writer.stretches(lateness_highlight(analysis, rank), title, "communication")
    for finding in analysis[FINDING_LIST]:
        if (name := finding_key(analysis, finding)) in {link.highlight for link in links}:
            title = f"The work behind the {finding.kind} finding runs"
            highlight = finding_highlight(analysis, finding)
            found[name] = writer.stretches(highlight, title, "wait", "The host was in")
            if len(finding.times.start) == MAX_STRETCHES:
                found[name]["words"] += " Those are only the longest."
    if drawn.path_rank is not None:
        words = "is the chain on which the total time depends. Speeding up the rest saves nothing."
        highlight = path_highlight(analysis, drawn.path_rank)
        found[PATH] = writer.whole(highlight, "The critical path", words)
    steps = recorded_steps(analysis).select("name", "ns")
    positions = {link.step for link in links if link.step is not None}
    for position, highlight in step_highlights(analysis, positions).items():
        name, ns = steps.row(position)
        found[f"step {position}"] = writer.whole(
            highlight, short_name(name), f"took {duration(ns)}."
        )
    return found


@dataclass(frozen=True)
class _Writer:
    """Puts highlights on the timeline's clock, and into words."""

    drawn: VisibleSpans
    link_to: Callable[[str], Link | None]

    def whole(self, highlight: Highlight, title: str, words: str) -> dict[str, Any]:
        """Return a highlight that opens with all of it in view."""
        return self._data(highlight, title, words, "accent", "Led by")

    def stretches(
        self, highlight: Highlight, title: str, colour: str, lead: str = ""
    ) -> dict[str, Any]:
        """Return a highlight of many stretches, which opens on a typical one."""
        bands = highlight.bands
        count, ns = sum(len(it.times.start) for it in bands), sum(it.times.ns for it in bands)
        words = f"for {duration(ns)}, in {counted(count, 'stretch', 'stretches')}"
        words += f" on {len(bands):,} ranks together." if len(bands) > 1 else "."
        data = self._data(highlight, title, words, colour, lead)
        most = max(bands, key=lambda band: band.times.ns)
        start, end = (it - self.drawn.origin_of(most.rank) for it in typical_stretch(most.times))
        margin = _CONTEXT * (end - start)
        view = {"rank": most.rank, "side": most.side, "from": start - margin, "to": end + margin}
        return data | {"typical": view}

    def _data(
        self, highlight: Highlight, title: str, words: str, colour: str, lead: str
    ) -> dict[str, Any]:
        most = _MAX_STRETCHES // max(len(highlight.bands), 1)
        if left_out := sum(max(len(band.times.start) - most, 0) for band in highlight.bands):
            words += f" The shortest {left_out:,} are not lit."
        total, during = highlight.during.total(), []
        for name, ns in highlight.during.most_common(_TOP_DURING):
            link = self.link_to(name.removeprefix("Python at "))
            text = link.find if link and link.find and not name.startswith("Python") else name
            if 100 * ns >= total > 0:
                during.append(
                    [visible(short_name(text)), share(ns, total), link and link_data(link)]
                )
        return {
            "title": visible(title),
            "words": words,
            "colour": colour,
            "lead": lead,
            "during": during,
            "bands": [self._band(band, most) for band in highlight.bands],
        }

    def _band(self, band: Band, most: int) -> dict[str, Any]:
        """Return the longest intervals, as the differences between their edges."""
        times = band.times.longest(most)
        edges = np.column_stack((times.start, times.end)).ravel()
        steps = np.diff(edges, prepend=self.drawn.origin_of(band.rank))
        return {"rank": band.rank, "side": band.side, "steps": steps.tolist()}
