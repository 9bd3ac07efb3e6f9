"""The changes that can be predicted, and what each one alters in the graph."""

from collections.abc import Callable, Iterable
from difflib import get_close_matches
from fnmatch import fnmatchcase

import numpy as np
import polars as pl

from truelap.analysis.core.activity import host_collectives, loading
from truelap.analysis.core.analysis import Analysis
from truelap.analysis.core.classes import CLASSES, COMMUNICATION, operator_classes
from truelap.analysis.core.timeline import Timeline
from truelap.analysis.replay.change import Change
from truelap.analysis.replay.graph import GRAPH, Alteration, Rate
from truelap.analysis.replay.links import Why
from truelap.analysis.replay.pace import STOPWATCH
from truelap.analysis.tables.devices import WORK_CLASSES
from truelap.base.intervals import NONE, IntervalSet, Ints, Mask, Nest
from truelap.base.names import kernel_labels, short_name
from truelap.errors import TruelapError
from truelap.model.kinds import RUNTIME_CALLS, SCOPES, Kind

_OWN_WORK_NS = 300_000
"""What runs this long without a launch, or without any event, is not the cost of launching."""
_IN_A_GRAPH = 0.001
"""The share of that cost which remains, so that the host's events keep their order."""
_WHOLE_LABEL = 200


def alteration_of(analysis: Analysis, change: Change) -> Alteration:
    """Return all that a change alters. A name that matches nothing is an error."""
    each = [_REMOVALS[name](analysis) for name in change.remove]
    each += (_scaled(analysis, name, share) for name, share in change.scale.items())
    graph = analysis[GRAPH]
    work, cut = np.ones(len(graph.starts)), np.zeros(len(graph.why), bool)
    for alteration in each:
        work, cut = work * alteration.work, cut | alteration.cut
    host = [rate for alteration in each for rate in alteration.host]
    if change.host_time is not None:
        host.append((_on_threads(graph.timeline, change.host_time), 0))
    if change.straggler is not None:
        cut[np.flatnonzero(graph.why == Why.ARRIVAL)] |= graph.meetings.rank == change.straggler
    return Alteration(host, work, cut)


def _without_waits(analysis: Analysis) -> Alteration:
    graph, steps = analysis[GRAPH], analysis.attribution.steps
    cut = graph.why == Why.WAIT
    if analysis[STOPWATCH].is_steady.any():
        resumed = graph.recorded[graph.head[cut]].astype(np.int64)
        cut[cut] = (steps.at(resumed) != NONE) | (steps.at(resumed - 1) != NONE)
    return Alteration(cut=cut)


def _without_input(analysis: Analysis) -> Alteration:
    timeline = analysis.attribution.timeline
    return Alteration([(_open(timeline, loading(timeline)), 0)])


def _without_launches(analysis: Analysis) -> Alteration:
    """Remove all of the host's time but loading, and the long stretches that launch nothing."""
    timeline, lanes = analysis.attribution.timeline, analysis[GRAPH].lanes
    if not len(lanes.in_launch_order):
        return Alteration()
    calls = timeline.outermost(timeline.rows(Kind.OPERATOR, *RUNTIME_CALLS))
    start, end = timeline.start[calls], timeline.end[calls]
    launches = np.sort(timeline.start[lanes.call[lanes.in_launch_order]])
    is_launching = np.searchsorted(launches, end) > np.searchsorted(launches, start)
    is_own_work = (end - start >= _OWN_WORK_NS) & ~is_launching
    edges = analysis.attribution.slices.edges
    unbroken = np.flatnonzero(np.diff(edges) >= _OWN_WORK_NS)
    kept = IntervalSet.of(edges[unbroken], edges[unbroken + 1])
    kept |= _open(timeline, calls[is_own_work]) | _open(timeline, loading(timeline))
    return Alteration([(~kept, _IN_A_GRAPH)])


def _without_communication(analysis: Analysis) -> Alteration:
    timeline = analysis.attribution.timeline
    is_collective = analysis[WORK_CLASSES][analysis[GRAPH].lanes.work] == COMMUNICATION
    return Alteration([(_open(timeline, host_collectives(timeline)), 0)], 1.0 - is_collective)


_REMOVALS: dict[str, Callable[[Analysis], Alteration]] = {
    "waits": _without_waits,
    "input": _without_input,
    "launches": _without_launches,
    "communication": _without_communication,
}


def _scaled(analysis: Analysis, pattern: str, share: float) -> Alteration:
    """Scale the device work that a name stands for or, if it has none, its time on the host."""
    timeline, lanes = analysis.attribution.timeline, analysis[GRAPH].lanes
    on_host, on_device = timeline.rows(Kind.OPERATOR, *SCOPES), timeline.work[lanes.work]
    host_names, kernels = (_names(timeline, rows) for rows in (on_host, on_device))
    labels = dict(zip(kernel_labels(kernels, _WHOLE_LABEL), kernels, strict=True))
    choices = [*CLASSES, *host_names, *labels, *kernels]
    names = {pattern} & set(choices) or {name for name in choices if fnmatchcase(name, pattern)}
    classes = [place for place, name in enumerate(CLASSES) if name == pattern]

    spans = on_host[_has_name(timeline, on_host, names)]
    chosen = _has_name(timeline, on_device, {labels.get(name, name) for name in names})
    chosen |= np.isin(analysis[WORK_CLASSES][lanes.work], classes)
    launched = lanes.in_launch_order
    around = Nest(timeline.start, timeline.end, spans)
    chosen[launched] |= (
        timeline.innermost_or_on_main(around, timeline.start[lanes.call[launched]]) != NONE
    )
    if chosen.any():
        return Alteration(work=np.where(chosen, share, 1.0))
    if classes:
        operators = timeline.rows(Kind.OPERATOR)
        alike = operator_classes(timeline.column("name", operators)) == classes[0]
        spans = np.union1d(spans, operators[alike])
    if not len(spans):
        raise TruelapError(_no_match(pattern, [*host_names, *labels, *CLASSES]))
    return Alteration([_host_rate(timeline, spans, share)])


def _host_rate(timeline: Timeline, spans: Ints, share: float) -> Rate:
    """Return the spans' time, with that of the autograd threads which work for them."""
    times = _open(timeline, spans)
    for track in np.flatnonzero(timeline.has_role("backward") & (timeline.main_of != NONE)):
        own = spans[timeline.track[spans] == timeline.main_of[track]]
        first, last = (extent[track] for extent in timeline.host_extents)
        start, end = (
            timeline.on_track(it, np.full(len(own), track)) for it in timeline.times_in_part(own)
        )
        times |= IntervalSet.of(start.clip(first, last), end.clip(first, last))
    return times, share


def _no_match(pattern: str, names: list[str]) -> str:
    names = [name for name in names if name != pattern]
    word = pattern.strip("*").lower()
    near = sorted((name for name in names if word in name.lower()), key=len)
    near += get_close_matches(pattern, names, cutoff=0.5)
    listed = ", ".join(short_name(name, 60) for name in list(dict.fromkeys(near))[:5])
    hint = f"the nearest are {listed}" if near else "`truelap report --top 0` lists them"
    return f"no operator, kernel, class or scope here matches {pattern!r}; {hint}"


def _names(timeline: Timeline, rows: Ints) -> list[str]:
    return timeline.column("name", rows).unique().cast(pl.String).sort().to_list()


def _has_name(timeline: Timeline, rows: Ints, names: Iterable[str]) -> Mask:
    return timeline.column("name", rows).is_in(list(names)).to_numpy().copy()


def _open(timeline: Timeline, rows: Ints) -> IntervalSet:
    """Return when any of some spans was open, on the track axis."""
    return IntervalSet.of(timeline.start[rows], timeline.end[rows])


def _on_threads(timeline: Timeline, recorded: IntervalSet) -> IntervalSet:
    """Return times on the recording's own clock as times on every host thread."""
    times = IntervalSet.empty()
    first, last = timeline.host_extents
    for track in np.flatnonzero(last > first).tolist():
        start, end = (
            timeline.from_recorded(it, track).clip(first[track], last[track])
            for it in (recorded.start, recorded.end)
        )
        times |= IntervalSet.of(start, end)
    return times
