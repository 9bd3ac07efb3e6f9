"""Decode a run of valid events into columns.

This is the hot loop: each pass over the events stays inside C or one comprehension.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import chain, count
from typing import Any, TypedDict, TypeVar, cast

import msgspec
import numpy as np

from truelap.base.intervals import NONE, Ints

Key = TypeVar("Key", bound=Hashable)
Label = tuple[str, str, str]
"""Phase, category and name."""
Thread = tuple[str, str]
"""Process and thread id."""

NOT_JSON = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
ABSENT = -(2**63)
"""In a column of numbers: the event has no such argument."""

_SPAN_PHASES = frozenset("XBE")
_NOTED_PHASES = frozenset("MbS")
_NO_ARGS: Mapping[str, Any] = {}
_EXACT_IN_FLOAT_US = 2**43
_LATEST_US = 4e15


@dataclass(frozen=True)
class Wanted:
    """The arguments that a dialect reads: a column's name, and the keys that it goes by."""

    numbers: Mapping[str, Sequence[str]] = field(default_factory=dict)
    texts: Mapping[str, Sequence[str]] = field(default_factory=dict)

    def __hash__(self) -> int:
        return hash((*self.numbers, *self.texts))


@dataclass
class Batch:
    """Spans as columns. `label`, `thread` and the text columns index the batch's own lists."""

    labels: list[Label]
    threads: list[Thread]
    texts: list[str]
    columns: dict[str, Ints]
    names: dict[Thread, str]
    """What metadata events call each thread, and each process under the thread id ""."""
    skipped: Counter[str]
    """How many events gave no span, by phase. Flows and counters are not counted."""


class BatchDecoder:
    """Turns the text of whole events, joined by commas, into a batch."""

    def __init__(self, wanted: Wanted) -> None:
        self._wanted = wanted
        types: dict[str, Any] = {"name": Any}
        types |= dict.fromkeys(chain(*wanted.numbers.values()), Any)
        types |= dict.fromkeys(chain(*wanted.texts.values()), msgspec.Raw)
        # Decoded as this, an event's arguments are a dict of only those that are wanted.
        self._args = cast(Any, TypedDict)("Args", types, total=False)
        self._quick = self._decoder(int | float)
        self._exact = self._decoder(Decimal)

    def _decoder(self, time: Any) -> msgspec.json.Decoder[Any]:
        word: Any = str | int | float | None
        fields = [
            *((name, word, None) for name in ("ph", "cat", "name", "pid", "tid")),
            *((name, time | None, None) for name in ("ts", "dur")),
            ("args", self._args | list[Any] | str | None, None),
        ]
        event: Any = msgspec.defstruct("Event", fields, gc=False)
        return msgspec.json.Decoder(list[event], strict=False)

    def accepts(self, text: bytes) -> bool:
        """Whether `decode` would take the text."""
        try:
            self._quick.decode(_as_array(text))
        except NOT_JSON:
            return False
        return True

    def decode(self, text: bytes) -> Batch:
        """Raises one of `NOT_JSON` unless the text is whole, valid events."""
        array = _as_array(text)
        events = self._quick.decode(array)
        spans, skipped, names = _sort_out(events)
        start = _nanoseconds([span.ts for span in spans])
        length = _nanoseconds([span.dur if span.ph == "X" else 0 for span in spans])
        if start is None or length is None:
            spans, skipped, names = _sort_out(self._exact.decode(array))
            timed = [it for it in spans if _is_time(it.ts) and (it.ph != "X" or _is_time(it.dur))]
            skipped["untimed"] += len(spans) - len(timed)
            spans = timed
            start = np.array([round(span.ts * 1000) for span in spans], np.int64)
            length = np.array(
                [round(it.dur * 1000) if it.ph == "X" else 0 for it in spans], np.int64
            )
        # There are few pairs of a label and a thread, so one pass over the spans finds both.
        pairs, pair = intern([(it.ph, it.cat, it.name, it.pid, it.tid) for it in spans])
        labels, label = intern([it[:3] for it in pairs])
        threads, thread = intern([it[3:] for it in pairs])
        places = {"label": label[pair], "thread": thread[pair]}
        texts, columns = self._arguments(spans)
        return Batch(
            labels=[
                (ph, _text(category), _text(name) or "(unnamed)") for ph, category, name in labels
            ],
            threads=[(_text(pid), _text(tid)) for pid, tid in threads],
            texts=texts,
            columns=places | {"start": start, "end": start + length} | columns,
            names=names,
            skipped=skipped,
        )

    def _arguments(self, spans: list[Any]) -> tuple[list[str], dict[str, Ints]]:
        args = [span.args if type(span.args) is dict else _NO_ARGS for span in spans]
        given = set[str]().union(*args)
        texts: dict[bytes, int] = defaultdict(count().__next__)
        columns: dict[str, Ints] = {}
        for column, keys in {**self._wanted.numbers, **self._wanted.texts}.items():
            for key in filter(given.__contains__, keys):
                if column in self._wanted.numbers:
                    found, absent = _integers([it.get(key, ABSENT) for it in args]), ABSENT
                else:
                    indices = [texts[bytes(it[key])] if key in it else NONE for it in args]
                    found, absent = np.array(indices, np.int32), NONE
                columns[column] = np.where(found == absent, columns.get(column, found), found)
        return [_unquoted(raw) for raw in texts], columns


def intern(keys: Iterable[Key]) -> tuple[list[Key], Ints]:
    """The distinct keys, and each key's place among them."""
    places: dict[Key, int] = defaultdict(count().__next__)
    index = np.fromiter(map(places.__getitem__, keys), np.int32)
    return list(places), index


def whole_number(value: object) -> int:
    """An argument as a 64-bit integer, however it was spelled, or `ABSENT`."""
    try:
        number = int(value, 0) if isinstance(value, str) else int(value)  # type: ignore[call-overload]
    except (TypeError, ValueError, OverflowError):
        return ABSENT
    return int((number - ABSENT) % 2**64 + ABSENT)


def _as_array(text: bytes) -> bytes:
    if not text.isascii():
        text.decode()  # msgspec passes over bad bytes in a key, and so over the key.
    return b"".join((b"[", text.rstrip(b", \t\r\n"), b"]"))


def _sort_out(events: list[Any]) -> tuple[list[Any], Counter[str], dict[Thread, str]]:
    spans = [event for event in events if event.ph in _SPAN_PHASES]
    skipped = Counter([event.ph for event in events if event.ph in _NOTED_PHASES])
    names = {}
    if skipped["M"]:
        for event in events:
            if event.ph == "M" and event.name in ("thread_name", "process_name"):
                tid = _text(event.tid) if event.name == "thread_name" else ""
                args = event.args if type(event.args) is dict else _NO_ARGS
                names[_text(event.pid), tid] = _text(args.get("name"))
    return spans, skipped, names


def _nanoseconds(microseconds: list[Any]) -> Ints | None:
    """None where a value is missing, or too fine for a float: epoch times with decimals."""
    values = np.array(microseconds)
    if values.dtype.kind == "i" and np.all(np.abs(values, dtype=np.float64) < _LATEST_US):
        return values.astype(np.int64) * 1000
    if values.dtype.kind == "f" and np.all(np.abs(values) < _EXACT_IN_FLOAT_US):
        fraction, whole = np.modf(values)
        exact: Ints = whole.astype(np.int64) * 1000 + np.rint(fraction * 1000).astype(np.int64)
        return exact
    return None


def _is_time(value: Decimal | int | None) -> bool:
    return value is not None and Decimal(value).is_finite() and -_LATEST_US < value < _LATEST_US


def _integers(values: list[Any]) -> Ints:
    try:
        return np.fromiter(values, np.int64, len(values))
    except (TypeError, ValueError, OverflowError):
        return np.fromiter(map(whole_number, values), np.int64)


def _text(value: object) -> str:
    return "" if value is None else str(value)


def _unquoted(raw: bytes) -> str:
    """A string's text, or any other value as JSON in one standard layout."""
    text = raw.decode(errors="replace")
    if text.startswith('"'):
        return msgspec.json.decode(text, type=str)
    return msgspec.json.format(text, indent=0)
