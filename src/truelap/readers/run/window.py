"""One window's files to a recording, through the same readers as any other trace."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from truelap.errors import TruelapError
from truelap.model.intervals import covered_before
from truelap.model.laps import LAP_SPANS
from truelap.model.notes import Note
from truelap.model.recording import Recording, in_order, matching, overlaid
from truelap.model.run_folder import THREAD_MARK
from truelap.readers.assemble import with_roles
from truelap.readers.run.laps import read_laps
from truelap.readers.source import Progress
from truelap.readers.trace import read_trace


def read_window(
    files: Iterable[Path], pid: int, pauses: Sequence[Sequence[int]], progress: Progress
) -> Recording:
    """What all the sources saw, thread by thread."""
    sources = []
    # Laps come last, so that a thread keeps the name that a framework gave it.
    for path in sorted(files, key=lambda path: (path.name == LAP_SPANS, path)):
        try:
            if path.name == LAP_SPANS:
                sources.append(read_laps(path, pid))
            else:
                sources.append(_with_real_ids(read_trace(path, progress), pid))
        except TruelapError as error:
            sources.append(Recording(notes=(Note("unreadable", f"Left out {error}."),)))
    window = _without(pauses, overlaid(sources))
    return replace(window, tracks=with_roles(window.tracks, window.spans))


def _without(pauses: Sequence[Sequence[int]], recording: Recording) -> Recording:
    """Close up the gaps in which the program stood still for truelap."""
    if not pauses:
        return recording
    start, end = np.array(pauses, np.int64).T
    times = {name: recording.spans[name].to_numpy() for name in ("start_ns", "end_ns")}
    moved = {name: time - covered_before(start, end, time) for name, time in times.items()}
    return replace(recording, spans=in_order(recording.spans.with_columns(**moved)))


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
