"""Works out which collective on one rank is the same one on the others."""

from collections import Counter, defaultdict

import numpy as np
import polars as pl

from truelap.base.intervals import Ints

_WIDEST_SHIFT = 64


def match(collectives: pl.DataFrame) -> pl.DataFrame:
    """Number each rank's collectives so that one `id` is one collective on every rank.

    Those of one name and process group come in the same order everywhere. Recordings can
    start at different ones, so each rank's are shifted until their ends keep step.
    """
    matched = []
    for _, series in _with_groups(collectives).group_by("group", "name", maintain_order=True):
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


def _with_groups(collectives: pl.DataFrame) -> pl.DataFrame:
    """Label each collective that lacks its process group, or all later ones would be mispaired.

    It joins the group in which its rank is furthest short of the others, one on its own stream
    first. If no group is short, every rank lacks that label, and it is matched without one.
    """
    groups = collectives["group"].to_list()
    labelled = collectives.drop_nulls("group")
    counts = Counter(labelled.select("name", "group", "rank").iter_rows())
    streams = set(labelled.select("group", "rank", "stream").iter_rows())
    fullest: dict[str, dict[str, int]] = defaultdict(dict)
    for (name, group, _), count in counts.items():
        fullest[name][group] = max(count, fullest[name].get(group, 0))
    unlabelled = collectives.with_row_index().filter(pl.col("group").is_null())
    for row, name, rank, stream in unlabelled.select("index", "name", "rank", "stream").iter_rows():
        short = [
            ((group, rank, stream) in streams, counts[name, group, rank] > 0, missing, group)
            for group, most in fullest[name].items()
            if (missing := most - counts[name, group, rank]) > 0
        ]
        if short:
            groups[row] = max(short)[-1]
            counts[name, groups[row], rank] += 1
    return collectives.with_columns(group=pl.Series(groups, dtype=pl.String))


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
