"""Finds when the host was in each phase of a step.

Operators and marks give a phase exactly. Python's sampled stacks give those that have none, such as
a checkpoint. `forward` is what no other phase claims, so without samples it includes any Python.
All times here are on the shared axis.
"""

import numpy as np
import polars as pl

from truelap.analysis.core.activity import (
    host_collectives,
    loading,
    on_main,
    optimisers,
    times_of,
    tracked_by_autograd,
)
from truelap.analysis.core.analysis import Analysis, Table
from truelap.analysis.core.samples import COLLECTING, SAVING
from truelap.analysis.core.timeline import Timeline
from truelap.analysis.tables.functions import SAMPLES
from truelap.analysis.tables.threads import PYTHON_GAPS
from truelap.base.intervals import NONE, IntervalSet, Ints, Nest
from truelap.model.kinds import BACKWARD_OPERATOR, MARKS, Kind
from truelap.model.settings import EVALUATING

_SAVING_MARK = r"(?i)^\W*(save\w*|saving|ckpt|checkpoint(ing)?|save[ _-].*)\W*$"
_EVALUATING_MARK = r"(?i)^\W*(eval|evaluate|evaluation|val|validate|validation)([ _-]\w+)?\W*$"
_LOGGING_MARK = r"(?i)^\W*(log|logging)\W*$"
_FORWARD_MARK = r"(?i)forward|training_step|^\W*(fwd|loss|model|predict|inference)\W*$"
_EVALUATING_CALL = (
    r"^:(.*\.)?_?(run_|do_)?(eval(uate|uation)?|valid(ate|ation))(_\w+)?$"
    r"|:(Trainer\.evaluate|_EvaluationLoop\.run)$"
)
_MODULE_CALL = r":Module\._call_impl$|^:(.*\.)?(forward|training_step|\w*loss\w*)$"
_RUNS_A_MODEL = r"^aten::(linear|b?mm|addmm|matmul|conv\w*)$"
_NODE = r"^autograd::engine::evaluate_function"


def _phase_times(analysis: Analysis) -> dict[str, IntervalSet]:
    """Return when the host was in each phase but `forward`. Where they overlap, the first wins."""
    timeline, samples = analysis.attribution.timeline, analysis[SAMPLES]
    marks = on_main(timeline, timeline.rows(*MARKS))
    operators = analysis[_OPERATORS]
    backward, optimiser = analysis[_BACKWARD], analysis[OPTIMISER_TIMES]
    saving = _marked(timeline, marks, _SAVING_MARK)
    saving |= _unmarked(on_shared_axis(analysis, samples.times(SAVING)), saving)
    python = samples.dividing(analysis[PYTHON_GAPS] if len(samples) else IntervalSet.empty())
    not_forward = python.times_of(~samples.stacks.inside(_MODULE_CALL, python.stack))
    other = on_shared_axis(analysis, not_forward) - marked_forward(timeline)
    return {
        "waiting": _waiting(analysis, operators),
        "gc": on_shared_axis(analysis, samples.times(COLLECTING)),
        "optimiser": optimiser - times_of(timeline, loading(timeline)),
        "recompute": _recompute(timeline),
        "backward": backward - times_of(timeline, loading(timeline)),
        "checkpoint": _without(saving, backward),
        "evaluation": _evaluation(analysis, marks, operators, backward),
        "input": times_of(timeline, loading(timeline)),
        "other": other
        | _marked(timeline, marks, _LOGGING_MARK)
        | _before_optimiser(backward, optimiser, operators),
    }


def on_shared_axis(analysis: Analysis, recorded: IntervalSet) -> IntervalSet:
    """Return times of the main threads, which are on the recording's clock, on the shared axis."""
    timeline, times = analysis.attribution.timeline, IntervalSet.empty()
    first, last = timeline.host_extents
    for track in np.flatnonzero(timeline.has_role("main")).tolist() if recorded.ns else ():
        start, end = (
            timeline.in_part(
                timeline.from_recorded(it, track).clip(first[track], last[track]), np.array(track)
            )
            for it in (recorded.start, recorded.end)
        )
        times |= IntervalSet.of(start, end)
    return times


def marked_forward(timeline: Timeline) -> IntervalSet:
    """Return the time in scopes that the program has named for its forward pass."""
    return _marked(timeline, on_main(timeline, timeline.rows(*MARKS)), _FORWARD_MARK)


def _marked(timeline: Timeline, marks: Ints, pattern: str) -> IntervalSet:
    return times_of(timeline, timeline.named(marks, pattern))


def _unmarked(stretches: IntervalSet, marked: IntervalSet) -> IntervalSet:
    """Drop the inferred stretches that overlap a mark of the same phase, whose edges are exact."""
    kept = marked.within(stretches.start, stretches.end) == 0
    return IntervalSet(stretches.start[kept], stretches.end[kept])


def _without(stretches: IntervalSet, backward: IntervalSet) -> IntervalSet:
    """Drop the stretches that train, whatever their name. A sample may overlap a little."""
    start, end = stretches.start, stretches.end
    kept = 5 * backward.within(start, end) <= end - start
    return IntervalSet(start[kept], end[kept])


def _waiting(analysis: Analysis, operators: IntervalSet) -> IntervalSet:
    """Return the time in blocking calls, and that spent idle beside a collective on the host."""
    timeline, blocking = analysis.attribution.timeline, analysis.attribution.blocking
    track = timeline.track[blocking.span]
    times = (timeline.in_part(time, track) for time in (blocking.start, blocking.end))
    blocked = IntervalSet.of(*(time[~timeline.has_role("helper")[track]] for time in times))
    return blocked | (times_of(timeline, host_collectives(timeline)) - operators)


def _optimiser(analysis: Analysis) -> IntervalSet:
    """Return when the optimiser ran. One given a closure starts after the backward pass."""
    timeline = analysis.attribution.timeline
    whole = times_of(timeline, optimisers(timeline))
    ends = np.append(np.iinfo(np.int64).min, analysis[_BACKWARD].end)
    latest = ends[np.searchsorted(ends, whole.end, "right") - 1]
    return IntervalSet.of(np.maximum(whole.start, latest), whole.end)


def _operators(analysis: Analysis) -> IntervalSet:
    timeline = analysis.attribution.timeline
    return times_of(timeline, timeline.outermost(on_main(timeline, timeline.rows(Kind.OPERATOR))))


def _backward(analysis: Analysis) -> IntervalSet:
    """Return when backward operators ran, with the gaps in which the main thread ran no other."""
    timeline = analysis.attribution.timeline
    calls, marks = timeline.rows(Kind.OPERATOR), on_main(timeline, timeline.rows(*MARKS))
    # A custom function's forward pass can have any name, so prefer the engine's own spans.
    nodes = timeline.named(calls, _NODE)
    inside = times_of(timeline, nodes if len(nodes) else timeline.named(calls, BACKWARD_OPERATOR))
    others = analysis[_OPERATORS] - inside
    start, end = inside.end[:-1], inside.start[1:]
    empty = others.within(start, end) == 0
    marked = _marked(timeline, marks, r"(?i)^\W*backward\W*$")
    return inside | IntervalSet(start[empty], end[empty]) | marked


def _before_optimiser(
    backward: IntervalSet, optimiser: IntervalSet, operators: IntervalSet
) -> IntervalSet:
    """Return the work between a backward pass and the optimiser, such as clipping gradients."""
    following = np.searchsorted(optimiser.start, backward.end)
    is_last = (np.diff(following, append=NONE) != 0) & (following < len(optimiser.start))
    start, end = backward.end[is_last], optimiser.start[following[is_last]]
    has_work = operators.within(start, end) > 0
    return IntervalSet.of(start[has_work], end[has_work])


def _recompute(timeline: Timeline) -> IntervalSet:
    """Return when a backward node ran the forward pass again, for activation checkpointing.

    Forward operators carry a sequence number, and a node's own do not. Under `create_graph` they
    do, but then none comes after the last that has one.
    """
    if not len(forward := tracked_by_autograd(timeline)):
        return IntervalSet.empty()
    operators = timeline.rows(Kind.OPERATOR)
    nodes = Nest(timeline.start, timeline.end, timeline.named(operators, _NODE))
    calls = pl.DataFrame({"node": nodes.at(timeline.start[forward]), "end": timeline.end[forward]})
    node, end = calls.filter(pl.col("node") != NONE).group_by("node").max().to_numpy().T
    starts = timeline.start[operators]
    goes_on = np.searchsorted(starts, timeline.end[node]) > np.searchsorted(starts, end)
    node, end = node[goes_on], end[goes_on]
    track = timeline.track[node]
    return IntervalSet.of(
        timeline.in_part(timeline.start[node], track), timeline.in_part(end, track)
    )


def _evaluation(
    analysis: Analysis, marks: Ints, operators: IntervalSet, backward: IntervalSet
) -> IntervalSet:
    """Return when a training program evaluated its model, loading the data for that included."""
    timeline, samples = analysis.attribution.timeline, analysis[SAMPLES]
    marked = _without(_marked(timeline, marks, _EVALUATING_MARK), backward)
    if not backward.ns:
        return marked  # All of a program that only infers is its forward pass.
    loads = times_of(timeline, loading(timeline))
    work = operators | loads
    in_model = work | on_shared_axis(analysis, samples.times(_MODULE_CALL))
    model = timeline.named(on_main(timeline, timeline.rows(Kind.OPERATOR)), _RUNS_A_MODEL)
    found, in_mode = marked, IntervalSet.empty()
    if (table := timeline.tables.get(EVALUATING)) is not None:
        recorded = IntervalSet.of(table["start_ns"].to_numpy(), table["end_ns"].to_numpy())
        in_mode = _narrowed(on_shared_axis(analysis, recorded), in_model, work)
    for stretches in (
        in_mode,
        on_shared_axis(analysis, samples.times(_EVALUATING_CALL)),
        _narrowed(_untrained_batches(timeline, loads, backward), work, work),
    ):
        runs_model = times_of(timeline, model).within(stretches.start, stretches.end) > 0
        chosen = IntervalSet(stretches.start[runs_model], stretches.end[runs_model])
        found |= _without(_unmarked(chosen, marked), backward)
    return found


def _untrained_batches(
    timeline: Timeline, loads: IntervalSet, backward: IntervalSet
) -> IntervalSet:
    """Return the time from each load to the next, where nothing between needed a gradient."""
    start, end = loads.start[:-1], loads.start[1:]
    with_gradient = timeline.named(tracked_by_autograd(timeline), _RUNS_A_MODEL)
    if not len(with_gradient):
        return IntervalSet.empty()  # The trace does not say which operators need one.
    kept = (backward | times_of(timeline, with_gradient)).within(start, end) == 0
    return IntervalSet.of(start[kept], end[kept])


def _narrowed(stretches: IntervalSet, opening: IntervalSet, closing: IntervalSet) -> IntervalSet:
    """Return each stretch from its first instant in `opening` to its last in `closing`."""
    opening, closing = stretches & opening, stretches & closing
    has_work = closing.within(stretches.start, stretches.end) > 0
    first = np.searchsorted(opening.start, stretches.start[has_work])
    last = np.searchsorted(closing.start, stretches.end[has_work]) - 1
    return IntervalSet(opening.start[first], closing.end[last])


_OPERATORS = Table("operator_times", _operators)
_BACKWARD = Table("backward_times", _backward)
OPTIMISER_TIMES = Table("optimiser_times", _optimiser)
PHASE_TIMES = Table("phase_times", _phase_times)
