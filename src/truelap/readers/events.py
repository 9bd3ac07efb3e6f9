"""A whole file's events as columns: what every dialect starts from."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any

import numpy as np

from truelap.base.intervals import NONE, Ints, Mask, Nest, end_to_end, extents, latest_end_before
from truelap.base.units import counted
from truelap.model.notes import Note
from truelap.readers.json.batch import ABSENT, Batch, Label, Thread, Wanted
from truelap.readers.limits import EVENTS

_ALWAYS = {"label": np.int32, "thread": np.int32, "start": np.int64, "end": np.int64}


@dataclass(frozen=True)
class Events:
    """Complete events, in file order. Begin and end events have been paired up."""

    labels: list[Label]
    threads: list[Thread]
    texts: list[str]
    columns: dict[str, Ints]
    names: Mapping[Thread, str]
    header: Mapping[str, Any] = field(default_factory=dict)
    notes: tuple[Note, ...] = ()

    def __len__(self) -> int:
        return len(self.columns["start"])

    def __getitem__(self, column: str) -> Ints:
        return self.columns[column]

    def has(self, column: str) -> bool:
        """Whether any event has an argument that is a text, or a number of zero or more."""
        return bool(self[column].max(initial=NONE) >= 0)

    def take(self, rows: Ints) -> "Events":
        """Some of the events."""
        return replace(self, columns={key: column[rows] for key, column in self.columns.items()})

    def by_label(self, answer: Callable[[str, str], int]) -> Ints:
        """Ask a small integer of each distinct category and name; give it for every event."""
        answers = [answer(category, name) for _, category, name in self.labels]
        return np.array(answers, np.int8)[self["label"]]

    def named(self, test: Callable[[str], object]) -> Mask:
        """The events whose name passes a test."""
        return self.by_label(lambda _, name: bool(test(name))).astype(bool)

    def on_threads(self, test: Callable[[str, str], object]) -> Mask:
        """The events whose process and thread id pass a test."""
        return np.array([bool(test(*thread)) for thread in self.threads], bool)[self["thread"]]


class ThreadAxis:
    """The threads' times laid end to end, to ask which events hold which."""

    def __init__(self, events: Events) -> None:
        self.thread = events["thread"]
        ranges = extents(self.thread, events["start"], events["end"], len(events.threads))
        shift = end_to_end(*ranges)[self.thread]
        self.start, self.end = events["start"] + shift, events["end"] + shift

    def in_order(self, rows: Ints) -> Ints:
        """Some events by thread, then start, longest first."""
        return rows[np.lexsort((-self.end[rows], self.start[rows]))]

    def nest(self, rows: Ints) -> Nest:
        """Some events, to be searched."""
        return Nest(self.start, self.end, self.in_order(rows))

    def outermost(self, rows: Ints) -> Ints:
        """Those of some events that no other of them holds."""
        rows = self.in_order(rows)
        return rows[self.end[rows] > latest_end_before(self.end[rows])]

    def inside(self, outer: Ints, rows: Ints) -> Ints:
        """Those of some events that one of `outer` holds."""
        return np.compress(self.nest(outer).around(self.start[rows], self.end[rows]) != NONE, rows)

    def enclosing(self, rows: Ints) -> Ints:
        """Those of some events that hold another of them."""
        parents = self.nest(rows).parents()
        return np.compress(parents != NONE, parents)


def gather(batches: Iterable[Batch], wanted: Wanted) -> Events:
    """Join batches, with one list of labels, threads and texts for them all."""
    labels, threads, texts = (defaultdict[Any, int](count().__next__) for _ in range(3))
    names: dict[Thread, str] = {}
    skipped: Counter[str] = Counter()
    blanks: dict[str, Any] = {key: kind(0) for key, kind in _ALWAYS.items()}
    blanks |= dict.fromkeys(wanted.numbers, np.int64(ABSENT))
    blanks |= dict.fromkeys(wanted.texts, np.int32(NONE))
    growing = {key: _Column(blank) for key, blank in blanks.items()}
    spans = 0
    for batch in batches:
        places = {"label": _places(labels, batch.labels), "thread": _places(threads, batch.threads)}
        places |= dict.fromkeys(wanted.texts, _places(texts, batch.texts))
        for key, values in batch.columns.items():
            growing[key].put(spans, places[key][values] if key in places else values)
        names |= batch.names
        skipped += batch.skipped
        EVENTS.check(spans := spans + len(batch.columns["start"]))

    columns = {key: growing.pop(key).finished(spans) for key in blanks}
    complete, unpaired = _pair_up(columns, list(labels))
    backwards = complete & (columns["end"] < columns["start"])
    if not (keep := complete & ~backwards).all():
        columns = {key: column[keep] for key, column in columns.items()}
    left_out = {
        "with no usable time": skipped["untimed"] + int(backwards.sum()),
        "with a begin but no end, or an end but no begin": unpaired,
        "of the asynchronous kind, on no one thread": skipped["b"] + skipped["S"],
    }
    notes = tuple(
        Note("skipped", f"Left out {counted(number, 'event')} {why}.")
        for why, number in left_out.items()
        if number
    )
    return Events(list(labels), list(threads), list(texts), columns, names, notes=notes)


def _places(known: Mapping[Any, int], keys: list[Any]) -> Ints:
    """Each key's place among the known, with a last element that keeps `NONE` as it is."""
    return np.array([*map(known.__getitem__, keys), NONE], np.int32)


class _Column:
    """Grows in place, and takes no room until an event has a value for it."""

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
    """Give each begin event its end. Returns the complete events, and how many had no partner."""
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
