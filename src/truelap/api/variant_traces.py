"""A Chrome trace of each variant of a comparison."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from truelap.api.live import profile
from truelap.base.files import check_writable
from truelap.bench.stopwatch import Stopwatch, describe
from truelap.errors import TruelapError
from truelap.model.notes import Note
from truelap.model.trial import Trial
from truelap.timing.laps import lap

_LONGEST_STEM = 150


def prepare_folder(folder: Path) -> Path:
    """Make the folder, or refuse it before anything is timed."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise TruelapError(f"{folder}: cannot hold traces: {error.strerror}") from error
    check_writable(folder / ".trace.json")
    return folder.absolute()


def save_traces(trial: Trial, watches: Sequence[Stopwatch], folder: Path) -> None:
    """Profile one warm call of each. This comes last: a GPU's profiler slows what follows it."""
    stems = dict(zip(watches, _stems([watch.variant.name for watch in watches]), strict=True))
    # Those that are still built go first, and so make room for the rest.
    for watch in sorted(watches, key=lambda it: it.function is None):
        variant, path = watch.variant, folder / f"{stems[watch]}.trace.json"
        if variant.failure:
            continue
        try:
            _trace(watch, path)
            variant.trace = str(path)
        except Exception as error:
            trial.notes.append(Note("no-trace", f"{variant.name} has no trace: {describe(error)}"))
        watch.function = None


def _trace(watch: Stopwatch, path: Path) -> None:
    if watch.function is None:
        watch.build()
    watch.function(*watch.prepare())
    arguments = watch.prepare()
    # One name for every variant, so that a diff of two of these traces matches their rows.
    with profile(quiet=True) as recorded, lap("call"):
        output = watch.function(*arguments)
        watch.rig.wait()
    del output
    recorded.save(path)


def _stems(names: Sequence[str]) -> Iterator[str]:
    """Names that are safe and distinct on any file system."""
    taken = set()
    for name in names:
        safe = re.sub(r"[^\w=,.+-]+", "_", name.replace(", ", ",")).lstrip(".-")
        stem = safe = safe.encode()[:_LONGEST_STEM].decode(errors="ignore") or "variant"
        copy = 1
        while stem.casefold() in taken:
            copy += 1
            stem = f"{safe}-{copy}"
        taken.add(stem.casefold())
        yield stem
