"""A run folder to a recording, through the same readers as any other trace."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from truelap.errors import TruelapError
from truelap.model.laps import LAP_SPANS
from truelap.model.notes import Note
from truelap.model.recording import Recording, matching, overlaid, side_by_side
from truelap.model.run_folder import JOURNAL, RUN_FILE, THREAD_MARK
from truelap.readers.assemble import with_roles
from truelap.readers.laps import read_laps
from truelap.readers.source import Progress
from truelap.readers.trace import read_trace

_CUT_SHORT = Note(
    "cut-short", "The run was cut short: what was still being recorded at that moment is lost."
)


def read_run(folder: Path, progress: Progress = lambda _: None) -> Recording:
    """Every finished window of every process."""
    journals = sorted(folder.glob(f"*/{JOURNAL}"))
    recording = side_by_side([_process(journal.parent, progress) for journal in journals])
    facts = next(_records(folder / RUN_FILE), {})
    return replace(recording.with_rank(0), metadata={**recording.metadata, **facts})


def _process(folder: Path, progress: Progress) -> Recording:
    windows: list[Recording] = []
    notes: list[Note] = []
    versions: dict[str, str] = {}
    rows: dict[str, list[dict[str, Any]]] = {}
    pid, ended = 0, False
    for record in _records(folder / JOURNAL):
        match record:
            case {"record": "start"}:
                pid = record["pid"]
            case {"record": "note"}:
                notes.append(Note(record["kind"], record["message"]))
            case {"record": "versions"}:
                versions |= record["versions"]
            case {"record": "rows"}:
                added = (row | {"pid": str(pid)} for row in record["rows"])
                rows.setdefault(record["table"], []).extend(added)
            case {"record": "window"}:
                windows.append(_window(folder / record["folder"], pid, progress))
            case {"record": "end"}:
                ended = True
    tables = {name: pl.DataFrame(it, infer_schema_length=None) for name, it in rows.items()}
    recording = side_by_side([*windows, Recording(tables=tables)])
    recording = recording.with_notes(*notes, *([] if ended else [_CUT_SHORT]))
    versions = recording.metadata.get("versions", {}) | versions
    return replace(recording, metadata={**recording.metadata, "versions": versions})


def _window(folder: Path, pid: int, progress: Progress) -> Recording:
    sources = []
    # Laps come last, so that a thread keeps the name that a framework gave it.
    for path in sorted(folder.glob("*"), key=lambda path: (path.name == LAP_SPANS, path)):
        try:
            if path.name == LAP_SPANS:
                sources.append(read_laps(path, pid))
            else:
                sources.append(_with_real_ids(read_trace(path, progress), pid))
        except TruelapError as error:
            sources.append(Recording(notes=(Note("unreadable", f"Left out {error}."),)))
    window = overlaid(sources)
    return replace(window, tracks=with_roles(window.tracks, window.spans))


def _with_real_ids(recording: Recording, pid: int) -> Recording:
    """Give threads the system's ids, so that two frameworks' traces share their tracks."""
    is_mark = pl.Series(matching(recording.spans["name"], f"^{THREAD_MARK}"))
    if not is_mark.any():
        return recording
    marks = recording.spans.filter(is_mark).select("track", "name").iter_rows()
    tids = {track: name.removeprefix(THREAD_MARK) for track, name in marks}
    tracks = recording.tracks.with_columns(
        pid=pl.when(pl.col("device").is_null()).then(pl.lit(str(pid))).otherwise("pid"),
        tid=pl.int_range(pl.len()).replace_strict(tids, default=pl.col("tid")),
    )
    return replace(recording, spans=recording.spans.filter(~is_mark), tracks=tracks)


def _records(path: Path) -> Iterator[dict[str, Any]]:
    with path.open("rb") as file:
        for line in file:
            # A process that is killed can leave half a line.
            with suppress(ValueError):
                yield json.loads(line)
