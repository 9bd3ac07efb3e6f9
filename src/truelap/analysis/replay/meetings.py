"""Joins the ranks of each collective: none can finish it until the last has arrived.

    rank 0   │ waits for rank 1 ···········│ moves data │
    rank 1   │ still computing             │ moves data │
                                        meeting

The shortest of a collective's spans is the time to move its data, and the rest of the others is
waiting. Its ends count as simultaneous, so the ranks' clocks need not agree.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl

from truelap.analysis.core.analysis import Analysis
from truelap.analysis.ranks.communication import COMMUNICATION_ROWS, MATCHED
from truelap.analysis.replay.device_lanes import DeviceLanes
from truelap.analysis.replay.links import MEETINGS, Links, Why, end_key, start_key
from truelap.base.intervals import NONE, IntervalSet, Ints


@dataclass(frozen=True, eq=False)
class Meetings:
    """One element for each rank's share of each collective."""

    links: list[Links]
    rank: Ints
    piece: Ints
    """Its piece of device work, or `NONE` if it ran on the host."""
    moving: Ints
    """How long it took after the meeting."""


def find_meetings(analysis: Analysis, lanes: DeviceLanes) -> Meetings:
    """Return the meetings. Each one's time is 0 as recorded, and its edges convert the clocks."""
    timeline = analysis.attribution.timeline
    if not analysis.several_ranks:
        return Meetings([], *np.zeros((3, 0), np.int64))
    rows = analysis[COMMUNICATION_ROWS]
    spans = timeline.tracks.select("rank", stream="tid")[timeline.track[rows]].with_columns(
        row=rows, start_ns=timeline.column("start_ns", rows)
    )
    keys = ["rank", "stream", "start_ns"]
    shares = analysis[MATCHED].join(spans.unique(keys), on=keys).sort("id", "rank")
    shares = shares.select("row", "rank", "id", moving=pl.min("length").over("id"))
    rows, rank, number, moving = (shares[name].to_numpy() for name in shares.columns)

    position = np.full(len(timeline), NONE)
    position[timeline.work] = np.arange(len(timeline.work))
    piece = lanes.piece[position[rows]]
    on_device = piece != NONE
    start, end = timeline.times_in_part(rows)
    start[on_device] = lanes.start[piece[on_device]]
    moving = np.minimum(moving, end - start)
    met, resumed = end - moving, timeline.end[rows] - moving
    arrival = np.where(on_device, start_key(piece), timeline.start[rows])
    # On the host, the rank that waited for no one would make a loop by waiting at its own arrival.
    resumed += ~on_device & (met == start)
    release = np.where(on_device, end_key(piece), resumed)
    idle = IntervalSet.of(timeline.start[rows[~on_device]], resumed[~on_device])
    meeting = MEETINGS + number.astype(np.int64)
    links = [
        Links(Why.ARRIVAL, arrival, meeting, -met),
        Links(Why.RELEASE, meeting, release, met, idle),
    ]
    return Meetings(links, rank, piece, moving)
