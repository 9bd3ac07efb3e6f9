"""One window's files to a recording, through the same readers as any other trace."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from truelap.base.intervals import covered_before
from truelap.errors import TruelapError
from truelap.model.kinds import Kind
from truelap.model.notes import Note
from truelap.model.recording import Recording, in_order, matching, overlaid
from truelap.model.stored.run_folder import LAP_SPANS, THREAD_MARK, Window
from truelap.readers.assemble import with_roles
from truelap.readers.chunks import Progress
from truelap.readers.formats.run.laps import read_laps
from truelap.readers.trace import read_trace


def read_window(
    files: Iterable[Path],
    pid: int,
    progress: Progress = lambda _: None,
    window: Window | None = None,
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
    seen = overlaid(sources)
    if window and window.ended_by == "peer":
        seen = _until(window.end_ns, seen)
    seen = _without(window.pauses if window else (), seen)
    return replace(seen, tracks=with_roles(seen.tracks, seen.spans))


def _until(end_ns: int, recording: Recording) -> Recording:
    """Cut every span off there. Half a step would count as a whole one, so that goes."""
    is_half_a_step = (pl.col("kind") == Kind.STEP.label) & (pl.col("end_ns") > end_ns)
    spans = recording.spans.filter(pl.col("start_ns") < end_ns, ~is_half_a_step)
    return replace(
        recording, spans=in_order(spans.with_columns(pl.col("end_ns").clip(None, end_ns)))
    )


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
