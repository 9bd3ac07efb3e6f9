"""When the host and the devices were doing what, as sets of intervals on the parts' axis."""

from dataclasses import dataclass

import numpy as np

from truelap.analysis.core.timeline import Timeline
from truelap.base.intervals import Ints, covered_within, union
from truelap.model.kinds import MARKS, TIMED_WORK
from truelap.model.recording import matching

_LOADING = (
    r"(?i)enumerate\(Data|data[ _-]?load|load(ing)?[ _-]?(data|batch)|(next|get)[ _-]?batch"
    r"|^(data|input)$"
)
_FOREVER = 2**62


@dataclass(frozen=True, eq=False)
class Times:
    """Sorted, disjoint intervals, which combine as sets do."""

    start: Ints
    end: Ints

    @classmethod
    def of(cls, start: Ints, end: Ints) -> "Times":
        """The union of any intervals."""
        order = np.argsort(start, kind="stable")
        order = order[end[order] > start[order]]
        return cls(*union(start[order], end[order]))

    @property
    def ns(self) -> int:
        """The total length."""
        return int((self.end - self.start).sum())

    def within(self, start: Ints, end: Ints) -> Ints:
        """How much lies in each of some intervals."""
        return covered_within(self.start, self.end, start, end)

    def __or__(self, other: "Times") -> "Times":
        return Times.of(np.append(self.start, other.start), np.append(self.end, other.end))

    def __and__(self, other: "Times") -> "Times":
        return ~(~self | ~other)

    def __sub__(self, other: "Times") -> "Times":
        return ~(~self | other)

    def __invert__(self) -> "Times":
        start, end = np.append(-_FOREVER, self.end), np.append(self.start, _FOREVER)
        return Times(start[end > start], end[end > start])


def times_of(timeline: Timeline, rows: Ints) -> Times:
    """When any of some spans was open."""
    return Times.of(*timeline.times_in_part(rows))


def named(timeline: Timeline, rows: Ints, pattern: str) -> Ints:
    """Those of some spans whose name matches."""
    return np.compress(matching(timeline.column("name", rows), pattern), rows)


def on_main(timeline: Timeline, rows: Ints) -> Ints:
    """Those of some spans that are on a main thread."""
    return np.compress(timeline.has_role("main")[timeline.track[rows]], rows)


def device_busy(timeline: Timeline) -> Times:
    """When any device was working."""
    return times_of(timeline, timeline.rows(*TIMED_WORK))


def loading(timeline: Timeline) -> Times:
    """When a main thread was getting data, going by the names of its scopes."""
    return times_of(timeline, named(timeline, on_main(timeline, timeline.rows(*MARKS)), _LOADING))
