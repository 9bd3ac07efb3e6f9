"""Arithmetic on many half-open intervals at once, none of it quadratic."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from truelap.errors import TruelapError

Ints = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]

NONE = -1
"""In an array of indices: no such row."""

_QUERIES_AT_ONCE = 1 << 17
_MARGIN_NS = 1_000_000


class Nest:
    """Says which interval is innermost: the last to start among those that are open.

    That definition needs no strict nesting. `rows` picks the intervals, sorted by start,
    longest first. An answer is one of those rows (or its element of `answers`), or `NONE`.
    """

    def __init__(self, start: Ints, end: Ints, rows: Ints, answers: Ints | None = None) -> None:
        self._start, self._end = start[rows], end[rows]
        self._answers = np.append(rows if answers is None else answers, NONE).astype(np.int32)

    def at(self, time: Ints) -> Ints:
        """The innermost interval open at each time."""
        return self.around(time, time + 1)

    def around(self, start: Ints, end: Ints) -> Ints:
        """The innermost interval that holds the whole of each given one."""
        return self._last_to_reach(np.searchsorted(self._start, start, side="right"), end)

    def parents(self, rows: Ints | None = None) -> Ints:
        """The innermost other interval that holds each of ours, or each of some of them."""
        if rows is None:
            return self._last_to_reach(np.arange(len(self._end)), self._end)
        places = np.searchsorted(self._answers[:-1], rows.astype(np.int32))
        return self._last_to_reach(places, self._end[places])

    @cached_property
    def _reach(self) -> Ints:
        return latest_end_before(np.append(self._end, 0))

    @cached_property
    def _block_ends(self) -> Ints:
        """A Fenwick tree: element `n - 1` is the latest end among the `n & -n` up to it."""
        tree, width = self._end.copy(), 1
        while width < len(tree):
            upper = tree[2 * width - 1 :: 2 * width]
            np.maximum(upper, tree[width - 1 :: 2 * width][: len(upper)], out=upper)
            width *= 2
        return tree

    def _last_to_reach(self, counts: Ints, times: Ints) -> Ints:
        """Among the first `count` intervals, the last that ends at `time` or later."""
        found = np.full(len(counts), NONE, np.int32)
        for first in range(0, len(counts), _QUERIES_AT_ONCE):
            batch = slice(first, first + _QUERIES_AT_ONCE)
            asking = first + np.flatnonzero(self._reach[counts[batch]] >= times[batch])
            count, time = counts[asking], times[asking]
            while len(asking):
                found[asking] = count - 1
                missed = np.flatnonzero(self._end[count - 1] < time)
                asking, count, time = asking[missed], count[missed], time[missed]
                count -= np.where(self._block_ends[count - 1] < time, count & -count, 1)
        return self._answers[found]


def latest_end_before(end: Ints) -> Ints:
    """For each interval, the latest end among those that come before it."""
    latest = np.full(len(end), np.iinfo(np.int64).min)
    np.maximum.accumulate(end[:-1], out=latest[1:])
    return latest


def trim_overlaps(start: Ints, end: Ints) -> Ints:
    """Later starts that give each instant to the first interval that holds it."""
    return np.minimum(np.maximum(start, latest_end_before(end)), end)


def union(start: Ints, end: Ints) -> tuple[Ints, Ints]:
    """Merge intervals, sorted by start, into disjoint ones."""
    opens = np.flatnonzero(start > latest_end_before(end))
    return start[opens], np.maximum.reduceat(end, opens)


def covered_before(start: Ints, end: Ints, time: Ints) -> Ints:
    """How much of some sorted, disjoint intervals lies before each time."""
    if not len(start):
        return np.zeros(len(time), np.int64)
    begun = np.searchsorted(start, time, side="right")
    total = np.append(0, np.cumsum(end - start))
    still_to_run = np.maximum(np.append(np.iinfo(np.int64).min // 2, end)[begun] - time, 0)
    covered: Ints = total[begun] - still_to_run
    return covered


def covered_by_group(group: Ints, start: Ints, end: Ints, size: int) -> Ints:
    """The length of each group's union. Within a group, intervals come sorted by start."""
    order = np.argsort(group.astype(np.min_scalar_type(size)), kind="stable")
    group, start, end = group[order], start[order], end[order]
    # Ranks stand in for the ends, so that a running maximum can restart in each group
    # without overflow.
    by_end = np.argsort(end, kind="stable")
    key = group.astype(np.int64) * len(end)
    key[by_end] += np.arange(len(end))
    latest = end[by_end[np.maximum.accumulate(key)[:-1] % max(len(end), 1)]]
    np.maximum(start[1:], latest, out=start[1:], where=group[1:] == group[:-1])
    return sum_by(group, np.maximum(end - start, 0), size)


def sum_by(group: Ints, values: Ints, size: int) -> Ints:
    """Exact integer sums for the groups `0..size`."""
    sums = np.zeros(size, np.int64)
    np.add.at(sums, group, values)
    return sums


def extents(group: Ints, start: Ints, end: Ints, size: int) -> tuple[Ints, Ints]:
    """Each group's first start and last end; both are 0 for an empty group."""
    first = np.full(size, np.iinfo(np.int64).max)
    last = np.full(size, np.iinfo(np.int64).min)
    np.minimum.at(first, group, start)
    np.maximum.at(last, group, end)
    empty = first > last
    first[empty] = last[empty] = 0
    return first, last


def end_to_end(first: Ints, last: Ints) -> Ints:
    """Shifts that lay some ranges one after another, so that one search can serve them all."""
    room = last - first + _MARGIN_NS
    if room.sum(dtype=np.float64) >= 2.0**62:
        raise TruelapError("its threads cover over a century: its timestamps mix two clocks")
    shifts: Ints = np.cumsum(room) - room - first
    return shifts


def distinct(*arrays: Ints) -> Ints:
    """The sorted values of some arrays, each once."""
    values = np.concatenate(arrays)
    values.sort()
    return values[np.append(True, values[1:] != values[:-1])] if len(values) else values


def among(codes: Ints, wanted: Iterable[int]) -> Mask:
    """`np.isin` for one-byte codes, several times faster."""
    table = np.zeros(256, bool)
    table[list(wanted)] = True
    return table[codes]
