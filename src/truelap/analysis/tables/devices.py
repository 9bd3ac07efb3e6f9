"""What the devices did: their work by kind and by name, and their busy time."""

import numpy as np
import polars as pl

from truelap.analysis.core.attribution import Books
from truelap.analysis.core.timeline import Timeline
from truelap.analysis.tables.operators import ranked, row_names
from truelap.base.intervals import covered_by_group
from truelap.model.kinds import TIMED_WORK, Kind

_LENGTH = pl.col("end_ns") - pl.col("start_ns")


def work_totals(timeline: Timeline) -> dict[str, dict[str, int]]:
    """The count and time of kernels, copies and memsets, and of any other category of work."""
    category = pl.when(kind=Kind.OTHER_WORK.label).then(pl.col("detail").cast(pl.String))
    totals = (
        timeline.spans.select("kind", "detail", "start_ns", "end_ns")[timeline.work]
        .group_by(key=category.fill_null(pl.col("kind").cast(pl.String)))
        .agg(count=pl.len(), ns=_LENGTH.sum())
        .sort("key")
    )
    nothing = {kind.label: {"count": 0, "ns": 0} for kind in TIMED_WORK}
    return nothing | {key: {"count": count, "ns": ns} for key, count, ns in totals.iter_rows()}


def device_table(timeline: Timeline) -> pl.DataFrame:
    """One row for each device of each rank. Busy time is the union of its work."""
    rows = timeline.rows(*TIMED_WORK)
    track = timeline.track[rows]
    start, end = timeline.times_in_part(rows)
    tracks = timeline.tracks.with_columns(group=pl.struct("rank", "device").rank("dense") - 1)
    order = np.argsort(start, kind="stable")
    group = tracks["group"].to_numpy()[track[order]]
    busy = covered_by_group(group, start[order], end[order], tracks.height)
    devices = tracks[np.unique(track)].unique("group", maintain_order=True).sort("group")
    return devices.select(
        "rank", "device", busy_ns=busy[devices["group"].to_numpy()], name=pl.col("label")
    )


def kernel_table(books: Books) -> pl.DataFrame:
    """One row for each name of device work. Its true time is how long the host waited for it."""
    timeline = books.timeline
    work = timeline.spans[timeline.work].select(
        "name",
        "kind",
        op=row_names(timeline, books.launcher),
        device_ns=_LENGTH,
        true_ns=books.waited_for,
    )
    launchers = (
        work.group_by("name", "op")
        .agg(pl.col("device_ns").sum())
        .sort("device_ns", pl.col("op").cast(pl.String), descending=[True, False])
        .unique("name", keep="first")
        .drop("device_ns")
    )
    table = work.group_by("name").agg(
        pl.col("kind").first(),
        pl.len().cast(pl.Int64).alias("calls"),
        pl.col("device_ns", "true_ns").sum(),
        median_ns=pl.col("device_ns").median().round().cast(pl.Int64),
        max_ns=pl.col("device_ns").max(),
    )
    table = table.join(launchers, on="name").cast(dict.fromkeys(["name", "kind", "op"], pl.String))
    return ranked(table, "device_ns")
