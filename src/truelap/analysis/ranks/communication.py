"""The tables of a rank's compute and communication, and of the collectives that it took part in."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from truelap.analysis.core.activity import named, on_main, times_of
from truelap.analysis.core.analysis import Analysis, Column, Table, Unit, keep_by_rank, sum_by_rank
from truelap.analysis.core.timeline import Timeline
from truelap.analysis.tables.caveats import note_table
from truelap.analysis.tables.operators import row_names
from truelap.analysis.tables.threads import WALL_NS
from truelap.analysis.tables.waits import outermost_names
from truelap.base.intervals import NONE, Ints
from truelap.model.kinds import MARKS, TIMED_WORK, Kind
from truelap.model.notes import Note
from truelap.model.recording import matching

COMMUNICATION = (
    r"(?i)[nrhx]ccl|nvshmem|deep_?ep|cross_device_reduce"
    r"|all[_-]?(reduce|gather|to[_-]?all)|reduce[_-]?scatter"
)
"""The names of communication kernels, unless the user gives another pattern."""

_COMMUNICATES = r"^(record_param_comms|c10d::|_c10d_functional::|symm_mem::)"
_ON_THE_HOST = r"^(gloo|mpi|ucc):"
_MAX_COLLECTIVES = 5_000
_WIDEST_SHIFT = 64


def _communication_rows(analysis: Analysis) -> Ints:
    """Return the communication kernels or, if there are none, the host's collectives."""
    attribution, pattern = analysis.attribution, analysis.communication
    timeline, work = attribution.timeline, attribution.timeline.work
    found = matching(timeline.column("name", work), pattern or COMMUNICATION)
    if pattern is None:
        found |= matching(row_names(timeline, attribution.launcher), _COMMUNICATES)
    kernels: Ints = work[found & (timeline.kind[work] == Kind.KERNEL)]
    return kernels if len(kernels) else host_collectives(timeline)


def host_collectives(timeline: Timeline) -> Ints:
    """Return the collectives of a back end, such as Gloo, that runs them on host threads."""
    return named(timeline, timeline.rows(*MARKS), _ON_THE_HOST)


def _rank_times(analysis: Analysis) -> pl.DataFrame:
    """Return the rank's compute, communication and idle time. Their overlap counts in both.

    Compute is device work or, without a device, the main thread's operators.
    """
    timeline, wall_ns = analysis.attribution.timeline, analysis[WALL_NS]
    rows = analysis[_ROWS]
    work = timeline.rows(*TIMED_WORK)
    if not len(work):
        work = on_main(timeline, timeline.rows(Kind.OPERATOR))
    compute, communication = times_of(timeline, np.setdiff1d(work, rows)), times_of(timeline, rows)
    times = {
        "wall_ns": wall_ns,
        "compute_ns": compute.ns,
        "communication_ns": communication.ns,
        "overlap_ns": (compute & communication).ns,
        "idle_ns": wall_ns - (compute | communication).ns,
    }
    return pl.DataFrame(times)


def _collective_table(analysis: Analysis) -> pl.DataFrame:
    """Return a rank's collectives in launch order, each with the call that waited most.

    One that was launched before the recording is left out, because other ranks may not have it.
    """
    attribution, rows = analysis.attribution, analysis[_ROWS]
    timeline, charges = attribution.timeline, attribution.charges
    launches = pl.DataFrame({"row": timeline.work, "launch": timeline.launch})
    waiting = timeline.call_around(attribution.blocking.span)[charges.call]
    waits = (
        pl.DataFrame({"row": timeline.work[charges.work], "call": waiting})
        .with_columns(waited_ns=charges.end - charges.start)
        .filter(pl.col("row").is_in(pl.Series(rows).implode()))
        .group_by("row", "call")
        .agg(pl.sum("waited_ns"))
        .sort("waited_ns", "call")
        .unique("row", keep="last")
    )
    waiter, waiter_ns = outermost_names(timeline, waits["call"].to_numpy())
    table = (
        pl.DataFrame({"row": rows.astype(np.int32)})
        .join(launches, on="row", how="left")
        .with_columns(pl.col("launch").fill_null(pl.col("row")))
        .filter(pl.col("launch") != NONE)
        .join(waits.with_columns(waiter=waiter, waiter_ns=waiter_ns), on="row", how="left")
    )
    rows, launch = table["row"].to_numpy(), table["launch"].to_numpy()
    return table.select(
        "waiter",
        "waiter_ns",
        pl.col("waited_ns").fill_null(0),
        timeline.column("name", rows).cast(pl.String),
        timeline.column("start_ns", rows),
        timeline.column("end_ns", rows),
        group=timeline.column("group", rows).cast(pl.String),
        launched_ns=timeline.column("start_ns", launch),
    ).sort("launched_ns", "start_ns")


def _cap_note(analysis: Analysis) -> Iterator[Note]:
    if analysis[_ALL_COLLECTIVES].height > _MAX_COLLECTIVES:
        message = f"Only the first {_MAX_COLLECTIVES:,} collectives were matched across ranks."
        yield Note("capped", message)


def _rank_table(analysis: Analysis) -> pl.DataFrame:
    if not analysis.is_merged:
        return pl.DataFrame()
    return analysis[RANK_TIMES].select("rank", pl.exclude("rank"))


def match(collectives: pl.DataFrame) -> pl.DataFrame:
    """Number each rank's collectives so that one `id` is one collective on every rank.

    Those of one name and process group come in the same order everywhere. Recordings can
    start at different ones, so each rank's are shifted until their ends keep step.
    """
    matched = []
    for _, series in collectives.group_by("group", "name", maintain_order=True):
        ranks = series.partition_by("rank", maintain_order=True)
        reference = max(ranks, key=len)["end_ns"].to_numpy()
        for rank in ranks:
            shift = _shift(rank["end_ns"].to_numpy(), reference)
            matched.append(rank.with_columns(turn=pl.int_range(pl.len()) + shift, of=len(ranks)))
    if not matched:
        return collectives.with_columns(id=0, length=0)
    return (
        pl.concat(matched)
        .with_columns(
            id=pl.struct("group", "name", "turn").rank("dense"),
            length=pl.col("end_ns") - pl.col("start_ns"),
        )
        .filter(pl.len().over("id") == pl.col("of"), pl.col("of") > 1)
    )


def _shift(ends: Ints, reference: Ints) -> int:
    """Return the position in the reference series at which a rank's first collective falls."""

    def unsteadiness(shift: int) -> float:
        first, last = max(shift, 0), min(shift + len(ends), len(reference))
        if last - first < max(3, len(ends) // 2):
            return np.inf
        offsets = reference[first:last] - ends[first - shift : last - shift]
        offsets = offsets - offsets[0]
        return float(np.mean(np.abs(offsets - np.median(offsets))))

    best = min(sorted(range(-_WIDEST_SHIFT, _WIDEST_SHIFT + 1), key=abs), key=unsteadiness)
    # Regular steps fit nearly as well at any shift, so it takes a clear gain to move.
    return best if 4 * unsteadiness(best) < unsteadiness(0) else 0


_ROWS = Table("communication_rows", _communication_rows)
_ALL_COLLECTIVES = Table("all_collectives", _collective_table)
COLLECTIVES = Table(
    "collectives",
    lambda analysis: analysis[_ALL_COLLECTIVES].head(_MAX_COLLECTIVES),
    merge=keep_by_rank,
    cached=True,
)
COLLECTIVE_NOTES = note_table("collective_notes", _cap_note)
RANK_TIMES = Table("rank_times", _rank_times, merge=sum_by_rank(), cached=True)
RANKS = Table(
    "ranks",
    _rank_table,
    key="ranks",
    title="Ranks",
    columns=(
        Column("name", "rank", Unit.TEXT),
        *(Column(f"{name}_ns", name) for name in ("compute", "communication", "overlap", "idle")),
    ),
)
