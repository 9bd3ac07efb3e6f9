"""Any number of traces, runs and saved profiles, each with its rank."""

import re
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Protocol, TypeVar

from truelap.base.units import counted
from truelap.errors import TruelapError
from truelap.model.notes import Note
from truelap.model.recording import COUNTERS, DEPENDENCIES, Recording, by_rank, side_by_side
from truelap.model.stored.archive import is_archive, read_archive, unpack, without_cache
from truelap.readers.chunks import Progress
from truelap.readers.formats.run import ranks_of
from truelap.readers.trace import read_trace
from truelap.readers.workers import Workers, core_count

T = TypeVar("T")

_RANK_IN_NAME = re.compile(r"(?:rank|worker)[-_=]?(\d{1,9})(?!\d)", re.IGNORECASE)


class Piece(Protocol):
    """What is read on its own: a file, or one rank of a run."""

    @property
    def path(self) -> Path:
        """The file, or the run's folder."""

    @property
    def rank(self) -> int | None:
        """Its rank, if that is known without reading it."""

    @property
    def size(self) -> int:
        """Its bytes on disk."""

    def read(self, progress: Progress = ...) -> Recording:
        """Its recording. Ranks may still be missing."""


@dataclass(frozen=True)
class _File:
    path: Path
    is_one_of_many: bool

    @property
    def rank(self) -> int | None:
        named = _RANK_IN_NAME.search(self.path.name)
        return int(named[1]) if named else None

    @property
    def size(self) -> int:
        return self.path.stat().st_size if self.path.is_file() else 0

    def read(self, progress: Progress = lambda _: None) -> Recording:
        path = self.path
        recording = unpack(read_archive(path), path) if is_archive(path) else self._trace(progress)
        if not self.is_one_of_many:
            return recording
        notes = tuple(Note(note.kind, f"{path.name}: {note.message}") for note in recording.notes)
        return replace(without_cache(recording), notes=notes)

    def _trace(self, progress: Progress) -> Recording:
        recording = read_trace(self.path, progress)
        if recording.spans.is_empty() and recording.tables.keys() <= {COUNTERS, DEPENDENCIES}:
            why = " ".join(note.message for note in recording.notes)
            complaint = f"{self.path}: is not a usable trace: it has no timed events. {why}"
            raise TruelapError(complaint.strip())
        recording = replace(recording, metadata={"trace": self.path.name, **recording.metadata})
        return recording if self.rank is None else recording.with_rank(self.rank)


def pieces_of(paths: Sequence[Path]) -> list[Piece]:
    """The pieces of some traces, `.truelap` files and run folders."""
    are_many = len(paths) > 1
    pieces: list[Piece] = []
    for path in paths:
        # Another process may be in another folder.
        file = _File(path.absolute() if are_many else path, are_many)
        pieces += ranks_of(path) if path.is_dir() else [file]
    return pieces


class Files:
    """Several pieces, each reduced on its own. One that cannot be read costs only a note.

    A rank comes from a file's metadata, else from its name, else from the order of the files.
    """

    def __init__(
        self,
        pieces: Sequence[Piece],
        executor: Executor | None,
        progress: Progress = lambda _: None,
    ) -> None:
        self.notes: tuple[Note, ...] = ()
        self._pieces = pieces
        self._executor, self._progress = executor, progress
        self._ranks: dict[Piece, set[int]] = {}

    def map(self, reduce: Callable[[Recording], T], only: int | None = None) -> list[tuple[int, T]]:
        """Each rank's reduction, made on the executor or else in local processes."""
        pieces = [
            piece for piece in self._pieces if only is None or only in self._ranks.get(piece, ())
        ]
        with self._pool(len(pieces)) as pool:
            futures = [pool.submit(_reduce, piece, reduce) for piece in pieces]
            found = self._collect(zip(pieces, (future.result for future in futures), strict=True))
        self._progress = lambda _: None
        return [pair for pair in found if only in (None, pair[0])]

    def whole(self) -> Recording:
        """All the files as one recording, read in this process."""
        calls = ((piece, partial(_reduce, piece, lambda it: it)) for piece in self._pieces)
        ranks = [recording.with_rank(rank) for rank, recording in self._collect(calls)]
        return side_by_side(ranks).with_notes(*self.notes)

    def _pool(self, tasks: int) -> AbstractContextManager[Executor]:
        # The caller may have shut its executor down by the time another view is wanted.
        with suppress(Exception):
            if self._executor and (not self._ranks or self._executor.submit(int).result() == 0):
                return nullcontext(self._executor)
        return Workers(min(core_count(), tasks))

    def _collect(
        self, calls: Iterable[tuple[Piece, Callable[[], list[tuple[int | None, T]]]]]
    ) -> list[tuple[int, T]]:
        results: dict[Piece, list[tuple[int | None, T]]] = {}
        errors = []
        for piece, call in calls:
            try:
                results[piece] = call()
            except TruelapError as error:
                errors.append(str(error))
            except Exception as error:
                errors.append(f"{piece.path}: {type(error).__name__}: {error}")
            self._progress(piece.size)
        if not results:
            raise TruelapError(errors[0])
        if not self._ranks:
            self._number(results, errors)
        return [
            (min(self._ranks[piece]) if rank is None else rank, result)
            for piece, pairs in results.items()
            if piece in self._ranks
            for rank, result in pairs
        ]

    def _number(self, results: dict[Piece, list[tuple[int | None, T]]], errors: list[str]) -> None:
        for piece, pairs in results.items():
            self._ranks[piece] = {rank for rank, _ in pairs if rank is not None}
        taken = set[int]().union(*self._ranks.values())
        unranked = [ranks for ranks in self._ranks.values() if not ranks]
        for ranks, free in zip(unranked, (it for it in count() if it not in taken), strict=False):
            ranks.add(free)
        self.notes = tuple(Note("unreadable", f"Left out {error}.") for error in errors)
        if unranked and len(results) > 1:
            message = f"Numbered {counted(len(unranked), 'file')} with no rank in reading order."
            self.notes += (Note("rank", message),)


def _reduce(piece: Piece, reduce: Callable[[Recording], T]) -> list[tuple[int | None, T]]:
    ranks = by_rank(piece.read())
    return [(piece.rank if rank is None else rank, reduce(each)) for rank, each in ranks]
