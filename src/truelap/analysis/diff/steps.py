"""Finds a profile's steps, and which of them stand for its steady state."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from truelap.analysis.core.timeline import MODEL_RUN, Timeline
from truelap.base.intervals import NONE, Ints, Mask, covered_within
from truelap.model.kinds import Kind

_WARM_UP = 2
_STALL = 3
_CUT_OFF = 4
_MIN_STEPS = 3


@dataclass(frozen=True, eq=False)
class Steps:
    """Sorted, disjoint steps, on the axis that the tracks of each process share."""

    timeline: Timeline
    rows: Ints
    start: Ints
    end: Ints
    number: Ints
    """Each one's place among its process's steps."""

    @classmethod
    def of(cls, timeline: Timeline) -> "Steps":
        """Return the outermost steps of the thread that marks the most, in each process."""
        rows = timeline.rows(Kind.STEP)
        if not len(rows):
            rows = timeline.rows(Kind.MODULE)
            rows = rows[(timeline.spans["name"].gather(rows) == MODEL_RUN).to_numpy()]
        rows = timeline.outermost(rows[timeline.end[rows] > timeline.start[rows]])
        track = timeline.track[rows]
        start, end = timeline.times_in_part(rows)
        table = (
            timeline.tracks.select("part", "rank", "pid")[track]
            .with_columns(row=rows, track=track, start=start, end=end)
            .with_columns(
                clock=timeline.spans["start_ns"].gather(rows), size=pl.len().over("track")
            )
            .filter(pl.col("track") == pl.col("track").sort_by("size", "track").last().over("part"))
            .with_columns(number=pl.col("clock").rank("ordinal").over("rank", "pid") - 1)
            .sort("start")
        )
        return cls(timeline, *(table[it].to_numpy() for it in ("row", "start", "end", "number")))

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def are_runs(self) -> bool:
        """Whether they are a model's runs, between which nothing is recorded."""
        return bool(self.timeline.kind[self.rows[0]] != Kind.STEP)

    def only(self, kept: Mask) -> "Steps":
        """Return the steps that a mask keeps."""
        columns = (self.rows, self.start, self.end, self.number)
        return Steps(self.timeline, *(column[kept] for column in columns))

    def around(self, rows: Ints) -> Ints:
        """Return the step during which each span starts, or `NONE`."""
        time = self.timeline.in_part(self.timeline.start[rows], self.timeline.track[rows])
        step = np.searchsorted(self.start, time, side="right") - 1
        return np.where((step >= 0) & (time < self.end[step]), step, NONE)

    def within(self, start: Ints, end: Ints) -> Ints:
        """Return how much of each interval on the track axis falls inside the steps."""
        track = self.timeline.track_at(start)
        first, last = (self.timeline.in_part(it, track) for it in (start, end))
        return covered_within(self.start, self.end, first, last)

    @property
    def last_is_empty(self) -> bool:
        """Whether the last step alone holds nothing, as when a profiler stops just after one."""
        next_row = np.searchsorted(self.timeline.start, self.timeline.end[self.rows])
        return np.array_equal(next_row == self.rows + 1, self.number == self.number.max())

    def series(self, ns: Ints) -> list[float]:
        """Return a time for each step, in order. Ranks run in lockstep, so theirs are averaged."""
        _, place = np.unique(self.number, return_inverse=True)
        means: list[float] = (np.bincount(place, ns) / np.bincount(place)).tolist()
        return means


def unusual_steps(times: list[float], *, last_is_empty: bool) -> dict[int, str]:
    """Return the steps to leave out, each with its reason. Slow steps that recur stay in."""
    if len(times) < _MIN_STEPS:
        return {1: "cut off"} if last_is_empty and _CUT_OFF * times[-1] < times[0] else {}
    usual, found = np.median(times), {}
    for place, time in enumerate(times):
        if time <= _WARM_UP * usual:
            break
        found[place] = "warm-up"
    slow = [at for at, time in enumerate(times) if at not in found and time > _WARM_UP * usual]
    # A slow start that later steps repeat is no warm-up.
    if len(slow) > 1 and max(times[at] for at in slow) * _WARM_UP > times[0]:
        found = {}
    elif len(slow) == 1 and times[slow[0]] > _STALL * usual and len(times) > 2 * _MIN_STEPS:
        found[slow[0]] = "a lone stall"
    for place in (0, len(times) - 1):
        if _CUT_OFF * times[place] < usual:
            found[place] = "cut off"
    return found
