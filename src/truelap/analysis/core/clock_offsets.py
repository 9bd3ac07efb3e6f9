"""Estimates how far each device's clock is from the host's, and corrects for it.

Work cannot start before its launch, so the offset is at most the shortest delay from a launch to
its work. Work cannot end after a synchronize that waited for it, so the offset is at least the
most by which any seems to. If zero lies between those bounds, the clocks are taken to agree.
"""

from dataclasses import replace

import numpy as np
import polars as pl

from truelap.analysis.core.streams import LONG_AGO, Streams
from truelap.analysis.core.timeline import Timeline
from truelap.base.intervals import NONE, Ints
from truelap.base.units import duration
from truelap.model.kinds import Kind
from truelap.model.notes import Note
from truelap.model.recording import Recording, matching

SKEW_NS = 5_000
"""An offset this small is left alone, and allowed for wherever the two clocks are compared."""

_TIGHT_NS = 50_000
_BLOCKED_NS = 20_000
_OUTLIERS = 0.001


def clock_offsets(timeline: Timeline, streams: Streams) -> Ints:
    """Return, for each track, how late its clock runs. It is 0 for host threads."""
    offsets = np.zeros(timeline.tracks.height, np.int64)
    launched = streams.timed[streams.launched[streams.timed] != LONG_AGO]
    if not len(launched):
        return offsets
    tracks = timeline.tracks.select("part", "device").with_row_index("track")
    work, overshoot = _synchronized_work(timeline, streams, launched)
    delays = tracks[streams.track[launched]].with_columns(
        most=(streams.start - streams.launched)[launched]
    )
    overshoots = tracks[streams.track[work]].with_columns(least=overshoot)
    bounds = (
        delays.group_by("part", "device")
        .agg(pl.col("most").sort().get((pl.len() * _OUTLIERS).cast(pl.UInt32)))
        .join(
            overshoots.group_by("part", "device").agg(pl.max("least")), ["part", "device"], "left"
        )
        .join(tracks, on=["part", "device"])
    )
    for track, least, most in bounds.select("track", "least", "most").iter_rows():
        offsets[track] = _offset(LONG_AGO if least is None else least, most)
    return offsets


def corrected(recording: Recording, offsets: Ints) -> Recording:
    """Return the recording with each track's spans moved back by its offset."""
    shift = pl.Series(offsets).gather(recording.spans["track"])
    return replace(
        recording, spans=recording.spans.with_columns(pl.col("start_ns", "end_ns") - shift)
    )


def offset_notes(recording: Recording, offsets: Ints) -> list[Note]:
    """Return a note for each device that was corrected, with its largest correction."""
    moved = recording.tracks.with_columns(offset=offsets).filter(pl.col("offset") != 0)
    largest = moved.sort(pl.col("offset").abs()).unique("device", keep="last").sort("device")
    return [
        Note(
            "device-clock",
            f"Device {device}'s clock was about {duration(abs(offset))} "
            f"{'late' if offset > 0 else 'early'}, going by its launches and the host's waits. "
            "Its work was moved by that much.",
        )
        for device, offset in largest.select("device", "offset").iter_rows()
    ]


def _offset(least: int, most: int) -> int:
    """Return the middle of tight bounds, or else the smallest correction that fits.

    Bounds that contradict each other mean drift or mislinked work, which no offset mends.
    """
    if (least <= SKEW_NS and most >= -SKEW_NS) or least > most + SKEW_NS:
        return 0
    if most - least <= _TIGHT_NS:
        return (least + most) // 2
    return least if least > 0 else most


def _synchronized_work(timeline: Timeline, streams: Streams, launched: Ints) -> tuple[Ints, Ints]:
    """Return the work that a synchronize surely waited for, and how long after that it ends."""
    calls = timeline.rows(Kind.SYNC)
    calls = calls[matching(timeline.column("name", calls), "(Stream|Device|Ctx)Synchronize")]
    start, end = timeline.times_in_part(calls)
    launched = launched[np.argsort(streams.launched[launched], kind="stable")]
    before = np.searchsorted(streams.launched[launched], start)
    calls, start, end, last = (each[before > 0] for each in (calls, start, end, before - 1))
    last = launched[last]
    tracks = timeline.tracks.select(
        streams=(pl.col("role") == "device").sum().over("part"),
        devices=pl.col("device").drop_nulls().n_unique().over("part"),
    )[timeline.track[calls]]
    whole_device = matching(timeline.column("name", calls), "Device|Ctx")
    is_sure = timeline.call_around(calls) == timeline.call_around(timeline.launch[last])
    is_sure &= timeline.kind[timeline.launch[last]] == Kind.COPY  # A read-back: copy, then wait.
    is_sure |= whole_device & (tracks["devices"] == 1).to_numpy()
    is_sure |= (tracks["streams"] == 1).to_numpy() & (end - start >= _BLOCKED_NS)
    is_sure &= timeline.part[timeline.track[calls]] == timeline.part[streams.track[last]]
    records = streams.recorded_targets.drop_nulls("work")
    is_sure &= ~np.isin(calls, records["call"].to_numpy())
    records = records.filter(pl.col("work") != NONE, pl.col("call").is_in(timeline.rows(Kind.SYNC)))
    work = np.append(last[is_sure], records["work"].to_numpy())
    returned = np.append(end[is_sure], timeline.times_in_part(records["call"].to_numpy())[1])
    return work, streams.end[work] - returned
