"""How much time there is to explain: each host thread's, and the wall clock's."""

import numpy as np
import polars as pl

from truelap.analysis.core.timeline import Timeline
from truelap.base.intervals import covered_by_group, extents, sum_by, union
from truelap.model.kinds import HOST_EVENTS, WORK


def thread_table(timeline: Timeline) -> pl.DataFrame:
    """A main thread spans from its first event to its last; any other, only its events."""
    rows, tracks = timeline.rows(*HOST_EVENTS), timeline.tracks
    start, end = union(timeline.start[rows], timeline.end[rows])
    track = timeline.track_at(start)
    first, last = timeline.host_extents
    span = np.where(
        timeline.has_role("main"), last - first, sum_by(track, end - start, tracks.height)
    )
    return (
        tracks.with_columns(span_ns=span)[np.unique(track)]
        .group_by("rank", "pid", "tid", maintain_order=True)
        .agg(pl.col("span_ns").sum())
        .sort("rank", "span_ns", descending=[False, True], maintain_order=True)
    )


def wall_by_rank(timeline: Timeline) -> dict[int, int]:
    """How long each rank was recorded for, from first event to last, less gaps between parts."""
    rows, parts = timeline.rows(*HOST_EVENTS, *WORK), timeline.part.max(initial=-1) + 1
    start, end = (timeline.spans[name].to_numpy()[rows] for name in ("start_ns", "end_ns"))
    first, last = extents(timeline.part[timeline.track[rows]], start, end, parts)
    ranks, rank_of_track = np.unique(timeline.tracks["rank"].to_numpy(), return_inverse=True)
    rank = np.zeros(parts, np.int64)
    rank[timeline.part] = rank_of_track
    order = np.argsort(first)
    wall = covered_by_group(rank[order], first[order], last[order], len(ranks))
    return dict(zip(ranks.tolist(), wall.tolist(), strict=True))
