"""Open what was recorded earlier or elsewhere."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from truelap.api.comparison import reopen
from truelap.api.profile import Profile
from truelap.readers.many import read_all
from truelap.readers.paths import PathLike, expand
from truelap.render.progress import progress_bar


def load(paths: PathLike | Iterable[PathLike]) -> Profile | Any:
    """Read traces, globs, folders of traces, run folders or `.truelap` files as one profile.

    A file saved by `measure`, `compare` or `sweep` reopens as that result instead.

    >>> truelap.load("traces/rank-*.json.gz").report()
    """
    files = expand(paths)
    if comparison := reopen(files):
        return comparison
    with progress_bar("Reading", sum(map(_size, files))) as advance:
        return Profile()._fill(read_all(files, advance), files)


def _size(path: Path) -> int:
    files = path.rglob("*") if path.is_dir() else [path]
    return sum(file.stat().st_size for file in files if file.is_file())
