"""Any number of traces, runs and saved profiles to one recording."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path

from truelap.errors import TruelapError
from truelap.model.notes import Note, counted
from truelap.model.recording import Recording, side_by_side
from truelap.model.saved import is_archive, read_archive, unpack
from truelap.readers.run import read_run
from truelap.readers.source import Progress
from truelap.readers.trace import read_trace

_RANK_IN_NAME = re.compile(r"(?:rank|worker)[-_=]?(\d{1,9})(?!\d)", re.IGNORECASE)


def read_all(paths: Sequence[Path], progress: Progress = lambda _: None) -> Recording:
    """Read and merge. Among several files, one that cannot be read costs only a note."""
    recordings: dict[Path, Recording] = {}
    errors: list[TruelapError] = []
    for path in paths:
        try:
            recordings[path] = read_one(path, progress)
        except TruelapError as error:
            errors.append(error)
    if not recordings:
        raise errors[0]
    if len(paths) > 1:
        recordings = {path: _with_file_in_notes(each, path) for path, each in recordings.items()}
    merged = side_by_side(_ranked(recordings))
    return merged.with_notes(*(Note("unreadable", f"Left out {error}.") for error in errors))


def read_one(path: Path, progress: Progress = lambda _: None) -> Recording:
    """Read a trace, a run folder or a `.truelap` file."""
    if path.is_dir():
        return read_run(path, progress)
    if is_archive(path):
        return unpack(read_archive(path), path)
    recording = read_trace(path, progress)
    if recording.spans.is_empty() and not recording.tables:
        why = " ".join(note.message for note in recording.notes)
        raise TruelapError(f"{path}: is not a usable trace: it has no timed events. {why}".strip())
    return replace(recording, metadata={"trace": path.name, **recording.metadata})


def _with_file_in_notes(recording: Recording, path: Path) -> Recording:
    notes = tuple(Note(note.kind, f"{path.name}: {note.message}") for note in recording.notes)
    return replace(recording, notes=notes)


def _ranked(recordings: dict[Path, Recording]) -> list[Recording]:
    """Ranks come from a file's metadata, else from its name, else in order."""
    unranked = []
    for path, recording in recordings.items():
        if recording.tracks["rank"].null_count():
            if found := _RANK_IN_NAME.search(path.name):
                recordings[path] = recording.with_rank(int(found[1]))
            else:
                unranked.append(path)
    taken = {rank for recording in recordings.values() for rank in recording.tracks["rank"]}
    free = (rank for rank in count() if rank not in taken)
    for path in unranked:
        recordings[path] = recordings[path].with_rank(next(free))
    if unranked and len(recordings) > 1:
        message = f"Numbered {counted(len(unranked), 'file')} with no rank in the order of reading."
        recordings[unranked[0]] = recordings[unranked[0]].with_notes(Note("rank", message))
    return list(recordings.values())
