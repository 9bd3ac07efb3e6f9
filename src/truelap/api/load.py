"""Open what was recorded earlier or elsewhere."""

import re
from collections.abc import Iterable
from concurrent.futures import Executor
from pathlib import Path
from typing import Any

from truelap.analysis.merged import MergedTables, tables_of
from truelap.analysis.tables import Tables
from truelap.api.comparison import reopen
from truelap.api.profile import Profile
from truelap.errors import TruelapError
from truelap.readers.many import Files, read_one, size_of
from truelap.readers.paths import PathLike, expand
from truelap.readers.source import PACKS_BY, Progress
from truelap.render.progress import progress_bar

_FITS_AT_ONCE = 64 << 20


def load(
    paths: PathLike | Iterable[PathLike],
    *,
    executor: Executor | None = None,
    communication: str | None = None,
) -> Profile | Any:
    """Read traces, globs, folders of traces, run folders or `.truelap` files as one profile.

    Many files are reduced one by one, on an `executor` or in local processes. `communication`
    is a regular expression for the names of kernels that talk to other ranks. A file saved
    by `measure`, `compare` or `sweep` reopens as that result instead.

    >>> truelap.load("traces/rank-*.json.gz").report()
    """
    try:
        re.compile(communication or "")
    except re.error as error:
        raise TruelapError(f"{communication!r} is not a regular expression: {error}") from None
    files = expand(paths)
    if comparison := reopen(files):
        return comparison
    with progress_bar("Reading", sum(map(size_of, files))) as advance:
        return Profile()._take(_analyse(files, executor, communication, advance), files)


def _analyse(
    files: list[Path], executor: Executor | None, communication: str | None, progress: Progress
) -> Tables:
    if len(files) == 1:
        return tables_of(read_one(files[0], progress).with_rank(0), communication)
    unpacked = sum(size_of(it) * (1 if it.suffix == ".json" else PACKS_BY) for it in files)
    many = Files(files, executor, progress)
    if executor is None and unpacked <= _FITS_AT_ONCE:
        return tables_of(many.whole(), communication)
    return MergedTables(many, communication)
