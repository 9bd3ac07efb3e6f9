"""Reduces one profile to the figures that a diff compares."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from truelap.analysis.core.analysis import Analysis
from truelap.analysis.core.attribution import Attribution
from truelap.analysis.core.timeline import MODEL_RUN, Timeline
from truelap.analysis.tables.devices import KERNELS
from truelap.analysis.tables.fallbacks import FALLBACKS
from truelap.analysis.tables.laps import LAPS
from truelap.analysis.tables.operators import OPS, WAITING_FOR_BACKWARD, row_names
from truelap.analysis.tables.threads import WALLS
from truelap.analysis.tables.waits import WAITS, outermost_names, waiter
from truelap.base.intervals import NONE, Ints, Mask, Nest, covered_within, sum_by
from truelap.base.units import counted, duration, share
from truelap.model.kinds import Kind
from truelap.model.notes import Note

OVERLAP = "[overlap between threads]"
NO_HOST = "[no host event]"

NsByName = dict[str, int]

_WORTH_A_NOTE = 10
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


@dataclass(frozen=True)
class Figures:
    """One side of a diff: each section's times by name, summed over `units` steps or ranks."""

    sections: Mapping[str, NsByName]
    units: Mapping[str, int]
    samples: list[float]
    notes: tuple[Note, ...] = ()

    def each(self, section: str) -> dict[str, float]:
        """Return a section's figures for one step, or one rank."""
        return {name: ns / self.units[section] for name, ns in self.sections[section].items()}


def whole(analysis: Analysis) -> Figures:
    """Return the figures of the recording from end to end, as one sample."""
    walls, waits = analysis[WALLS]["wall_ns"], Counter[str]()
    for wait in analysis[WAITS].iter_rows(named=True):
        waits[waiter(wait)] += wait["blocked_ns"]
    ops = dict(analysis[OPS].select("name", "true_ns").iter_rows())
    laps = dict(analysis[LAPS].select("name", "time_ns").iter_rows())
    # Without a timeline, the time is whatever was counted.
    ops = _balanced(ops, int(walls.sum())) or _fallbacks(analysis, every_call=True) or laps
    kernels = analysis[KERNELS]
    sections = {
        "ops": ops,
        "laps": laps,
        "waits": waits,
        "fallbacks": _fallbacks(analysis),
        "kernels": _by_name(kernels["name"], kernels["device_ns"].to_numpy()),
    }
    ranks = len(walls)
    return Figures(sections, dict.fromkeys(sections, ranks), [sum(ops.values()) / ranks])


def per_step(analysis: Analysis, marked: Steps) -> Figures:
    """Return the figures of the usual steps, with one sample for each."""
    attribution, timeline = analysis.attribution, analysis.attribution.timeline
    origin = np.where(timeline.launch == NONE, timeline.work, timeline.launch)
    launched_in = marked.around(origin)
    late_ns, late_step = _late_waits(attribution, marked, launched_in)
    times = marked.end - marked.start + sum_by(late_step, late_ns, len(marked))
    series = marked.series(times)
    left_out = unusual_steps(series, last_is_empty=marked.last_is_empty)
    kept = ~np.isin(marked.number, list(left_out))
    steps = marked.only(kept)

    owner, ns = _true_time(attribution, steps)
    owner = np.append(owner, attribution.launcher[attribution.charges.work])
    ns = np.append(ns, late_ns * kept[late_step])
    ops = _by_name(row_names(timeline, owner[ns > 0]), ns[ns > 0])
    sections = {
        "ops": _balanced(ops, int(times[kept].sum())),
        "laps": _laps(analysis, steps, len(steps) / len(marked)),
        "waits": _waits(attribution, steps.around(attribution.blocking.span) != NONE),
        "fallbacks": _fallbacks(analysis),
        "kernels": _kernels(timeline, timeline.work[steps.around(origin) != NONE]),
    }
    # Fallbacks are counted without times, so every step has a share in them.
    units = dict.fromkeys(sections, len(steps)) | {"fallbacks": len(marked)}
    notes = (*_left_out(series, left_out), *_between(marked, int(late_ns.sum())))
    return Figures(sections, units, steps.series(times[kept]), notes)


def _true_time(attribution: Attribution, steps: Steps) -> tuple[Ints, Ints]:
    """Return each host slice's owner, once waits are moved, and how much of it is in the steps."""
    charges = attribution.charges
    slices = attribution.slices.cut_at(charges.start, charges.end)
    counts = slices.owner != NONE
    owner, start, end = slices.owner[counts], slices.edges[:-1][counts], slices.edges[1:][counts]
    charge = Nest(charges.start, charges.end, np.arange(len(charges.start))).at(start)
    owner[charge != NONE] = attribution.launcher[charges.work[charge[charge != NONE]]]
    return owner, steps.within(start, end)


def _late_waits(attribution: Attribution, steps: Steps, launched_in: Ints) -> tuple[Ints, Ints]:
    """Return each charge's wait outside the steps for a step's work, and that step.

    A loop that only queues work has short steps, and pays for them after the last.
    """
    charges, timeline = attribution.charges, attribution.timeline
    step = np.maximum(launched_in[charges.work], 0)
    same_thread = timeline.track_at(charges.start) == timeline.track[steps.rows[step]]
    outside = charges.end - charges.start - steps.within(charges.start, charges.end)
    return outside * (same_thread & (launched_in[charges.work] != NONE)), step


def _balanced(ops: NsByName, elapsed_ns: int) -> NsByName:
    """Add a row that makes the threads' rows add up to the elapsed time."""
    ops = {name: ns for name, ns in ops.items() if name != WAITING_FOR_BACKWARD}
    rest = elapsed_ns - sum(ops.values())
    return ops | {NO_HOST if rest > 0 else OVERLAP: rest} if rest else ops


def _laps(analysis: Analysis, steps: Steps, share_of_steps: float) -> NsByName:
    """Return the part of each lap's time that falls inside the steps."""
    timeline = steps.timeline
    rows = timeline.rows(Kind.LAP)
    names, start, end = timeline.column("name", rows), timeline.start[rows], timeline.end[rows]
    inside, spanned = _by_name(names, steps.within(start, end)), _by_name(names, end - start)
    parts = {name: inside[name] / ns for name, ns in spanned.items() if ns}
    return {
        name: round(ns * part)
        for name, ns in analysis[LAPS].select("name", "time_ns").iter_rows()
        if (part := parts.get(name, share_of_steps))
    }


def _waits(attribution: Attribution, chosen: Mask) -> NsByName:
    """Return the time blocked by outermost operator, and not by line: lines move with each edit."""
    names, _ = outermost_names(attribution.timeline, attribution.blocking.span[chosen])
    return _by_name(names, attribution.blocking.blocked[chosen])


def _fallbacks(analysis: Analysis, *, every_call: bool = False) -> NsByName:
    sides = ("fallback", "accelerated", "not_covered", "on_purpose") if every_call else ["fallback"]
    return {
        f"{row['name']} ({row['system']})": sum(row.get(f"{side}_ns", 0) for side in sides)
        for row in analysis[FALLBACKS].iter_rows(named=True)
        if every_call or row["fallback_calls"]
    }


def _kernels(timeline: Timeline, work: Ints) -> NsByName:
    return _by_name(timeline.spans["name"].gather(work), timeline.lengths(work))


def _by_name(names: pl.Series, ns: Ints) -> NsByName:
    return dict(pl.DataFrame({"name": names, "ns": ns}).group_by("name").sum().iter_rows())


def _left_out(series: list[float], reasons: Mapping[int, str]) -> Iterator[Note]:
    for reason in dict.fromkeys(reasons.values()):
        ns = [series[place] for place, why in reasons.items() if why == reason]
        message = f"Left out {counted(len(ns), 'step')} of {duration(sum(ns))} ({reason})."
        yield Note("steps-left-out", message)


def _between(steps: Steps, late_ns: int) -> Iterator[Note]:
    """Yield a note if there is much time between the steps, since that is not compared."""
    track = steps.timeline.track[steps.rows]
    gaps = int((steps.start[1:] - steps.end[:-1])[track[1:] == track[:-1]].sum()) - late_ns
    inside = int((steps.end - steps.start).sum()) + late_ns
    if _WORTH_A_NOTE * gaps > inside and not steps.are_runs:
        yield Note(
            "between-steps",
            f"Another {duration(gaps / len(steps))} a step, {share(gaps, gaps + inside)} of the "
            "loop, falls between the marked steps, and is not compared.",
        )
