"""Any number of traces, runs and saved profiles, each with its rank."""

import re
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import TypeVar

from truelap.errors import TruelapError
from truelap.model.notes import Note, counted
from truelap.model.recording import Recording, by_rank, side_by_side
from truelap.model.saved import is_archive, read_archive, unpack, without_cache
from truelap.readers.run import read_run
from truelap.readers.source import Progress
from truelap.readers.trace import read_trace
from truelap.readers.workers import Workers, core_count

T = TypeVar("T")

_RANK_IN_NAME = re.compile(r"(?:rank|worker)[-_=]?(\d{1,9})(?!\d)", re.IGNORECASE)


def read_one(path: Path, progress: Progress = lambda _: None) -> Recording:
    """Read a trace, a run folder or a `.truelap` file. Ranks may still be missing."""
    if path.is_dir():
        return read_run(path, progress)
    if is_archive(path):
        return unpack(read_archive(path), path)
    recording = read_trace(path, progress)
    if recording.spans.is_empty() and not recording.tables:
        why = " ".join(note.message for note in recording.notes)
        raise TruelapError(f"{path}: is not a usable trace: it has no timed events. {why}".strip())
    recording = replace(recording, metadata={"trace": path.name, **recording.metadata})
    named = _RANK_IN_NAME.search(path.name)
    return recording.with_rank(int(named[1])) if named else recording


class Files:
    """Several files, each reduced on its own. One that cannot be read costs only a note.

    A rank comes from a file's metadata, else from its name, else from the order of the files.
    """

    def __init__(
        self, paths: Sequence[Path], executor: Executor | None, progress: Progress = lambda _: None
    ) -> None:
        self.notes: tuple[Note, ...] = ()
        self._paths = [path.absolute() for path in paths]
        self._executor, self._progress = executor, progress
        self._ranks: dict[Path, set[int]] = {}

    def map(self, reduce: Callable[[Recording], T], only: int | None = None) -> list[tuple[int, T]]:
        """Each rank's reduction, made on the executor or else in local processes."""
        paths = [path for path in self._paths if only is None or only in self._ranks.get(path, ())]
        with self._pool(len(paths)) as pool:
            futures = [pool.submit(_reduce_file, path, reduce) for path in paths]
            found = self._collect(zip(paths, (future.result for future in futures), strict=True))
        self._progress = lambda _: None
        return [pair for pair in found if only in (None, pair[0])]

    def whole(self) -> Recording:
        """All the files as one recording, read in this process."""
        calls = ((path, partial(_reduce_file, path, lambda it: it)) for path in self._paths)
        ranks = [recording.with_rank(rank) for rank, recording in self._collect(calls)]
        return side_by_side(ranks).with_notes(*self.notes)

    def _pool(self, tasks: int) -> AbstractContextManager[Executor]:
        # The caller may have shut its executor down by the time another view is wanted.
        with suppress(Exception):
            if self._executor and (not self._ranks or self._executor.submit(int).result() == 0):
                return nullcontext(self._executor)
        return Workers(min(core_count(), tasks))

    def _collect(
        self, calls: Iterable[tuple[Path, Callable[[], list[tuple[int | None, T]]]]]
    ) -> list[tuple[int, T]]:
        results: dict[Path, list[tuple[int | None, T]]] = {}
        errors = []
        for path, call in calls:
            try:
                results[path] = call()
            except TruelapError as error:
                errors.append(str(error))
            except Exception as error:
                errors.append(f"{path}: {type(error).__name__}: {error}")
            self._progress(size_of(path))
        if not results:
            raise TruelapError(errors[0])
        if not self._ranks:
            self._number(results, errors)
        return [
            (min(self._ranks[path]) if rank is None else rank, result)
            for path, pairs in results.items()
            if path in self._ranks
            for rank, result in pairs
        ]

    def _number(self, results: dict[Path, list[tuple[int | None, T]]], errors: list[str]) -> None:
        for path, pairs in results.items():
            self._ranks[path] = {rank for rank, _ in pairs if rank is not None}
        taken = set[int]().union(*self._ranks.values())
        unranked = [ranks for ranks in self._ranks.values() if not ranks]
        for ranks, free in zip(unranked, (it for it in count() if it not in taken), strict=False):
            ranks.add(free)
        self.notes = tuple(Note("unreadable", f"Left out {error}.") for error in errors)
        if unranked and len(results) > 1:
            message = f"Numbered {counted(len(unranked), 'file')} with no rank in reading order."
            self.notes += (Note("rank", message),)


def size_of(path: Path) -> int:
    """The bytes in a file or a folder."""
    files = path.rglob("*") if path.is_dir() else [path]
    return sum(file.stat().st_size for file in files if file.is_file())


def _reduce_file(path: Path, reduce: Callable[[Recording], T]) -> list[tuple[int | None, T]]:
    recording = without_cache(read_one(path))
    notes = tuple(Note(note.kind, f"{path.name}: {note.message}") for note in recording.notes)
    ranks = by_rank(replace(recording, notes=notes))
    return [(rank, reduce(each)) for rank, each in ranks]
