"""A trial from start to end: make, call once, warm up, sample, and note what should be known."""

from collections.abc import Callable, Iterator, Sequence
from statistics import median

from truelap.analysis.compare.variants import surviving
from truelap.base.units import duration, share
from truelap.bench.outputs import MismatchError, relative_error, single_number, snapshot
from truelap.bench.rounds import sample_in_rounds
from truelap.bench.stopwatch import Stopwatch
from truelap.errors import TruelapError
from truelap.model.notes import Note
from truelap.model.trial import Trial, Variant

_BUSY = 0.1


def run_trial(
    trial: Trial,
    watches: Sequence[Stopwatch],
    check: Callable[[Stopwatch], None],
    advance: Callable[[float], None],
) -> None:
    """Measure group by group, so that only one group's data need fit on the device.

    `check` refuses a callable that was made. `advance` is given fractions of a variant.
    """
    watch_of = {watch.variant: watch for watch in watches}
    group: list[Stopwatch] = []
    for place, variants in enumerate(trial.groups()):
        for watch in group:
            watch.function = None
        group = [watch_of[variant] for variant in variants]
        for watch in group:
            _build(watch, check, may_refuse=place == 0)
        _run_group(group, trial, advance)
    trial.notes += _busy_notes(watches)


def _build(watch: Stopwatch, check: Callable[[Stopwatch], None], *, may_refuse: bool) -> None:
    """Once something has been timed, a mistake costs one row, not the measurements."""
    with watch.guarded():
        watch.build()
    try:
        if not watch.variant.failure:
            check(watch)
    except TruelapError as error:
        if may_refuse:
            raise
        watch.variant.failure = str(error)


def _run_group(group: list[Stopwatch], trial: Trial, advance: Callable[[float], None]) -> None:
    budget, done = trial.settings.seconds_per_variant * 1e9, 0.0

    def show_progress() -> None:
        nonlocal done
        before, done = done, sum(min(watch.spent_ns / budget, 0.99) for watch in group)
        advance(done - before)

    reference = _first_calls(group, show_progress)
    for watch in _alive(group):
        with watch.guarded():
            if not watch.warm_up(budget):
                message = (
                    f"{watch.variant.name} was still speeding up when its warm-up ran out of "
                    "time. Allow more seconds per variant."
                )
                trial.notes.append(Note("warm-up", message))
        show_progress()
    sample_in_rounds(group, trial, show_progress)
    advance(len(group) - done)
    trial.notes += _baseline_notes([watch.variant for watch in group], reference, trial)
    trial.notes += _overhead_notes(group, trial)


def _first_calls(group: list[Stopwatch], on_call: Callable[[], None]) -> Variant | None:
    """Call each once, and compare its output with the first's. Returns that first variant."""
    first, reference = None, None
    for watch in _alive(group):
        variant = watch.variant
        with watch.guarded():
            output = snapshot(watch.first_call())
            if first is None:
                first, reference = variant, output
            variant.value = single_number(output)
            try:
                variant.rel_error = relative_error(output, reference)
            except MismatchError as mismatch:
                variant.mismatch = str(mismatch)
        on_call()
    return first


def _alive(group: list[Stopwatch]) -> list[Stopwatch]:
    return [watch for watch in group if watch.variant.failure is None]


def _baseline_notes(
    group: list[Variant], reference: Variant | None, trial: Trial
) -> Iterator[Note]:
    if not (alive := surviving(group)) or reference is None:
        return
    if group[0].failure:
        yield Note(
            "baseline-failed",
            f"The baseline {group[0].name} failed, so ratios are against {alive[0].name}, and "
            f"errors against the output of {reference.name}.",
        )
    if trial.settings.tolerance is not None and reference.rel_error is None:
        yield Note(
            "no-output",
            f"{reference.name} returns nothing that can be compared, so no variant is known to be "
            "within the tolerance. Return the result from each callable.",
        )


def _overhead_notes(group: list[Stopwatch], trial: Trial) -> Iterator[Note]:
    if not (alive := _alive(group)):
        return
    idle = median(watch.idle_ns for watch in alive)
    short = [
        it.name
        for it in (watch.variant for watch in alive)
        if idle > trial.settings.threshold * median(it.samples.values()) * it.calls_per_sample
    ]
    if short:
        yield Note(
            "overhead",
            f"Each sample includes {duration(idle)} for the clock and the wait for the device, "
            f"which pulls ratios towards 1 for {'; '.join(short)}. Give each call more work.",
        )


def _busy_notes(watches: Sequence[Stopwatch]) -> Iterator[Note]:
    retaken = sum(watch.retaken for watch in watches)
    samples = sum(len(watch.variant.samples) for watch in watches)
    if retaken > _BUSY * samples:
        yield Note(
            "busy",
            f"Another thread or process interrupted {share(retaken, samples)} of the samples, "
            "which were taken again. The times lean towards calls that ran undisturbed.",
        )
