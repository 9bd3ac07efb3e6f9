"""One rank's compute and communication, and the collectives that it took part in."""

import numpy as np
import polars as pl

from truelap.analysis.activity import Times, named, on_main, times_of
from truelap.analysis.books import Books
from truelap.analysis.operators import ranked, row_names
from truelap.analysis.waits import outermost_names
from truelap.model.intervals import NONE, Ints
from truelap.model.kinds import MARKS, TIMED_WORK, Kind
from truelap.model.recording import matching

COMMUNICATION = (
    r"(?i)[nrhx]ccl|nvshmem|deep_?ep|cross_device_reduce"
    r"|all[_-]?(reduce|gather|to[_-]?all)|reduce[_-]?scatter"
)
"""The names of communication kernels, unless the user gives another pattern."""

_COMMUNICATES = r"^(record_param_comms|c10d::|_c10d_functional::|symm_mem::)"
_ON_THE_HOST = r"^(gloo|mpi|ucc):"


def communication(books: Books, pattern: str | None) -> Ints:
    """Communication kernels or, where there are none, the collectives that ran on the host."""
    timeline = books.timeline
    work = timeline.work
    found = matching(timeline.column("name", work), pattern or COMMUNICATION)
    if pattern is None:
        found |= matching(row_names(timeline, books.launcher), _COMMUNICATES)
    kernels: Ints = work[found & (timeline.kind[work] == Kind.KERNEL)]
    return kernels if len(kernels) else named(timeline, timeline.rows(*MARKS), _ON_THE_HOST)


def breakdown(books: Books, talking: Ints, wall_ns: int) -> dict[str, int]:
    """Compute is device work, or else the main thread's operators. Overlap is in both."""
    timeline = books.timeline
    work = timeline.rows(*TIMED_WORK)
    if not len(work):
        work = on_main(timeline, timeline.rows(Kind.OPERATOR))
    compute, talk = times_of(timeline, np.setdiff1d(work, talking)), times_of(timeline, talking)
    return {
        "wall_ns": wall_ns,
        "compute_ns": compute.ns,
        "communication_ns": talk.ns,
        "overlap_ns": (compute & talk).ns,
        "idle_ns": wall_ns - (compute | talk).ns,
    }


def collective_table(books: Books, talking: Ints) -> pl.DataFrame:
    """A rank's collectives in the order of their launch, with the call that waited most for each.

    One that was launched before the recording is left out: other ranks may not have it.
    """
    timeline, charges = books.timeline, books.charges
    launches = pl.DataFrame({"row": timeline.work, "launch": timeline.launch})
    waiting = timeline.call_around(books.blocking.span)[charges.call]
    waits = (
        pl.DataFrame({"row": timeline.work[charges.work], "call": waiting})
        .with_columns(waited_ns=charges.end - charges.start)
        .filter(pl.col("row").is_in(pl.Series(talking).implode()))
        .group_by("row", "call")
        .agg(pl.sum("waited_ns"))
        .sort("waited_ns", "call")
        .unique("row", keep="last")
    )
    waiter, waiter_ns = outermost_names(timeline, waits["call"].to_numpy())
    table = (
        pl.DataFrame({"row": talking.astype(np.int32)})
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


def doing(books: Books, windows: Times) -> list[tuple[str, int]]:
    """What the host threads did in some stretches of the recording's own time, most first.

    The innermost scope says more than the many small operators in it, where there is one.
    """
    timeline, slices = books.timeline, books.slices
    start, length = slices.edges[:-1], np.diff(slices.edges)
    counted = (slices.owner != NONE) & timeline.has_role("main")[timeline.track_at(start)]
    start, length, owner = start[counted], length[counted], slices.owner[counted]
    recorded = timeline.on_the_clock(start)
    scope = timeline.nest(Kind.ANNOTATION, Kind.LAP).at(start)
    names = timeline.column("name", scope).fill_null(row_names(timeline, owner))
    table = pl.DataFrame({"name": names, "ns": windows.within(recorded, recorded + length)})
    totals = table.group_by(pl.col("name").cast(pl.String)).agg(pl.sum("ns"))
    unseen = (windows - Times.of(recorded, recorded + length)).ns
    totals.extend(pl.DataFrame([("[not recorded]", unseen)], totals.schema, orient="row"))
    return ranked(totals.filter(pl.col("ns") > 0), "ns").rows()
