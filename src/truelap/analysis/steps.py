"""Where each step's time went."""

import numpy as np
import polars as pl

from truelap.analysis.activity import Times, device_busy, loading, named, on_main, times_of
from truelap.analysis.books import Books
from truelap.analysis.timeline import Timeline
from truelap.model.intervals import Ints
from truelap.model.kinds import MARKS, Kind
from truelap.model.names import BACKWARD_OPERATOR

PHASES = ("input", "forward", "backward", "optimiser", "waiting")


def step_table(books: Books) -> pl.DataFrame:
    """One row for each step of a main thread. Its phases add up to its `time_ns`.

    Time in blocking calls is `waiting`, wherever it falls, and `forward` is what no other
    phase claims. The device's idle time is apart from these, and null without a device.
    """
    timeline = books.timeline
    steps = timeline.outermost(on_main(timeline, timeline.rows(Kind.STEP)))
    track = timeline.track[steps]
    start, end = (timeline.in_part(it[steps], track) for it in (timeline.start, timeline.end))

    phases: dict[str, Ints] = dict.fromkeys(PHASES, np.zeros(len(steps), np.int64))
    idle = None
    if len(steps):
        free = Times.of(start, end)
        for phase, times in _claims(books).items():
            phases[phase] = (free & times).within(start, end)
            free -= times
        phases["forward"] = free.within(start, end)
        if (busy := device_busy(timeline)).ns:
            idle = end - start - busy.within(start, end)
    return pl.DataFrame(
        {
            "rank": timeline.tracks["rank"].gather(track),
            "name": timeline.column("name", steps).cast(pl.String),
            "time_ns": end - start,
            **{f"{phase}_ns": ns for phase, ns in phases.items()},
        }
    ).with_columns(device_idle_ns=pl.lit(None if idle is None else pl.Series(idle), pl.Int64))


def _claims(books: Books) -> dict[str, Times]:
    timeline = books.timeline
    blocking = books.blocking.span
    holds_the_step = ~timeline.has_role("helper")[timeline.track[blocking]]
    marks = on_main(timeline, timeline.rows(*MARKS))
    return {
        "waiting": times_of(timeline, blocking[holds_the_step]),
        "input": loading(timeline),
        "optimiser": times_of(timeline, named(timeline, marks, r"(?i)^\W*optimi[sz]er")),
        "backward": _backward(timeline, marks),
    }


def _backward(timeline: Timeline, marks: Ints) -> Times:
    """Backward operators, and the gaps between them in which the main thread ran no other."""
    operators = timeline.rows(Kind.OPERATOR)
    inside = times_of(timeline, named(timeline, operators, BACKWARD_OPERATOR))
    others = times_of(timeline, on_main(timeline, operators)) - inside
    start, end = inside.end[:-1], inside.start[1:]
    empty = others.within(start, end) == 0
    marked = times_of(timeline, named(timeline, marks, r"(?i)^\W*backward\W*$"))
    return inside | Times(start[empty], end[empty]) | marked
