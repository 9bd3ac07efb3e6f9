"""Match collectives across ranks, and find the rank that the others wait for.

Ranks' clocks need not agree. A collective ends at nearly the same moment on every rank, so
the rank on which it was shortest entered it last, by as much as it was longer elsewhere.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import polars as pl

from truelap.analysis.core.activity import Times
from truelap.analysis.findings.finding import Finding, matters
from truelap.base.intervals import Ints
from truelap.base.names import short_name
from truelap.base.units import counted, duration

Doing = Callable[[int, Times], list[tuple[str, int]]]
"""What a rank did in some stretches of its own time."""

_WIDEST_SHIFT = 64
_TOP_ACTIVITIES = 3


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
    """Where in the reference a rank's first collective falls."""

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


def find_straggler(matched: pl.DataFrame, wall_ns: int, doing: Doing) -> Iterator[Finding]:
    """The rank whose lateness cost most, if that is a real part of the run.

    Hurrying it gains only until the next rank becomes the last, which is the cost given.
    """
    entries = matched.sort("id", "length", "rank")
    first = entries.unique("id", keep="last").select("id", early="rank", longest="length")
    lasts = (
        entries.with_columns(
            gain=(pl.col("length").shift(-1) - pl.col("length")).over("id"),
            behind_most=(pl.col("length").quantile(0.5, "higher") - pl.col("length")).over("id"),
        )
        .unique("id", keep="first")
        .join(first, on="id")
        .with_columns(late=pl.col("longest") - pl.col("length"))
    )
    totals = lasts.group_by("rank").agg(pl.sum("behind_most", "gain")).sort("behind_most", "rank")
    if totals.is_empty():
        return
    rank, behind, gain = totals.row(-1)
    # Ranks that take turns at being last are jitter, and none is the straggler.
    others = (int(totals["behind_most"].sum()) - behind) / max(matched["rank"].n_unique() - 1, 1)
    if not matters(behind, wall_ns, 0.1) or behind < 2 * others:
        return
    own = lasts.filter(rank=rank).sort("late", "id")
    # The single worst is often a one-off at start-up, and no example of the rest.
    worst = own.sort(pl.sum("late").over("name"), maintain_order=True).row(-1, named=True)
    start = own["start_ns"].to_numpy()
    meanwhile = doing(rank, Times.of(start - own["late"].to_numpy(), start))
    yield Finding(
        "straggler",
        f"Rank {rank} holds the others up: it was last into {own.height:,} of "
        f"{counted(lasts.height, 'collective')}. "
        + _worst_case(worst, matched.filter(id=worst["id"], rank=worst["early"]))
        + _activities(rank, meanwhile),
        "Even out the ranks' work and input, or look at that rank's machine.",
        cost_ns=gain,
        rank=rank,
    )


def _worst_case(last: dict[str, Any], earliest: pl.DataFrame) -> str:
    first = earliest.row(0, named=True)
    name, late = short_name(last["name"], 40), duration(last["late"])
    if first["waiter"] is None:
        return f"It entered {name} {late} later than rank {first['rank']}."
    return (
        f"On rank {first['rank']}, {short_name(first['waiter'])} seems to take "
        f"{duration(first['waiter_ns'])}, but it waits for {name}, which rank {last['rank']} "
        f"enters {late} later."
    )


def _activities(rank: int, meanwhile: list[tuple[str, int]]) -> str:
    listed = (f"{short_name(name)} ({duration(ns)})" for name, ns in meanwhile[:_TOP_ACTIVITIES])
    return f" Meanwhile rank {rank} was in {', '.join(listed)}." if meanwhile else ""
