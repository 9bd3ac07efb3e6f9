"""Reduces one profile to the figures that a diff compares."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from truelap.analysis.core.analysis import Analysis
from truelap.analysis.core.attribution import Attribution
from truelap.analysis.core.steps import CUT_OFF, LONE_STALL, WARM_UP
from truelap.analysis.core.timeline import Timeline
from truelap.analysis.tables.devices import KERNELS
from truelap.analysis.tables.fallbacks import FALLBACKS
from truelap.analysis.tables.laps import LAPS
from truelap.analysis.tables.operators import OPS, WAITING_FOR_BACKWARD, row_names
from truelap.analysis.tables.threads import WALLS
from truelap.analysis.tables.waits import WAITS, outermost_names, waiter
from truelap.base.intervals import NONE, IntervalSet, Ints, Mask, Nest, trim_overlaps
from truelap.base.units import counted, duration
from truelap.model.kinds import Kind
from truelap.model.notes import Note

OVERLAP = "[overlap between threads]"
NO_HOST = "[no host event]"

NsByName = dict[str, int]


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


def per_step(analysis: Analysis) -> Figures:
    """Return the figures of the usual steps, with one sample for each."""
    attribution = analysis.attribution
    timeline, steps, blocking = attribution.timeline, attribution.steps, attribution.blocking
    kept = steps.without(WARM_UP, LONE_STALL, CUT_OFF)
    window = IntervalSet.of(steps.begun[kept], steps.complete[kept])
    owner, ns = _true_time(attribution, window)
    ops = _by_name(row_names(timeline, owner[ns > 0]), ns[ns > 0])
    blocked = _within(timeline, window, blocking.start, blocking.end)
    waiters, _ = outermost_names(timeline, blocking.span[blocked > 0])
    streams, has_launch = attribution.streams, timeline.launch != NONE
    in_steps = np.append(kept, False)[np.where(has_launch, steps.of_work, NONE)]
    work = timeline.work[in_steps | (~has_launch & (window.within(streams.start, streams.end) > 0))]
    sections = {
        "ops": _balanced(ops, int(steps.elapsed[kept].sum())),
        "laps": _laps(analysis, kept),
        # By operator and not by line, since lines move with each edit.
        "waits": _by_name(waiters, blocked[blocked > 0]),
        "fallbacks": _fallbacks(analysis),
        "kernels": _by_name(timeline.column("name", work), timeline.lengths(work)),
    }
    # Fallbacks are counted without times, so every step has a share in them.
    units = dict.fromkeys(sections, int(kept.sum())) | {"fallbacks": len(steps)}
    notes = _left_out(steps.series(np.ones(len(steps), bool)), steps.unusual)
    return Figures(sections, units, steps.series(kept), tuple(notes))


def _true_time(attribution: Attribution, window: IntervalSet) -> tuple[Ints, Ints]:
    """Return owners, once waits are moved, and how much of the window each one has.

    A loop that only queues work leaves its last step long before that is complete. The time from
    then on goes to the work that the device is still running, whatever the host does meanwhile.
    """
    charges, steps, streams = attribution.charges, attribution.steps, attribution.streams
    last = np.append(steps.is_first[1:], True) | steps.are_runs
    draining = window & IntervalSet.of(steps.end[last], steps.complete[last])
    slices = attribution.slices.cut_at(charges.start, charges.end)
    counts = slices.owner != NONE
    owner, start, end = slices.owner[counts], slices.edges[:-1][counts], slices.edges[1:][counts]
    charge = Nest(charges.start, charges.end, np.arange(len(charges.start))).at(start)
    owner[charge != NONE] = attribution.launcher[charges.work[charge[charge != NONE]]]
    host_ns = _within(attribution.timeline, window - draining, start, end)
    work = streams.by_end
    began = trim_overlaps(streams.queued_since[work], streams.end[work])
    device_ns = draining.within(began, streams.end[work])
    return np.append(owner, attribution.launcher[work]), np.append(host_ns, device_ns)


def _within(timeline: Timeline, window: IntervalSet, start: Ints, end: Ints) -> Ints:
    """Return how much of each interval on the track axis is in a window on the shared axis."""
    track = timeline.track_at(start)
    return window.within(timeline.in_part(start, track), timeline.in_part(end, track))


def _balanced(ops: NsByName, elapsed_ns: int) -> NsByName:
    """Add a row that makes the threads' rows add up to the elapsed time."""
    ops = {name: ns for name, ns in ops.items() if name != WAITING_FOR_BACKWARD}
    rest = elapsed_ns - sum(ops.values())
    return ops | {NO_HOST if rest > 0 else OVERLAP: rest} if rest else ops


def _laps(analysis: Analysis, kept: Mask) -> NsByName:
    """Return the part of each lap's time that the host spent in or before the steps kept."""
    timeline, steps = analysis.attribution.timeline, analysis.attribution.steps
    since = np.where(steps.is_first, steps.start, np.roll(steps.end, 1))
    window = IntervalSet.of(since[kept], steps.end[kept])
    rows = timeline.rows(Kind.LAP)
    names, start, end = timeline.column("name", rows), timeline.start[rows], timeline.end[rows]
    inside = _by_name(names, _within(timeline, window, start, end))
    parts = {name: inside[name] / ns for name, ns in _by_name(names, end - start).items() if ns}
    return {
        name: round(ns * part)
        for name, ns in analysis[LAPS].select("name", "time_ns").iter_rows()
        if (part := parts.get(name, kept.mean()))
    }


def _fallbacks(analysis: Analysis, *, every_call: bool = False) -> NsByName:
    sides = ("fallback", "accelerated", "not_covered", "on_purpose") if every_call else ["fallback"]
    return {
        f"{row['name']} ({row['system']})": sum(row.get(f"{side}_ns", 0) for side in sides)
        for row in analysis[FALLBACKS].iter_rows(named=True)
        if every_call or row["fallback_calls"]
    }


def _by_name(names: pl.Series, ns: Ints) -> NsByName:
    return dict(pl.DataFrame({"name": names, "ns": ns}).group_by("name").sum().iter_rows())


def _left_out(series: list[float], reasons: Mapping[int, str]) -> Iterator[Note]:
    for reason in dict.fromkeys(reasons.values()):
        ns = [series[place] for place, why in reasons.items() if why == reason]
        message = f"Left out {counted(len(ns), 'step')} of {duration(sum(ns))} ({reason})."
        yield Note("steps-left-out", message)
