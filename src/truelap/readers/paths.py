"""Expand the names, globs and folders that a user typed into the inputs that they stand for."""

import glob
import os
from collections.abc import Iterable
from pathlib import Path

from truelap.base.arguments import check_types
from truelap.errors import TruelapError

PathLike = str | os.PathLike[str]


def expand(paths: PathLike | Iterable[PathLike]) -> list[Path]:
    """Return each file, and each folder that is read as a whole, once."""
    # Imported late, since the formats load Polars and a recording program imports `PathLike`.
    from truelap.readers.many import inputs_in, without_copies

    found: dict[Path, Path] = {}
    for given in [paths] if isinstance(paths, str | os.PathLike) else paths:
        check_types({"paths": PathLike}, {"paths": given})
        for match in _matches(os.path.expanduser(given)):
            inputs = inputs_in(match) if match.is_dir() else [match]
            found |= {path.resolve(): path for path in inputs}
    if not found:
        raise TruelapError("no path was given; name a trace, a folder or a .truelap file")
    return without_copies(list(found.values()))


def _matches(name: str) -> list[Path]:
    if os.path.exists(name):
        return [Path(name)]
    # A folder that exists is taken as it is spelled, brackets and all.
    folder = next((it for it in Path(name).parents if os.path.isdir(it)), Path())
    pattern = os.path.join(glob.escape(str(folder)), Path(name).relative_to(folder))
    if matches := sorted(glob.glob(pattern, recursive=True) or glob.glob(name, recursive=True)):
        return [Path(match) for match in matches]
    cause = "matches no file" if set(name) & set("*?[") else "no such file or folder"
    raise TruelapError(f"{name}: {cause}")
