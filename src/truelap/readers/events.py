"""A whole trace's events as columns, which is what every dialect starts from."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any

import numpy as np
import polars as pl

from truelap.base.intervals import NONE, Ints, Mask, Nest, end_to_end, extents, outermost
from truelap.base.names import short_name
from truelap.base.units import counted
from truelap.model.notes import Note
from truelap.model.recording import interned
from truelap.readers.json.batch import ABSENT, Batch, Label, Thread
from truelap.readers.json.wanted import Wanted
from truelap.readers.limits import EVENTS

_BASE_COLUMNS = {"label": np.int32, "thread": np.int32, "start": np.int64, "end": np.int64}
_READINGS = pl.Schema(
    dict.fromkeys(("pid", "tid", "name", "series"), pl.Categorical())
    | {"start_ns": pl.Int64(), "value": pl.Float64()}
)


@dataclass(frozen=True)
class Events:
    """The complete events of a trace in file order, with begin and end events paired up.

    `label` indexes `labels`, `thread` indexes `threads`, and `start` and `end` are nanoseconds.
    Each wanted argument is a further column: a number or `ABSENT`, or an index into `texts` or
    -1.
    """

    labels: list[Label]
    threads: list[Thread]
    texts: list[str]
    columns: dict[str, Ints]
    names: Mapping[Thread, str]
    header: Mapping[str, Any] = field(default_factory=dict)
    notes: tuple[Note, ...] = ()
    counters: pl.DataFrame = field(default_factory=_READINGS.to_frame)

    def __len__(self) -> int:
        return len(self.columns["start"])

    def __getitem__(self, column: str) -> Ints:
        return self.columns[column]

    def has(self, column: str) -> bool:
        """Return whether any event has this argument as a text, or as a number of zero or more."""
        return bool(self[column].max(initial=NONE) >= 0)

    def take(self, rows: Ints) -> "Events":
        """Return the events in these rows."""
        return replace(self, columns={key: column[rows] for key, column in self.columns.items()})

    def keep(self, chosen: Mask) -> None:
        """Drop all other events, a column at a time, so that a large trace is held once."""
        size = np.count_nonzero(chosen)
        for key, column in self.columns.items():
            is_blank = not column.strides[0]
            self.columns[key] = column[:size] if is_blank else column[chosen]

    def by_label(self, answer: Callable[[str, str], int]) -> Ints:
        """Return the int8 `answer(category, name)` for each event, calling it once a label."""
        answers = [answer(category, name) for _, category, name in self.labels]
        return np.array(answers, np.int8)[self["label"]]

    def names_column(self, rename: Callable[[str], str] = str) -> pl.Series:
        """Return each event's name as an interned column. `rename` runs once for each label."""
        return interned([rename(name) for _, _, name in self.labels], self["label"])

    def thread_columns(self) -> dict[str, pl.Series]:
        """Return each event's `pid` and `tid` as interned columns."""
        pids, tids = [pid for pid, _ in self.threads], [tid for _, tid in self.threads]
        return {"pid": interned(pids, self["thread"]), "tid": interned(tids, self["thread"])}

    def text_column(self, column: str) -> pl.Series:
        """Return a text argument as an interned column, null where an event lacks it."""
        return interned(self.texts, self[column])

    def by_thread(self, number: Callable[[str, str], int]) -> Ints:
        """Return `number(pid, tid)` for each event, calling it once for each thread."""
        return np.array([number(*thread) for thread in self.threads], np.int64)[self["thread"]]

    def named(self, test: Callable[[str], object]) -> Mask:
        """Return which events have a name that passes a test."""
        return self.by_label(lambda _, name: bool(test(name))).astype(bool)

    def on_threads(self, test: Callable[[str, str], object]) -> Mask:
        """Return which events have a process id and thread id that pass a test."""
        return np.array([bool(test(*thread)) for thread in self.threads], bool)[self["thread"]]


class ThreadAxis:
    """All threads' times laid end to end, so that one search finds nesting on any thread."""

    def __init__(self, events: Events) -> None:
        self.thread = events["thread"]
        ranges = extents(self.thread, events["start"], events["end"], len(events.threads))
        shift = end_to_end(*ranges)[self.thread]
        self.start, self.end = events["start"] + shift, events["end"] + shift

    def in_order(self, rows: Ints) -> Ints:
        """Return the rows sorted by thread, then start, longest first."""
        return rows[np.lexsort((-self.end[rows], self.start[rows]))]

    def nest(self, rows: Ints) -> Nest:
        """Return an index that finds which of these rows encloses a given time."""
        return Nest(self.start, self.end, self.in_order(rows))

    def outermost(self, rows: Ints) -> Ints:
        """Return those of the rows that no other of them encloses."""
        return outermost(self.end, self.in_order(rows))

    def inside(self, outer: Ints, rows: Ints) -> Ints:
        """Return those of the rows that one of `outer` encloses."""
        return np.compress(self.nest(outer).around(self.start[rows], self.end[rows]) != NONE, rows)

    def enclosing(self, rows: Ints) -> Ints:
        """Return those of the rows that enclose another of them."""
        parents = self.nest(rows).parents()
        return np.compress(parents != NONE, parents)


def gather(batches: Iterable[Batch], wanted: Wanted) -> Events:
    """Join batches, with one list of labels, threads and texts for them all."""
    labels, threads, texts = (defaultdict[Any, int](count().__next__) for _ in range(3))
    names: dict[Thread, str] = {}
    skipped: Counter[str] = Counter()
    blanks: dict[str, Any] = {key: kind(0) for key, kind in _BASE_COLUMNS.items()}
    blanks |= dict.fromkeys(wanted.numbers, np.int64(ABSENT))
    blanks |= dict.fromkeys(wanted.texts, np.int32(NONE))
    growing = {key: _GrowingColumn(blank) for key, blank in blanks.items()}
    counters, first_instant, spans, readings = [_READINGS.to_frame()], "", 0, 0
    for batch in batches:
        places = {
            "label": _indices(labels, batch.labels),
            "thread": _indices(threads, batch.threads),
        }
        places |= dict.fromkeys(wanted.texts, _indices(texts, batch.texts))
        for key, values in batch.columns.items():
            growing[key].put(spans, places[key][values] if key in places else values)
        names |= batch.names
        skipped += batch.skipped
        first_instant = first_instant or batch.first_instant
        if batch.counters:
            counters.append(pl.DataFrame(batch.counters, _READINGS, orient="row"))
        spans, readings = spans + len(batch.columns["start"]), readings + len(batch.counters)
        EVENTS.check(spans + readings)

    columns = {key: growing.pop(key).finished(spans) for key in blanks}
    complete, unpaired = _pair_up(columns, list(labels))
    backwards = complete & (columns["end"] < columns["start"])
    if not (keep := complete & ~backwards).all():
        columns = {key: column[keep] for key, column in columns.items()}
    left_out = {
        "with no usable time": skipped["untimed"] + int(backwards.sum()),
        "with a begin but no end, or an end but no begin": unpaired,
        "of the asynchronous kind, on no one thread": skipped["asynchronous"],
        f"of the instant kind (the first is {short_name(first_instant)})": skipped["instant"],
        "of the counter kind, with no time or no number": skipped["counter"],
        "of a kind that truelap does not read": skipped["other"],
    }
    notes = tuple(
        Note("skipped", f"Left out {counted(number, 'event')} {why}.")
        for why, number in left_out.items()
        if number
    )
    lists = list(labels), list(threads), list(texts)
    return Events(*lists, columns, names, notes=notes, counters=pl.concat(counters, rechunk=True))


def _indices(known: Mapping[Any, int], keys: list[Any]) -> Ints:
    """Return each key's index in `known`, plus a last element that maps `NONE` to itself."""
    return np.array([*map(known.__getitem__, keys), NONE], np.int32)


class _GrowingColumn:
    """A column that grows in place, and takes no room until an event has a value for it."""

    def __init__(self, blank: Any) -> None:
        self._blank, self._bytes = blank, bytearray()

    def put(self, at: int, values: Ints) -> None:
        self._bytes += self._blank.tobytes() * (at - len(self._bytes) // self._blank.itemsize)
        self._bytes += values.astype(self._blank.dtype, copy=False).data

    def finished(self, size: int) -> Ints:
        if not self._bytes:
            return np.broadcast_to(self._blank, size)
        self.put(size, np.zeros(0, np.int8))
        return np.frombuffer(self._bytes, self._blank.dtype)


def _pair_up(columns: dict[str, Ints], labels: list[Label]) -> tuple[Mask, int]:
    """Give each begin event its end. Return the complete events, and how many had no partner."""
    steps = np.array([{"B": 1, "E": -1}.get(phase, 0) for phase, _, _ in labels], np.int8)
    step = steps[columns["label"]]
    complete, rows = step == 0, np.flatnonzero(step)
    if not len(rows):
        return complete, 0
    thread, start = columns["thread"], columns["start"]
    rows = rows[np.lexsort((start[rows], thread[rows]))]
    # An end closes the latest begin at its own depth, so sorting by depth puts them side by side.
    depth = np.cumsum(step[rows]) + (step[rows] < 0)
    order = np.lexsort((depth, thread[rows]))
    rows, depth = rows[order], depth[order]
    begin, end = rows[:-1], rows[1:]
    paired = (step[begin] > step[end]) & (thread[begin] == thread[end]) & (np.diff(depth) == 0)
    columns["end"][begin[paired]] = start[end[paired]]
    complete[begin[paired]] = True
    return complete, len(rows) - 2 * int(paired.sum())
