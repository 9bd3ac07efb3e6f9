"""From what a user typed to the files and run folders that it means."""

import glob
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from truelap.errors import TruelapError
from truelap.model.stored.run_folder import is_run, runs_in

PathLike = str | os.PathLike[str]

_SUFFIXES = (".json", ".json.gz", ".xplane.pb", ".truelap")


def expand(paths: PathLike | Iterable[PathLike]) -> list[Path]:
    """Each file or run that some names, globs and folders stand for, once."""
    found: dict[Path, Path] = {}
    for given in [paths] if isinstance(paths, str | os.PathLike) else paths:
        for match in _matches(os.path.expanduser(given)):
            inside = list(_traces_in(match)) if match.is_dir() else [match]
            if not inside:
                raise TruelapError(f"{match}: holds no file that ends in {', '.join(_SUFFIXES)}")
            found |= {path.resolve(): path for path in inside}
    if not found:
        raise TruelapError("no path was given; name a trace, a folder or a .truelap file")
    return list(found.values())


def _matches(name: str) -> list[Path]:
    if os.path.exists(name):
        return [Path(name)]
    if matches := sorted(glob.glob(name, recursive=True)):
        return [Path(match) for match in matches]
    cause = "matches no file" if set(name) & set("*?[") else "no such file or folder"
    raise TruelapError(f"{name}: {cause}")


def _traces_in(folder: Path) -> Iterator[Path]:
    if is_run(folder) or runs_in(folder):
        yield folder
        return
    entries = sorted(entry for entry in folder.iterdir() if not entry.name.startswith("."))
    # JAX saves each trace two or three times over, and only the protobuf is complete.
    hosts = [it.name.removesuffix(".xplane.pb") for it in entries if it.name.endswith(".xplane.pb")]
    copies = {f"{host}.trace.json.gz" for host in hosts}
    if hosts:
        copies.add("perfetto_trace.json.gz")
    for entry in entries:
        if entry.is_dir() and not entry.is_symlink():
            yield from _traces_in(entry)
        elif entry.name.endswith(_SUFFIXES) and entry.name not in copies:
            yield entry
