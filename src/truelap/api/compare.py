"""Time functions against each other."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from truelap.api.comparison import Comparison
from truelap.api.variant_traces import prepare_folder, save_traces
from truelap.bench.environment import environment
from truelap.bench.grid import Grid, Params, expand
from truelap.bench.run import run_trial
from truelap.bench.signatures import check_callable, check_takes, check_timeable, with_params
from truelap.bench.stopwatch import Rig, Stopwatch
from truelap.errors import TruelapError
from truelap.model.notes import Note
from truelap.model.trial import Settings, Trial, Variant
from truelap.readers.paths import PathLike
from truelap.render.progress import progress_bar

Function = Callable[..., object]

INTERRUPTED = Note("interrupted", "Stopped by Ctrl-C. The figures are from the samples so far.")


def measure(function: Function, **options: Any) -> Comparison:
    """Time one function, warmed up and synchronised. The options are those of `compare`.

    >>> truelap.measure(lambda: model(batch))
    """
    check_callable(function, "the function to measure")
    name = getattr(function, "__name__", type(function).__name__)
    return compare({"function" if name == "<lambda>" else name: function}, **options)


def compare(
    variants: Mapping[str, Function],
    *,
    baseline: str | None = None,
    seconds_per_variant: float = Settings.seconds_per_variant,
    threshold: float = Settings.threshold,
    confidence: float = Settings.confidence,
    tolerance: float | None = None,
    setup: Function | None = None,
    sync: Callable[[], object] | None = None,
    trace_dir: PathLike | None = None,
    quiet: bool = False,
    progress: bool | None = None,
) -> Comparison:
    """Say which of some functions is faster than the first, and whether they agree.

    Times within `threshold` are the same. With `tolerance`, a variant is recommended only if
    its output's relative error is no larger. `setup` runs before every call, untimed, and a
    function that needs an argument gets its result. `sync` waits for a device that truelap
    does not know. `trace_dir` receives a Chrome trace of each variant. `quiet` prints no
    report, and no progress bar unless `progress` is true.

    >>> truelap.compare({"eager": lambda: model(x), "compiled": lambda: compiled(x)})
    """
    if not isinstance(variants, Mapping) or not variants:
        raise TruelapError("there is nothing to compare; give a dict, such as {'old': f, 'new': g}")
    functions = {str(name): function for name, function in variants.items()}
    if len(functions) < len(variants):
        raise TruelapError("two variants' names read alike; give each its own")
    wanted = None if baseline is None else str(baseline)
    if wanted not in (None, *functions):
        raise TruelapError(
            f"baseline: no variant is {baseline!r}; choose from {', '.join(functions)}"
        )
    plan: dict[Variant, tuple[Callable[[], object], Params]] = {
        Variant(name, preferred=name == wanted): (partial(functions.get, name), {})
        for name in functions
    }
    settings = Settings(seconds_per_variant, threshold, confidence, tolerance)
    return _run(plan, "{}", settings, setup, sync, trace_dir, quiet, progress)


def sweep(
    make: Callable[..., Function],
    grid: Grid,
    *,
    group_by: str | Sequence[str] | None = None,
    baseline: Mapping[str, Any] | None = None,
    seconds_per_variant: float = Settings.seconds_per_variant,
    threshold: float = Settings.threshold,
    confidence: float = Settings.confidence,
    tolerance: float | None = None,
    setup: Function | None = None,
    sync: Callable[[], object] | None = None,
    trace_dir: PathLike | None = None,
    quiet: bool = False,
    progress: bool | None = None,
) -> Comparison:
    """Compare every combination in a grid. `make(**params)` returns the function to time.

    Each value of the `group_by` parameters has its own baseline: its first variant, or the
    first with the parameters in `baseline`. The other options are those of `compare`.

    >>> truelap.sweep(make, grid={"n": [100, 1000], "backend": ["a", "b"]}, group_by="n")
    """
    check_callable(make, "make")
    combinations = expand(grid, group_by, baseline)
    check_takes(make, list(grid))
    plan = {it: (partial(make, **params), params) for it, params in combinations.items()}
    settings = Settings(seconds_per_variant, threshold, confidence, tolerance)
    return _run(
        plan, "what make returned for {}", settings, setup, sync, trace_dir, quiet, progress
    )


def _run(
    plan: Mapping[Variant, tuple[Callable[[], object], Params]],
    called: str,
    settings: Settings,
    setup: Function | None,
    sync: Callable[[], object] | None,
    trace_dir: PathLike | None,
    quiet: bool,
    progress: bool | None,
) -> Comparison:
    """`plan` has each variant's maker and parameters; `called` names its function in an error."""
    for name, function in (("setup", setup), ("sync", sync)):
        if function is not None:
            check_callable(function, name)
    trial, rig = Trial(list(plan), settings), Rig(sync=sync)
    watches = [
        Stopwatch(variant, make, setup and with_params(setup, params), rig)
        for variant, (make, params) in plan.items()
    ]
    folder = None if trace_dir is None else prepare_folder(Path(trace_dir))

    def check(watch: Stopwatch) -> None:
        check_timeable(watch.function, called.format(watch.variant.name), has_setup=bool(setup))

    shown = not quiet if progress is None else progress
    bar = progress_bar("Timing", len(watches)) if shown else nullcontext(lambda _: None)
    try:
        with bar as advance:
            run_trial(trial, watches, check, advance)
        if folder:
            save_traces(trial, watches, folder)
    except KeyboardInterrupt:
        trial.notes.append(INTERRUPTED)
    trial.metadata = environment()
    result = Comparison(trial)
    if not quiet:
        result.report()
    return result
