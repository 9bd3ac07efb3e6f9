"""Find and read any number of traces, runs and saved profiles, and give each its rank."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from itertools import count, filterfalse
from pathlib import Path
from typing import TypeVar

from truelap.base.units import counted
from truelap.errors import TruelapError
from truelap.model.notes import Note
from truelap.model.recording import COUNTERS, DEPENDENCIES, Recording, by_rank, side_by_side
from truelap.model.stored.archive import is_archive, without_cache
from truelap.readers import trace
from truelap.readers.chunks import Progress
from truelap.readers.formats import FolderFormat, Piece, run, xplane
from truelap.readers.workers import Workers, core_count

T = TypeVar("T")
_ByRank = list[tuple[int | None, T]]

FOLDER_FORMATS: tuple[FolderFormat, ...] = (run,)

_RANK_IN_NAME = re.compile(r"(?:rank|worker)[-_=]?(\d{1,9})(?!\d)", re.IGNORECASE)


def inputs_in(folder: Path) -> list[Path]:
    """Return the files with a format's suffix, and the folders in a format, at any depth."""
    suffixes = tuple(suffix for known in trace.FILE_FORMATS for suffix in known.SUFFIXES)
    if found := list(_walk(folder, suffixes)):
        return found
    raise TruelapError(f"{folder}: holds no file that ends in {', '.join(suffixes)}")


def _walk(folder: Path, suffixes: tuple[str, ...]) -> Iterator[Path]:
    if _format_of(folder):
        yield folder
        return
    entries = sorted(entry for entry in folder.iterdir() if not entry.name.startswith("."))
    copies = xplane.json_copies([entry.name for entry in entries])
    for entry in entries:
        if entry.is_dir() and not entry.is_symlink():
            yield from _walk(entry, suffixes)
        elif entry.name.endswith(suffixes) and entry.name not in copies:
            yield entry


def _format_of(folder: Path) -> FolderFormat | None:
    return next((known for known in FOLDER_FORMATS if known.recognises_folder(folder)), None)


def pieces_of(paths: Sequence[Path]) -> list[Piece]:
    """Return the pieces of the files and folders that `expand` found."""
    is_one_of_many, pieces = len(paths) > 1, []
    for path in paths:
        if path.is_dir() and (folder_format := _format_of(path)):
            pieces += folder_format.pieces(path)
            continue
        # The process that reads it may have another working directory.
        file = path.absolute() if is_one_of_many else path
        rank = int(named[1]) if (named := _RANK_IN_NAME.search(file.name)) else None
        size = file.stat().st_size if file.is_file() else 0
        pieces.append(Piece(file, rank, size, partial(_read_file, file, rank, is_one_of_many)))
    return pieces


def _read_file(path: Path, rank: int | None, is_one_of_many: bool, progress: Progress) -> Recording:
    recording = trace.read_trace(path, progress)
    # A saved profile already has its name and ranks, and may rightly be empty.
    if not is_archive(path):
        if recording.spans.is_empty() and recording.tables.keys() <= {COUNTERS, DEPENDENCIES}:
            why = "".join(f" {note.message}" for note in recording.notes)
            raise TruelapError(f"{path}: is not a usable trace: it has no timed events.{why}")
        recording = replace(recording, metadata={"trace": path.name, **recording.metadata})
        recording = recording if rank is None else recording.with_rank(rank)
    if not is_one_of_many:
        return recording
    notes = tuple(Note(note.kind, f"{path.name}: {note.message}") for note in recording.notes)
    return replace(without_cache(recording), notes=notes)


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
        self._pieces, self._executor, self._progress = pieces, executor, progress
        self._ranks: dict[Piece, set[int]] = {}

    def map(self, reduce: Callable[[Recording], T], only: int | None = None) -> list[tuple[int, T]]:
        """Return each rank with `reduce` of its recording, run on the executor or in workers."""
        pieces = self._pieces
        if only is not None:
            pieces = [piece for piece, ranks in self._ranks.items() if only in ranks]
        with self._pool(len(pieces)) as pool:
            futures = [pool.submit(_reduce, piece, reduce) for piece in pieces]
            found = self._collect(zip(pieces, (future.result for future in futures), strict=True))
        self._progress = lambda _: None
        return [pair for pair in found if only in (None, pair[0])]

    def whole(self) -> Recording:
        """Return all the pieces as one recording, read in this process."""
        calls = ((piece, partial(_reduce, piece, lambda whole: whole)) for piece in self._pieces)
        ranks = [recording.with_rank(rank) for rank, recording in self._collect(calls)]
        return side_by_side(ranks).with_notes(*self.notes)

    def _pool(self, tasks: int) -> AbstractContextManager[Executor]:
        # The caller may have shut its executor down by the time another view is wanted.
        with suppress(Exception):
            if self._executor and (not self._ranks or self._executor.submit(int).result() == 0):
                return nullcontext(self._executor)
        return Workers(min(core_count(), tasks))

    def _collect(
        self, calls: Iterable[tuple[Piece, Callable[[], _ByRank[T]]]]
    ) -> list[tuple[int, T]]:
        results: dict[Piece, _ByRank[T]] = {}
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
            self._assign_ranks(results, errors)
        return [
            (min(self._ranks[piece]) if rank is None else rank, result)
            for piece, pairs in results.items()
            if piece in self._ranks
            for rank, result in pairs
        ]

    def _assign_ranks(self, results: dict[Piece, _ByRank[T]], errors: list[str]) -> None:
        """Record each piece's ranks, give free ones to the unranked, and note the errors."""
        for piece, pairs in results.items():
            self._ranks[piece] = {rank for rank, _ in pairs if rank is not None}
        taken = set[int]().union(*self._ranks.values())
        unranked = [ranks for ranks in self._ranks.values() if not ranks]
        for ranks, free in zip(unranked, filterfalse(taken.__contains__, count()), strict=False):
            ranks.add(free)
        self.notes = tuple(Note("unreadable", f"Left out {error}.") for error in errors)
        if unranked and len(results) > 1:
            message = f"Numbered {counted(len(unranked), 'file')} with no rank in reading order."
            self.notes += (Note("rank", message),)


def _reduce(piece: Piece, reduce: Callable[[Recording], T]) -> _ByRank[T]:
    ranks = by_rank(piece.read(lambda _: None))
    return [(piece.rank if rank is None else rank, reduce(share)) for rank, share in ranks]
