"""Find and read any number of traces, runs and saved profiles, and give each its rank."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

import polars as pl

from truelap.base.machine import usable_cores
from truelap.errors import TruelapError
from truelap.model.notes import Note
from truelap.model.recording import COUNTERS, DEPENDENCIES, Recording, by_rank, side_by_side
from truelap.model.stored.archive import is_archive, naming_errors, without_cache
from truelap.readers import trace
from truelap.readers.chunks import Progress
from truelap.readers.copy_names import original_name
from truelap.readers.formats import FolderFormat, Piece, nsys_report, rocprof, run, xplane
from truelap.readers.formats.rocprof import csv_files
from truelap.readers.gpu import LOCAL_RANKS, NOTHING_TRACED
from truelap.readers.ranks import Origin, assign_ranks
from truelap.readers.workers import Workers

T = TypeVar("T")
_Shares = list[tuple[Origin, T]]

FOLDER_FORMATS: tuple[FolderFormat, ...] = (run,)

_RANK_IN_NAME = re.compile(r"(?:rank|worker)[-_=]?(\d{1,9})(?!\d)", re.IGNORECASE)
_NO_RANK = pl.lit(None, pl.Int64).alias("rank")
_ARCHIVES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar.zst")


def inputs_in(folder: Path) -> list[Path]:
    """Return the files with a format's suffix, and the folders in a format, at any depth."""
    suffixes = tuple(suffix for known in trace.FILE_FORMATS for suffix in known.SUFFIXES)
    entries = list(_walk(folder, set()))
    if found := [it for it in entries if original_name(it.name).endswith(suffixes) or it.is_dir()]:
        return found
    if archive := next((it for it in entries if it.name.endswith(_ARCHIVES)), None):
        raise TruelapError(f"{archive}: is an archive; unpack it first")
    kinds = ", ".join(known.SUFFIXES[0] for known in trace.FILE_FORMATS if known.SUFFIXES)
    raise TruelapError(f"{folder}: holds no file that ends in {kinds}")


def _walk(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """Yield the files, and the folders in a format. A link is followed unless it leads back up."""
    seen.add(here := folder.resolve())
    with naming_errors(folder):
        if _format_of(folder):
            yield folder
            return
        entries = sorted(entry for entry in folder.iterdir() if not entry.name.startswith("."))
    for entry in entries:
        if not entry.is_dir():
            yield entry
        elif (target := entry.resolve()) not in seen and target not in here.parents:
            yield from _walk(entry, seen)


def _format_of(folder: Path) -> FolderFormat | None:
    return next((known for known in FOLDER_FORMATS if known.recognises_folder(folder)), None)


def without_copies(paths: Sequence[Path]) -> list[Path]:
    """Return the paths, less the files that a profiler wrote again in a second format."""
    names: dict[Path, list[str]] = {}
    for path in paths:
        names.setdefault(path.parent, []).append(path.name)
    copies = {
        folder / name
        for folder, siblings in names.items()
        for find in (xplane.json_copies, nsys_report.copies, rocprof.copies)
        for name in find(siblings)
    }
    return [path for path in paths if path not in copies]


def pieces_of(paths: Sequence[Path]) -> list[Piece]:
    """Return the pieces of the files and folders that `expand` found."""
    groups: dict[object, list[Path]] = {}
    for path in paths:
        prefix = rocprof.csv_prefix(original_name(path.name))
        groups.setdefault(path if prefix is None else (path.parent, prefix), []).append(path)
    is_one_of_many, pieces = len(groups) > 1, []
    for group in groups.values():
        if group[0].is_dir() and (folder_format := _format_of(group[0])):
            pieces += folder_format.pieces(group[0])
            continue
        # The process that reads them may have another working directory.
        files = [path.absolute() if is_one_of_many else path for path in group]
        rank = int(named[1]) if (named := _RANK_IN_NAME.search(files[0].name)) else None
        size = sum(file.stat().st_size for file in files if file.is_file())
        pieces.append(Piece(files[0], rank, size, partial(_read, files, rank, is_one_of_many)))
    return pieces


def _read(
    files: list[Path], rank: int | None, is_one_of_many: bool, progress: Progress
) -> Recording:
    path, *others = files
    recording = (
        csv_files.read_together(files, progress) if others else trace.read_trace(path, progress)
    )
    # A saved profile already has its name and ranks, and may rightly be empty.
    if not is_archive(path):
        is_empty = recording.spans.is_empty() and recording.tables.keys() <= {
            COUNTERS,
            DEPENDENCIES,
        }
        is_sound = any(note.kind == NOTHING_TRACED for note in recording.notes)
        if is_empty and (is_one_of_many or not is_sound):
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

    A rank comes from a file's metadata, else from its name, else from `assign_ranks`.
    """

    def __init__(
        self,
        pieces: Sequence[Piece],
        executor: Executor | None,
        progress: Progress = lambda _: None,
    ) -> None:
        self.notes: tuple[Note, ...] = ()
        self._pieces, self._executor, self._progress = pieces, executor, progress
        self._ranks: dict[Piece, list[int | None]] = {}
        """Once the pieces have been read: the rank of each share, or None if it is left out."""

    def map(self, reduce: Callable[[Recording], T], only: int | None = None) -> list[tuple[int, T]]:
        """Return each rank with `reduce` of its recording, run on the executor or in workers."""
        pieces = [it for it in self._pieces if only is None or only in self._ranks[it]]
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
        return Workers(min(usable_cores(), tasks))

    def _collect(
        self, calls: Iterable[tuple[Piece, Callable[[], _Shares[T]]]]
    ) -> list[tuple[int, T]]:
        results: dict[Piece, _Shares[T]] = {}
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
            (rank, result)
            for piece, shares in results.items()
            for rank, (_, result) in zip(self._ranks[piece], shares, strict=False)
            if rank is not None
        ]

    def _assign_ranks(self, results: dict[Piece, _Shares[T]], errors: list[str]) -> None:
        """Record each share's rank, note the errors, and forget the pieces that add nothing."""
        ranks, notes = assign_ranks([origin for shares in results.values() for origin, _ in shares])
        remaining = iter(ranks)
        self._ranks = {
            piece: [next(remaining) for _ in shares] for piece, shares in results.items()
        }
        self._pieces = [piece for piece, ranks in self._ranks.items() if set(ranks) != {None}]
        self.notes = (*(Note("unreadable", f"Left out {error}.") for error in errors), *notes)


def _reduce(piece: Piece, reduce: Callable[[Recording], T]) -> _Shares[T]:
    """Read a piece, and return the origin of each rank's share with `reduce` of that share."""
    recording, is_saved, shares = piece.read(lambda _: None), trace.is_saved(piece.path), []
    is_local = not is_saved and any(note.kind == LOCAL_RANKS for note in recording.notes)
    for rank, share in by_rank(recording):
        if is_local:
            # Each node's file numbers its processes from 0, so they are numbered again.
            rank, share = None, replace(share, tracks=share.tracks.with_columns(_NO_RANK))
        elif rank is None:
            rank = piece.rank
        shares.append((Origin.of(share, piece.path, rank, is_saved=is_saved), reduce(share)))
    return shares
