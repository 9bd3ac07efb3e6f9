"""Read one window of a run: each framework's trace, through the usual readers, and the laps."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import polars as pl

from truelap.errors import TruelapError
from truelap.model.excerpt import TimeRange, without_pauses
from truelap.model.kinds import Kind
from truelap.model.notes import Note
from truelap.model.recording import SPANS, TRACKS, Recording, matching, overlaid
from truelap.model.stored.run_folder import LAP_SPANS, THREAD_MARK, Window, records
from truelap.readers.assemble import with_roles
from truelap.readers.chunks import Progress
from truelap.readers.trace import read_trace

_LAP = {"kind": str, "name": str, "tid": pl.Int64, "start_ns": pl.Int64, "end_ns": pl.Int64}


def read_window(
    files: Iterable[Path],
    pid: int,
    progress: Progress = lambda _: None,
    window: Window | None = None,
) -> Recording:
    """Return what all of a window's files recorded, with one track for each thread."""
    sources = []
    # Laps come last, so that a thread keeps the name that a framework gave it.
    for path in sorted(files, key=lambda path: (path.name == LAP_SPANS, path)):
        try:
            if path.name == LAP_SPANS:
                sources.append(_read_laps(path, pid))
            else:
                sources.append(_with_real_ids(read_trace(path, progress), pid))
        except TruelapError as error:
            sources.append(Recording(notes=(Note("unreadable", f"Left out {error}."),)))
    seen = trimmed(overlaid(sources), window) if window else overlaid(sources)
    return replace(seen, tracks=with_roles(seen.tracks, seen.spans))


def trimmed(recording: Recording, window: Window) -> Recording:
    """Remove the time that was not the program's: pauses, and all after a peer's window ended."""
    if window.ended_by == "peer":
        # Half a step would count as a whole one.
        is_half_a_step = (pl.col("kind") == Kind.STEP.label) & (pl.col("end_ns") > window.end_ns)
        recording = replace(recording, spans=recording.spans.filter(~is_half_a_step))
        recording = recording.map_timed(TimeRange(0, window.end_ns).cut)
    return without_pauses(recording, window.pauses) if window.pauses else recording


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


def _read_laps(path: Path, pid: int) -> Recording:
    """Read the laps and steps in one process's `LAP_SPANS` file, as spans."""
    try:
        lines = (pl.DataFrame(line["spans"], _LAP, orient="row") for line in records(path))
        spans = pl.concat([pl.DataFrame(schema=_LAP), *lines])
        spans = spans.with_columns(track=pl.col("tid").rank("dense") - 1, link=None, detail=None)
        tids, spans = spans["tid"].unique().sort(), spans.select(*SPANS).cast(SPANS)
    except (OSError, KeyError, TypeError, pl.exceptions.PolarsError) as error:
        raise TruelapError(f"{path}: is damaged") from error
    tracks = [(0, None, str(pid), str(tid), "helper", None, None) for tid in tids]
    return Recording(spans, pl.DataFrame(tracks, TRACKS, orient="row")).sorted()
