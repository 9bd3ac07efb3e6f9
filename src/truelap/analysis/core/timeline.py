"""A recording as arrays, and which span stands behind each piece of device work."""

from functools import cached_property

import numpy as np
import polars as pl

from truelap.base.intervals import (
    NONE,
    Ints,
    Mask,
    Nest,
    among,
    end_to_end,
    extents,
    latest_end_before,
)
from truelap.model.kinds import HOST_EVENTS, ROLES, WORK, Kind
from truelap.model.recording import Recording, codes


class Timeline:
    """The spans of all tracks, laid end to end on one axis.

    On that axis `start` is sorted and no two tracks touch, so one search or running
    maximum serves any number of threads. A span is known by its row in `spans`.
    """

    def __init__(self, recording: Recording) -> None:
        self.spans, self.tracks = recording.spans, recording.tracks
        self.kind, self.track = codes(self.spans["kind"]), codes(self.spans["track"])
        start, end = self.spans["start_ns"].to_numpy(), self.spans["end_ns"].to_numpy()
        first, last = extents(self.track, start, end, self.tracks.height)
        self._shift = end_to_end(first, last)
        self._track_starts = first + self._shift
        self.start, self.end = self._shift[self.track], self._shift[self.track]
        self.start += start
        self.end += end

        self.part = codes(self.tracks["part"])
        used = np.flatnonzero(last - first + np.abs(first))
        parts = extents(self.part[used], first[used], last[used], self.part.max(initial=-1) + 1)
        self._to_part = end_to_end(*parts)[self.part] - self._shift

    def __len__(self) -> int:
        return len(self.kind)

    def rows(self, *kinds: Kind) -> Ints:
        """The spans of some kinds, in order."""
        return np.flatnonzero(among(self.kind, kinds)).astype(np.int32)

    def nest(self, *kinds: Kind) -> Nest:
        """The spans of some kinds, to be searched."""
        return Nest(self.start, self.end, self.rows(*kinds))

    def column(self, name: str, rows: Ints | None = None) -> pl.Series:
        """A column of the spans, or some rows of it. Null for `NONE`, or if there is no such."""
        if name not in self.spans.columns:
            size = len(self) if rows is None else len(rows)
            return pl.repeat(None, size, dtype=pl.String, eager=True).alias(name)
        if rows is None:
            return self.spans[name]
        return self.spans[name].gather(pl.Series(rows).scatter(np.flatnonzero(rows < 0), None))

    def lengths(self, rows: Ints) -> Ints:
        """How long some spans lasted."""
        some = rows.clip(0)
        length: Ints = self.end[some] - self.start[some]
        return length

    def outermost(self, rows: Ints) -> Ints:
        """Those of some spans that no other of them holds."""
        return np.compress(self.end[rows] > latest_end_before(self.end[rows]), rows)

    def has_role(self, role: str) -> Mask:
        """For each track, whether it has a role."""
        found: Mask = codes(self.tracks["role"]) == ROLES.index(role)
        return found

    def track_at(self, time: Ints) -> Ints:
        """The track on whose stretch of the axis each time lies."""
        return np.searchsorted(self._track_starts, time, side="right") - 1

    def in_part(self, time: Ints, track: Ints) -> Ints:
        """Times on a second axis, which the tracks of each part share."""
        shared: Ints = time + self._to_part[track]
        return shared

    def times_in_part(self, rows: Ints) -> tuple[Ints, Ints]:
        """The starts and ends of some spans, on that axis."""
        track = self.track[rows]
        return self.in_part(self.start[rows], track), self.in_part(self.end[rows], track)

    def on_track(self, time: Ints, track: Ints) -> Ints:
        """The reverse of `in_part`."""
        own: Ints = time - self._to_part[track]
        return own

    def on_the_clock(self, time: Ints) -> Ints:
        """Times as the recording gives them."""
        recorded: Ints = time - self._shift[self.track_at(time)]
        return recorded

    @cached_property
    def main_of(self) -> Ints:
        """For each track, the main thread of its process, or `NONE`."""
        mains = pl.when(role="main").then(pl.col("index").cast(pl.Int32)).max().over("part", "pid")
        return self.tracks.with_row_index().select(mains.fill_null(NONE)).to_series().to_numpy()

    @cached_property
    def host_extents(self) -> tuple[Ints, Ints]:
        """For each track, the start of its first host event and the end of its last."""
        rows = self.rows(*HOST_EVENTS)
        return extents(self.track[rows], self.start[rows], self.end[rows], self.tracks.height)

    @cached_property
    def operators(self) -> Nest:
        """The operator calls, to be searched."""
        return self.nest(Kind.OPERATOR)

    @cached_property
    def work(self) -> Ints:
        """The device work."""
        return self.rows(*WORK)

    @cached_property
    def launch(self) -> Ints:
        """For each piece of `work`, the span that launched it, or `NONE`."""
        link = self.spans["link"]

        def linked(rows: Ints) -> pl.DataFrame:
            part = self.part[self.track[rows]]
            return pl.DataFrame({"row": rows, "part": part, "link": link.gather(rows)})

        wanted = link.is_in(link.gather(self.work).drop_nulls().implode()).fill_null(False)
        callers = np.flatnonzero(among(self.kind, HOST_EVENTS) & wanted.to_numpy())
        pairs = linked(self.work).join(linked(callers), on=["part", "link"], suffix="_launch")
        return self._closest(pairs["row"].to_numpy(), pairs["row_launch"].to_numpy())

    def call_around(self, rows: Ints) -> Ints:
        """The innermost operator around each host span, or else the span itself."""
        call = self.operators.around(self.start[rows], self.end[rows])
        # Rounding can leave a runtime call hanging over the end of its operator.
        loose = np.flatnonzero(call == NONE)
        call[loose] = self.operators.at((self.start[rows[loose]] + self.end[rows[loose]]) // 2)
        return np.where((call == NONE) | (self.kind[rows] == Kind.OPERATOR), rows, call)

    def innermost_or_mains(self, nest: Nest, time: Ints) -> Ints:
        """`nest.at(time)`, except that an autograd thread also sees its main thread's spans."""
        found, track = nest.at(time), self.track_at(time)
        borrows = self.has_role("backward") & (self.main_of != NONE)
        asking = np.flatnonzero((found == NONE) & borrows[track])
        main = self.main_of[track[asking]]
        mains = nest.at(self.on_track(self.in_part(time[asking], track[asking]), main))
        found[asking] = np.where(self.track[mains] == main, mains, NONE)
        return found

    def _closest(self, work: Ints, launch: Ints) -> Ints:
        """Ids repeat in merged files. Prefer the last launch before the work to any after."""
        recorded = self.spans["start_ns"].to_numpy()
        delay = recorded[work] - recorded[launch]
        worst_first = np.lexsort((-np.abs(delay), delay >= 0))
        chosen = np.full(len(self.work), NONE, np.int32)
        chosen[np.searchsorted(self.work, work[worst_first])] = launch[worst_first]
        return chosen
