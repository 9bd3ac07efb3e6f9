"""Predicts the time that a program would take after a change, and what would limit it then."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from truelap.analysis.core.activity import host_collectives, loading
from truelap.analysis.core.analysis import Analysis
from truelap.analysis.core.classes import COMMUNICATION
from truelap.analysis.replay.baseline import BASELINE, Baseline, replay_with
from truelap.analysis.replay.change import Change
from truelap.analysis.replay.changes import alteration_of
from truelap.analysis.replay.critical_path import steady_path
from truelap.analysis.replay.graph import GRAPH, Alteration
from truelap.analysis.replay.links import Why
from truelap.analysis.replay.pace import Pace
from truelap.analysis.tables.budget import BOUND, SHARES, bound_of, imports_ns
from truelap.analysis.tables.devices import CLASS_TIMES, WORK_CLASSES
from truelap.analysis.tables.operators import OPS, outside_row, without_step_number
from truelap.base.intervals import Ints, distinct
from truelap.base.longest_paths import Floats
from truelap.base.units import duration
from truelap.errors import TruelapError
from truelap.model.kinds import HOST_EVENTS, MARKS, Kind
from truelap.model.notes import Note
from truelap.model.recording import Recording, by_rank

_TOP = 3
_NOT_TO_SCALE = r"^(\[|(communication|other)$|ProfilerStep|enumerate\(Data|gloo:)"
_NOTHING_TO_REMOVE = {
    "waits": "No call waits for the device",
    "input": "No scope or lap is named for loading data",
    "launches": "Nothing is launched to a device",
    "communication": "No collective was recorded",
}
_PROFILED = Note(
    "profiled",
    "Predictions are of the profiled run. Profiling slows the host, so what is saved on the host "
    "is smaller without it.",
)


@dataclass(frozen=True)
class Outcome:
    """What one change would do."""

    change: Change
    pace: Pace
    bound: str


@dataclass(frozen=True)
class Forecast:
    """The outcomes, best first. There are none if the baseline is in doubt."""

    baseline: Baseline
    bound: str
    outcomes: list[Outcome]
    notes: list[Note]


def forecast(analysis: Analysis, change: Change) -> Forecast:
    """Return the outcome of a change or, if it is empty, of each of the usual ones."""
    if not analysis.has_timeline:
        raise TruelapError("this job is too large to replay at once; give fewer of its ranks")
    baseline = analysis[BASELINE]
    if not (before := baseline.trusted):
        if baseline.replayed:
            alteration_of(analysis, change)  # A mistyped name is an error all the same.
        why = Note(
            "no-prediction", f"Nothing can be predicted from this recording: {baseline.doubt}."
        )
        return Forecast(baseline, analysis[BOUND], [], [why])
    changes = [change] if change.words else [*_usual_changes(analysis)] or [change]
    outcomes = sorted((_outcome(analysis, it) for it in changes), key=lambda it: it.pace.ns)
    notes = [*_notes(analysis, before, outcomes), _PROFILED]
    return Forecast(baseline, analysis[BOUND], outcomes, notes)


def _usual_changes(analysis: Analysis) -> Iterator[Change]:
    """Yield each removal that applies, and a doubling of speed for the largest kinds of work."""
    yield from (Change(remove=(name,)) for name in _removable(analysis))
    largest = analysis[CLASS_TIMES].select("name", ns="device_ns")
    if largest.is_empty():
        largest = analysis[OPS].select(_scalable_name(analysis), ns="true_ns")
    largest = largest.filter(
        20 * pl.col("ns") >= pl.sum("ns"),
        ~pl.col("name").str.contains(_NOT_TO_SCALE),
    )
    yield from (Change({name: 0.5}) for name in largest["name"].head(_TOP))
    # A device's classes say nothing of the Python that may keep it waiting.
    name, path = pl.col("name"), steady_path(analysis)
    is_python = name == outside_row(analysis)
    if analysis[CLASS_TIMES].height:
        is_python |= name.str.starts_with("[in ")
    python = path.filter(is_python, 5 * pl.col("ns") >= pl.sum("ns"))
    yield from (Change({name: 0.5}) for name in python["name"].head(1))


def _scalable_name(analysis: Analysis) -> pl.Expr:
    """Return a row's name, or the scope's for `[in scope]`. An operator may be so named too."""
    timeline, name = analysis.attribution.timeline, pl.col("name")
    scopes = timeline.column("name", timeline.rows(*MARKS)).unique().cast(pl.String)
    inner = name.str.replace(r"^\[in (.*)\]$", "$1")
    return pl.when(inner.is_in(list(map(without_step_number, scopes)))).then(inner).otherwise(name)


def _removable(analysis: Analysis) -> list[str]:
    graph = analysis[GRAPH]
    collectives = (analysis[WORK_CLASSES] == COMMUNICATION).sum()
    counts = {
        "waits": (graph.why == Why.WAIT).sum(),
        "input": len(loading(graph.timeline)),
        "launches": len(graph.lanes.in_launch_order),
        "communication": collectives + len(host_collectives(graph.timeline)),
    }
    return [name for name, count in counts.items() if count]


def _outcome(analysis: Analysis, change: Change) -> Outcome:
    pace, alteration, time = replay_with(analysis, change)
    shares: Counter[str] = Counter()
    for _, recording in by_rank(_as_replayed(analysis, alteration, time)):
        shares.update(Analysis(recording, analysis.communication)[SHARES])
    if pace.step_ns is None:
        shares["host"] = max(shares["host"] - imports_ns(analysis), 0)
    return Outcome(change, pace, bound_of(shares))


def _as_replayed(analysis: Analysis, alteration: Alteration, time: Floats) -> Recording:
    """Return the recording that the changed program would leave, as far as its budget needs."""
    graph, timeline = analysis[GRAPH], analysis.attribution.timeline
    on_host = distinct(timeline.rows(*HOST_EVENTS), analysis.attribution.steps.rows)
    rows = np.append(on_host, timeline.work[graph.lanes.work])
    waited = time[: len(graph.instants)] - graph.worked(graph.instants, alteration)

    def moved(host_times: Ints, nodes: Ints) -> Ints:
        new = graph.worked(host_times, alteration) + waited[graph.nodes(host_times)]
        shared = np.append(new, time[nodes]).round().astype(np.int64)
        return timeline.part_to_recorded(shared, timeline.track[rows])

    start = moved(timeline.start[on_host], graph.starts)
    end = np.maximum(moved(timeline.end[on_host], graph.starts + 1), start)
    # A synchronize that no longer waits would look like a fault in the device's clock.
    kind = pl.col("kind").replace(Kind.SYNC.label, Kind.RUNTIME.label)
    spans = timeline.spans[rows].with_columns(kind, start_ns=start, end_ns=end)
    return replace(analysis.attribution.recording, spans=spans, tables={}).sorted()


def _notes(analysis: Analysis, before: Pace, outcomes: list[Outcome]) -> Iterator[Note]:
    removed = [name for outcome in outcomes for name in outcome.change.remove]
    removable = _removable(analysis)
    for name in (name for name in removed if name not in removable):
        yield Note("no-change", f"{_NOTHING_TO_REMOVE[name]}, so removing {name} changes nothing.")
    for outcome in outcomes if before.mean_step_ns else ():
        old, new = before.mean_step_ns or 1, outcome.pace.mean_step_ns or 0
        if abs(new / old - outcome.pace.ns / before.ns) > 0.1:
            yield Note(
                "uneven",
                f"The steps are uneven, and the figures are their medians. The mean step, "
                f"{outcome.change.words}, would go from {duration(old)} to {duration(new)}.",
            )
    if "communication" in removable and not len(analysis[GRAPH].meetings.rank):
        yield Note(
            "one-rank",
            "The collectives include waits for ranks that are not here, and are replayed at their "
            "recorded length. Give all the ranks' traces to tell the two apart.",
        )
    elif "communication" in removed:
        yield Note("peer-waits", "Without communication, the ranks still wait for each other.")
