"""One rank's compute and communication, and the collectives that it took part in."""

from os.path import basename

import numpy as np
import polars as pl

from truelap.analysis.core.activity import Times, named, on_main, times_of
from truelap.analysis.core.attribution import Books
from truelap.analysis.core.host_slices import OUTSIDE
from truelap.analysis.core.timeline import Timeline
from truelap.analysis.tables.operators import ranked, row_names
from truelap.analysis.tables.waits import outermost_names
from truelap.base.intervals import NONE, Ints
from truelap.model.kinds import MARKS, TIMED_WORK, Kind
from truelap.model.recording import matching

COMMUNICATION = (
    r"(?i)[nrhx]ccl|nvshmem|deep_?ep|cross_device_reduce"
    r"|all[_-]?(reduce|gather|to[_-]?all)|reduce[_-]?scatter"
)
"""The names of communication kernels, unless the user gives another pattern."""

_COMMUNICATES = r"^(record_param_comms|c10d::|_c10d_functional::|symm_mem::)"
_ON_THE_HOST = r"^(gloo|mpi|ucc):"
_SAMPLE_HOLDS_NS = 5_000_000


def communication(books: Books, pattern: str | None) -> Ints:
    """Communication kernels or, where there are none, the collectives that ran on the host."""
    timeline = books.timeline
    work = timeline.work
    found = matching(timeline.column("name", work), pattern or COMMUNICATION)
    if pattern is None:
        found |= matching(row_names(timeline, books.launcher), _COMMUNICATES)
    kernels: Ints = work[found & (timeline.kind[work] == Kind.KERNEL)]
    return kernels if len(kernels) else host_collectives(timeline)


def host_collectives(timeline: Timeline) -> Ints:
    """The collectives of a back end that runs them on threads of its own."""
    return named(timeline, timeline.rows(*MARKS), _ON_THE_HOST)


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
    end = recorded + length
    bare = (scope == NONE) & ((owner == OUTSIDE) | np.isin(owner, timeline.rows(Kind.STEP)))
    tables = (
        pl.DataFrame({"name": names, "ns": windows.within(recorded, end)}).filter(~bare),
        _in_python(timeline, windows & Times.of(recorded[bare], end[bare])),
        pl.DataFrame({"name": "[not recorded]", "ns": (windows - Times.of(recorded, end)).ns}),
    )
    table = pl.concat(it.cast({"name": pl.String, "ns": pl.Int64}) for it in tables)
    return ranked(table.group_by("name").sum().filter(pl.col("ns") > 0), "ns").rows()


def _in_python(timeline: Timeline, times: Times) -> pl.DataFrame:
    """Stretches outside all operators and scopes, each named after the line at its middle."""
    frames = on_main(timeline, timeline.rows(Kind.FRAME))
    lines = pl.DataFrame([timeline.column(it, frames) for it in ("start_ns", "end_ns", "source")])
    stretches = pl.DataFrame({"at": (times.start + times.end) // 2, "ns": times.end - times.start})
    found = stretches.join_asof(
        lines.drop_nulls().sort("start_ns"), left_on="at", right_on="start_ns"
    )
    is_near = pl.col("at") <= pl.col("end_ns") + _SAMPLE_HOLDS_NS
    sources = found.group_by(pl.when(is_near).then("source")).agg(pl.sum("ns"))
    rows = [("Python" + (f" at {basename(it)}" if it else ""), ns) for it, ns in sources.rows()]
    return pl.DataFrame(rows, {"name": str, "ns": int}, orient="row")
