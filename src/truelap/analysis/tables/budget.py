"""The budget, which divides a rank's wall time by what each device was doing, and `bound`.

    host      ░░ load ░░│ launch │  launch │               ░ Python ░│ launch │
    device                        ▓▓ kernel ▓▓ ▓▓ kernel ▓▓                    ▓▓ kernel ▓▓
    part      │ input   │ host  │q│ compute   │q│ compute  │ host            │q│ compute   │

A busy device is computing, communicating or copying. An idle one is starved until its next work has
been launched, and queued (q) from then on. If that lasts over a millisecond, the device must be
running work that the trace lacks. Everything here is on the recording's own clock.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from truelap.analysis.core.activity import (
    compile_spans,
    host_collectives,
    loading,
    recorded_times,
)
from truelap.analysis.core.analysis import Analysis, Column, Table, Unit, keep_by_rank, sum_by_rank
from truelap.analysis.core.classes import COMMUNICATING_OPERATORS, COMMUNICATION
from truelap.analysis.core.samples import IMPORTING
from truelap.analysis.core.steps import CUT_OFF, WARM_UP
from truelap.analysis.core.streams import LONG_AGO, QUEUED_NS
from truelap.analysis.core.timeline import MODEL_RUN, Timeline
from truelap.analysis.tables.devices import WORK_CLASSES
from truelap.analysis.tables.functions import SAMPLES
from truelap.analysis.tables.threads import PYTHON_GAPS, WALL
from truelap.base.intervals import NONE, IntervalSet, Ints, distinct, latest_end_before
from truelap.model.kinds import SCOPES, Kind

PARTS = ("compute", "communication", "transfer", "queued", "unrecorded", "input", "compile", "host")
BUSY, STARVED = PARTS[:3], PARTS[-3:]
NO_OPERATORS = "it has no operators"

_COMPUTE_BOUND = 0.7
_MIN_KNOWN = 0.25
_MIN_SAMPLED_NS = 50_000_000
_GPU_ONLY = r"^nccl:|^aten::_?(cudnn|miopen)_(conv|batch|rnn)"
_MISSED_OPERATORS = ("own-profiler", "not-started", "forked", "source-failed", "device-stuck")
"""The kinds of note after which a lack of operators proves nothing."""
_PART_COLUMNS = dict.fromkeys((f"{part}_ns" for part in PARTS), int)

Parts = dict[str, IntervalSet]


@dataclass(frozen=True)
class Steady:
    """The time by which a rank is judged: its busiest device's parts, in its steady steps.

    Where there are operators, importing libraries is no part of it.
    """

    device: int | None
    window: IntervalSet
    parts: Parts
    step_ns: Ints
    """The elapsed time of each steady step. Without steps, the whole recording is judged."""
    idle_ns: int
    """The unrecorded time, if no launch was recorded: the device idled, for an unknown cause."""

    @property
    def known_ns(self) -> int:
        """The time of which shares are given."""
        parts = (times.ns for part, times in self.parts.items() if part != "unrecorded")
        return sum(parts) + self.idle_ns


def bound_of(ns: Mapping[str, float]) -> str:
    """Return what limits a program, given the time of each part of its budget."""
    known = sum(ns[part] for part in PARTS) - ns["unrecorded"]
    if not known or known < _MIN_KNOWN * (known + ns["unrecorded"]):
        return "unknown"
    if ns["compute"] + ns["queued"] >= _COMPUTE_BOUND * known:
        return "compute"
    return max(("communication", "transfer", *STARVED), key=ns.__getitem__)


def _bound(analysis: Analysis) -> str:
    """Return what limits the program, unless that depends on why the device was idle."""
    ns, idle = analysis[SHARES], idle_ns(analysis)
    first, second = (
        bound_of(ns | {"unrecorded": ns["unrecorded"] - idle, cause: ns[cause] + idle})
        for cause in ("host", "queued")
    )
    return first if first == second else "unknown"


def lacks_launches(timeline: Timeline) -> bool:
    """Return whether there is device work, from a profiler that was not watching for launches."""
    has_launches = len(timeline.rows(Kind.LAUNCH)) or (timeline.launch != NONE).any()
    return bool(len(timeline.work)) and not has_launches


def _parts_by_device(analysis: Analysis) -> dict[int | None, Parts]:
    """Return each device's parts. An instant goes to the first claim that holds it."""
    timeline, streams = analysis.attribution.timeline, analysis.attribution.streams
    compiling = compile_spans(timeline)
    starved = [
        ("input", recorded_times(timeline, loading(timeline))),
        ("compile", recorded_times(timeline, compiling)),
    ]
    device = streams.device[streams.timed]
    claims: dict[int | None, list[tuple[str, IntervalSet]]] = {
        number: [*_device_claims(analysis, streams.timed[device == number]), *starved]
        for number in np.unique(device).tolist()
    }
    found = {}
    for number, ordered in (claims or {None: [*_host_claims(analysis, starved)]}).items():
        free = analysis[WALL]
        found[number] = parts = dict.fromkeys(PARTS, IntervalSet.empty())
        for part, times in ordered:
            if times.ns:
                parts[part], free = free & times, free - times
        parts["host"] = free
    return found


def _device_claims(analysis: Analysis, work: Ints) -> Iterator[tuple[str, IntervalSet]]:
    timeline, streams = analysis.attribution.timeline, analysis.attribution.streams
    rows, is_communication = timeline.work[work], analysis[WORK_CLASSES][work] == COMMUNICATION
    is_kernel = timeline.kind[rows] == Kind.KERNEL
    yield "compute", recorded_times(timeline, rows[is_kernel & ~is_communication])
    yield "communication", recorded_times(timeline, rows[is_communication])
    yield "transfer", recorded_times(timeline, rows[~is_kernel])
    start, end, returned = (
        timeline.part_to_recorded(times[work], streams.track[work])
        for times in (streams.start, streams.end, streams.returned)
    )
    order = np.lexsort((returned, start))
    ready, start = np.maximum(latest_end_before(end[order]), returned[order]), start[order]
    ready = np.maximum(ready, analysis[WALL].start[:1].min(initial=start[0]))
    # In a trace with no launches at all, a gap could have any cause.
    is_short = (start - ready <= QUEUED_NS) & (streams.launched[work] != LONG_AGO).any()
    yield "queued", IntervalSet.of(ready[is_short], start[is_short])
    yield "unrecorded", IntervalSet.of(ready[~is_short], start[~is_short])


def _host_claims(
    analysis: Analysis, starved: list[tuple[str, IntervalSet]]
) -> Iterator[tuple[str, IntervalSet]]:
    """Yield the claims where no device work was recorded, so that the operators are the compute."""
    timeline = analysis.attribution.timeline
    yield from starved
    yield "unrecorded", recorded_times(timeline, analysis.attribution.blocking.span)
    operators = timeline.rows(Kind.OPERATOR)
    talking = timeline.named(operators, COMMUNICATING_OPERATORS)
    computing = recorded_times(timeline, distinct(operators, _model_runs(timeline)))
    yield "compute", computing - recorded_times(timeline, talking)
    yield "communication", recorded_times(timeline, distinct(talking, host_collectives(timeline)))


def _model_runs(timeline: Timeline) -> Ints:
    """Return the runs of a model. Between its nodes it is in its runtime, not in Python."""
    return timeline.named(timeline.rows(*SCOPES), f"^{MODEL_RUN}$|^unprofiled runs of ")


def _awaiting_devices(analysis: Analysis) -> dict[int | None, IntervalSet]:
    """Return the part of each device's unrecorded time in which it awaited another device."""
    timeline, streams = analysis.attribution.timeline, analysis.attribution.streams
    by_device = analysis[PARTS_BY_DEVICE]
    found = dict.fromkeys(by_device, IntervalSet.empty())
    for number in by_device if len(by_device) > 1 else ():
        is_own = streams.device[streams.timed] == number
        work, others = streams.timed[is_own], streams.timed[~is_own]
        work = work[np.isin(streams.held_by[work], others)]
        since = np.maximum(streams.returned[work], streams.end_of(streams.previous[work]))
        until = np.maximum(streams.end[streams.held_by[work]], since)
        stalls = (timeline.part_to_recorded(it, streams.track[work]) for it in (since, until))
        busy = recorded_times(timeline, timeline.work[others])
        found[number] = IntervalSet.of(*stalls) & busy & by_device[number]["unrecorded"]
    return found


def has_operators(analysis: Analysis) -> bool:
    """Return whether a framework recorded any work on the host."""
    timeline = analysis.attribution.timeline
    return bool(len(timeline.rows(Kind.OPERATOR)) + len(_model_runs(timeline)))


def why_blind(analysis: Analysis) -> str | None:
    """Return why a recording that lacks the device's work cannot say what limits it, if so."""
    timeline = analysis.attribution.timeline
    if len(analysis.attribution.streams.timed):
        return "the work of its graph launches was not recorded" if lost_graphs(timeline) else None
    if len(timeline.work):
        return "the times of its device events are not those of running work"
    is_enqueue_only = any(note.kind == "enqueue-only" for note in analysis.outline.notes)
    on_a_gpu = timeline.named(timeline.rows(Kind.OPERATOR, Kind.ANNOTATION), _GPU_ONLY)
    if len(timeline.rows(Kind.LAUNCH)) or len(on_a_gpu) or is_enqueue_only:
        return "a device was in use, and none of its work was recorded"
    is_sampled = len(analysis[SAMPLES]) and analysis[WALL].ns >= _MIN_SAMPLED_NS
    has_missed = any(note.kind in _MISSED_OPERATORS for note in analysis.outline.notes)
    if not has_operators(analysis) and (has_missed or not is_sampled):
        return NO_OPERATORS
    return None if analysis[WALL].ns else "its events take no time"


def lost_graphs(timeline: Timeline) -> bool:
    """Return whether several graph launches, and most, have no work, though later launches do."""
    launches = timeline.rows(Kind.LAUNCH)
    if not len(graphs := timeline.named(launches, "GraphLaunch")):
        return False
    latest = timeline.times_in_part(launches[timeline.has_work(launches)])[0].max(initial=0)
    graphs = graphs[timeline.times_in_part(graphs)[0] < latest]
    return bool((~timeline.has_work(graphs)).sum() > max(len(graphs) / 2, 1))


def _steady(analysis: Analysis) -> Steady:
    timeline, steps = analysis.attribution.timeline, analysis.attribution.steps
    by_device, window = analysis[PARTS_BY_DEVICE], analysis[WALL]
    device = max(by_device, key=lambda it: sum(by_device[it][part].ns for part in BUSY))
    parts, kept = by_device[device], steps.without(WARM_UP, CUT_OFF)
    track = timeline.track[steps.rows[kept]]
    begun, complete = (
        timeline.part_to_recorded(it[kept], track) for it in (steps.begun, steps.complete)
    )
    if kept.sum() > 1 or 2 * (complete - begun).sum() > window.ns:
        window = IntervalSet.of(begun, complete)
    else:
        kept[:] = False
        busy, backlog = (
            parts["compute"] | parts["communication"] | parts["transfer"],
            parts["unrecorded"],
        )
        if backlog.ns and busy.ns and backlog.start[0] < busy.start[0]:
            # The device was still behind at its first launch, so it was not starved before that.
            window -= IntervalSet.of(window.start[:1], backlog.start[:1])
    if (imports := analysis[SAMPLES].not_the_programs()).ns and has_operators(analysis):
        window -= imports
    if window is not analysis[WALL]:
        parts = {part: times & window for part, times in parts.items()}
    idle = parts["unrecorded"].ns if device is not None and lacks_launches(timeline) else 0
    return Steady(device, window, parts, steps.elapsed[kept], idle)


def _budget_table(analysis: Analysis) -> pl.DataFrame:
    rank = next(iter(analysis.outline.tracks["rank"]), 0)
    rows = [
        (rank, device, *(times.ns for times in parts.values()))
        for device, parts in analysis[PARTS_BY_DEVICE].items()
        if analysis[WALL].ns
    ]
    return pl.DataFrame(rows, {"rank": int, "device": int, **_PART_COLUMNS}, orient="row")


def _steady_table(analysis: Analysis) -> pl.DataFrame:
    steady = analysis[STEADY]
    median = round(np.median(steady.step_ns)) if len(steady.step_ns) else None
    times = (times.ns for times in steady.parts.values())
    awaiting = steady.parts["unrecorded"] & analysis[AWAITING_DEVICES][steady.device]
    row = (steady.device, len(steady.step_ns), median, why_blind(analysis), *times)
    schema = {"device": int, "steps": int, "step_ns": int, "blind": str, **_PART_COLUMNS}
    schema |= {"awaiting_ns": int, "idle_ns": int}
    return pl.DataFrame([(*row, awaiting.ns, steady.idle_ns)], schema, orient="row")


def awaiting_ns(analysis: Analysis) -> int:
    """Return how much of the `SHARES`' unrecorded time was spent awaiting another device."""
    return int(analysis[STEADY_TIMES]["awaiting_ns"].sum())


def idle_ns(analysis: Analysis) -> int:
    """Return how much of the `SHARES`' unrecorded time is that of ranks with no launches."""
    return int(analysis[STEADY_TIMES]["idle_ns"].sum())


def known_shares(analysis: Analysis) -> dict[str, int]:
    """Return the parts that a report gives as percentages: `SHARES`, with `idle` for unrecorded."""
    known = {part: ns for part, ns in analysis[SHARES].items() if part != "unrecorded"}
    return known | {"idle": idle_ns(analysis)}


def known_ns(analysis: Analysis) -> int:
    """Return the time of which those percentages are given."""
    return sum(known_shares(analysis).values())


def _shares(analysis: Analysis) -> dict[str, int]:
    ranks = analysis[STEADY_TIMES].filter(pl.col("blind").is_null())
    return {part: int(ranks[f"{part}_ns"].sum()) for part in PARTS}


def imports_ns(analysis: Analysis) -> int:
    """Return how much of all the ranks' time outside operators went to importing libraries."""
    return int(analysis[IMPORT_TIMES]["ns"].sum())


def _import_times(analysis: Analysis) -> pl.DataFrame:
    times = analysis[SAMPLES].times(IMPORTING)
    return pl.DataFrame({"ns": times.ns and (times & analysis[PYTHON_GAPS]).ns})


IMPORT_TIMES = Table("import_times", _import_times, merge=sum_by_rank(), cached=True)
PARTS_BY_DEVICE = Table("parts", _parts_by_device)
AWAITING_DEVICES = Table("awaiting_devices", _awaiting_devices)
STEADY = Table("steady", _steady)
STEADY_TIMES = Table("steady_times", _steady_table, merge=keep_by_rank, cached=True)
"""One row for each rank: `Steady` in figures, with the median step and `AWAITING_DEVICES`."""
SHARES = Table("shares", _shares)
"""Each part's steady time over all the ranks that can tell, from which the verdict is drawn."""
BOUND = Table("bound", _bound, key="bound", to_json=str)
BUDGET = Table(
    "budget",
    _budget_table,
    merge=sum_by_rank("device"),
    cached=True,
    key="budget",
    title="Budget",
    columns=(Column("name", "device", Unit.TEXT), *(Column(f"{part}_ns", part) for part in PARTS)),
)
