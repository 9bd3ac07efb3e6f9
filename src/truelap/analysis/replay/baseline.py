"""The replay with nothing changed, and whether it is close enough to predict anything from."""

from dataclasses import dataclass

import numpy as np

from truelap.analysis.core.analysis import Analysis, Table
from truelap.analysis.replay.change import Change
from truelap.analysis.replay.changes import alteration_of
from truelap.analysis.replay.graph import GRAPH, Alteration
from truelap.analysis.replay.pace import STOPWATCH, Pace
from truelap.analysis.tables.budget import (
    NO_OPERATORS,
    SHARES,
    STEADY_TIMES,
    awaiting_ns,
    lacks_launches,
)
from truelap.analysis.tables.threads import WALL_NS
from truelap.base.intervals import NONE
from truelap.base.longest_paths import Floats
from truelap.base.units import duration, share
from truelap.model.kinds import Kind

_MAX_SPANS_UNASKED = 1_000_000
_MAX_ERROR = 0.05
_MAX_UNRECORDED = 0.2


@dataclass(frozen=True)
class Baseline:
    """The pace as measured and as replayed, and why nothing can be predicted, if it cannot."""

    measured: Pace
    replayed: Pace | None
    doubt: str | None

    @property
    def trusted(self) -> Pace | None:
        """The replayed pace, if predictions may start from it."""
        return None if self.doubt else self.replayed


def is_too_large(analysis: Analysis) -> bool:
    """Return whether a job is only replayed on request, as that holds all its ranks in memory."""
    return analysis.is_merged and analysis.span_count > _MAX_SPANS_UNASKED


def _baseline(analysis: Analysis) -> Baseline:
    if not analysis[WALL_NS]:
        return Baseline(Pace(0, None, None), None, "it has no timed events")
    graph, stopwatch = analysis[GRAPH], analysis[STOPWATCH]
    measured = stopwatch.pace(graph.recorded)
    if graph.paths.has_cycle:
        return Baseline(measured, None, "the order of its events contradicts their dependencies")
    replayed = stopwatch.pace(graph.replayed)
    # Laps alone cannot say what limits a program, but they can be replayed.
    blind = (why for why in analysis[STEADY_TIMES]["blind"] if why and why != NO_OPERATORS)
    doubt = next(blind, None) or _missing(analysis)
    if not doubt and not abs(replayed.ns - measured.ns) < _MAX_ERROR * measured.ns:
        doubt = (
            f"replayed unchanged it takes {duration(replayed.ns)}, which is over "
            f"{_MAX_ERROR:.0%} from the measured {duration(measured.ns)}"
        )
    return Baseline(measured, replayed, doubt)


def _missing(analysis: Analysis) -> str | None:
    """Return what the recording lacks, if it lacks much of the device's work or its launches."""
    shares, attribution = analysis[SHARES], analysis.attribution
    timeline, lanes = attribution.timeline, analysis[GRAPH].lanes
    if lacks_launches(timeline):
        return "none of its launches were recorded"
    unrecorded, total = shares["unrecorded"] - awaiting_ns(analysis), sum(shares.values())
    if unrecorded > _MAX_UNRECORDED * total:
        part = share(unrecorded, total)
        return f"for {part} of the time the device ran work that is not in it"
    has_work = timeline.has_work(timeline.named(timeline.rows(Kind.LAUNCH), "Launch"))
    # The last launches' work may only have ended after the recording did.
    lost = int(np.sum(~has_work[: np.flatnonzero(has_work).max(initial=0)]))
    if lost > _MAX_UNRECORDED * len(has_work):
        return f"the work of {share(lost, len(has_work))} of its launches was not recorded"
    if len(lanes.call) and (lanes.call == NONE).all():
        return "none of its work's launches were recorded"
    return None


def replay_with(analysis: Analysis, change: Change) -> tuple[Pace, Alteration, Floats]:
    """Return the pace after a change, with what it alters and the nodes' new times."""
    graph, stopwatch = analysis[GRAPH], analysis[STOPWATCH]
    alteration = alteration_of(analysis, change)
    analysis.tidy()
    step, delay = graph.weights(alteration)
    time = graph.solve(step, delay)
    analysis.tidy()
    pace = stopwatch.pace(time, change.straggler)
    if change.straggler is not None:
        # The straggler would keep step with the others, so the job gains what they do.
        others = stopwatch.pace(graph.replayed, change.straggler)
        pace = stopwatch.pace(graph.replayed).moved(others, pace)
    elif pace.step_ns is not None:
        # While the device works off a backlog, steps can end faster than the host could go on.
        host_ns = min(stopwatch.host_step_ns(step), analysis[BASELINE].measured.ns)
        pace = Pace(pace.wall_ns, max(pace.step_ns, host_ns), pace.mean_step_ns)
    return pace, alteration, time


BASELINE = Table("baseline", _baseline)
