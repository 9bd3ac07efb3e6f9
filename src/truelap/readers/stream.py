"""The streaming reader for JSON traces.

The array of events is cut into blocks at guessed boundaries, and decoding a block proves
its guess. Only a block that fails is looked at more closely, and only near the failure.
"""

import json
import re
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import Any

from truelap.errors import TruelapError
from truelap.model.notes import Note, counted
from truelap.readers.batch import NOT_JSON, Batch, BatchDecoder, Wanted
from truelap.readers.events import Events, gather
from truelap.readers.repair import NEXT_EVENT, UnfinishedError, UnreadableError, mend

MAX_EVENT_BYTES = 64 << 20

_BARE_ARRAY = re.compile(rb"(?:\xef\xbb\xbf)?\s*+\[(?=\s*+(?:[{\]]|\Z))")
_EVENTS_KEY = re.compile(rb'"traceEvents"\s*+:\s*+\[')
_SEPARATOR = re.compile(rb"[\s,\0]*+")
_ARRAY_END = re.compile(rb'\]\s*+(?:\Z|,\s*+(?:"|\Z)|\}(?!\s*+[,}\]]))')
_AN_EVENT = re.compile(rb'"ph"\s*+:\s*+"[XB]"')
_KEPT_OF_TRAILER = 4 << 20
_HEADER_KEYS = re.compile(
    r'"(baseTimeNanoseconds|distributedInfo|deviceProperties|host_name|truelapRecording'
    r'|\w{1,30}_version)"\s*:\s*'
)


def read_json(chunks: Iterator[bytes], wanted: Wanted) -> Events:
    """Read a Chrome trace: an array of events, bare or under the key `traceEvents`."""
    header, chunks = _open_array(chunks)
    array = _Array(BatchDecoder(wanted), offset=len(header))
    events = gather(array.batches(_blocks(chunks)), wanted)
    # The format lets a bare array stay open, so that a program can append to it.
    must_close = _BARE_ARRAY.match(header) is None
    return replace(
        events,
        header=_header_values(header + array.trailer),
        notes=(*array.notes(must_close=must_close), *events.notes),
    )


def _open_array(chunks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    """Split the stream just after the bracket that opens the events."""
    head = bytearray()
    for chunk in chunks:
        searched = max(len(head) - 256, 0)
        head += chunk
        if found := _BARE_ARRAY.match(head) or _EVENTS_KEY.search(head, searched):
            return bytes(head[: found.end()]), chain([bytes(head[found.end() :])], chunks)
        if len(head) > MAX_EVENT_BYTES:
            break
    raise TruelapError('is not a trace: it has no "traceEvents" array')


def _blocks(chunks: Iterator[bytes]) -> Iterator[tuple[bytes, bool]]:
    """Recut chunks so that each probably holds whole events. The flag marks the last."""
    held: list[bytes] = []
    size = 0
    for chunk in chunks:
        found = NEXT_EVENT.search(chunk)
        if found or size > MAX_EVENT_BYTES:
            cut = found.end() if found else 0
            yield b"".join((*held, chunk[:cut])), False
            held, size = [chunk[cut:]], len(chunk) - cut
        else:
            held.append(chunk)
            size += len(chunk)
    yield b"".join(held), True


class _Array:
    """Walks the array of events, and keeps account of the damage."""

    def __init__(self, decoder: BatchDecoder, offset: int) -> None:
        self.trailer = b""
        self._decoder = decoder
        self._offset = offset
        self._closed = False
        self._damage: Counter[str] = Counter()
        self._first_at: dict[str, int] = {}
        self._faults: set[str] = set()

    def batches(self, blocks: Iterator[tuple[bytes, bool]]) -> Iterator[Batch]:
        unread = b""
        for block, is_last in blocks:
            data = unread + block
            done = 0 if self._closed else (yield from self._walk(data, is_last=is_last))
            if self._closed:
                self._keep_trailer(data, done)
                done = len(data)
            unread = data[done:]
            self._offset += done

    def notes(self, *, must_close: bool) -> Iterator[Note]:
        wording = {
            "repaired": f"Repaired {{}} with {', '.join(sorted(self._faults))}",
            "damaged": "Left out {} that could not be repaired",
            "cut-off": "The file is cut off: lost {} and all that came later",
            "skipped": "Left out {} after the end of the trace",
        }
        for kind, number in self._damage.items():
            what = wording[kind].format(counted(number, "event"))
            place = f"{'the first ' if number > 1 else ''}at byte {self._first_at[kind]:,}"
            yield Note(kind, f"{what} ({place}).")
        if must_close and not self._closed and "cut-off" not in self._damage:
            yield Note("cut-off", f"The file is cut off at byte {self._offset:,}, after an event.")

    def _walk(self, data: bytes, *, is_last: bool) -> Generator[Batch, None, int]:
        """Decode in strides that halve on failure and double on success. Returns the bytes read."""
        at, stride = 0, len(data)
        while (at := _after_separator(data, at)) < len(data):
            if _ARRAY_END.match(data, at):
                self._closed = True
                break
            stop = _next_event(data, at + stride)
            try:
                batch = self._decoder.decode(data[at:stop])
            except NOT_JSON:
                if stop > _next_event(data, at):
                    stride = min(stride, stop - at) // 2
                    continue
                try:
                    mended, stop = self._one_event(data, at, is_last=is_last)
                except UnfinishedError:
                    break
                yield from mended
            else:
                yield batch
            at, stride = stop, 2 * (stop - at)
        return at

    def _one_event(self, data: bytes, at: int, *, is_last: bool) -> tuple[list[Batch], int]:
        try:
            mended = mend(data, at)
            batch = self._decoder.decode(mended.text)
        except (UnfinishedError, UnreadableError, *NOT_JSON) as error:
            return [], self._give_up(data, at, error, is_last=is_last)
        if mended.faults:
            self._faults |= mended.faults
            self._count("repaired", at)
        return [batch], mended.end

    def _give_up(self, data: bytes, at: int, error: Exception, *, is_last: bool) -> int:
        """Count an event as lost, and say where reading goes on."""
        if isinstance(error, UnfinishedError) and not is_last and len(data) - at <= MAX_EVENT_BYTES:
            raise error
        stop = _next_event(data, at)
        if stop - at > MAX_EVENT_BYTES:
            raise TruelapError(
                f"the event at byte {self._offset + at:,} is over {MAX_EVENT_BYTES:,} bytes long"
            )
        ends_file = is_last and stop == len(data)
        if ends_file and (end := re.search(rb"\}\s*+" + _ARRAY_END.pattern, data[at:])):
            self._count("damaged", at)
            return at + end.start() + 1
        self._count("cut-off" if ends_file else "damaged", at)
        return stop

    def _keep_trailer(self, data: bytes, at: int) -> None:
        self.trailer += data[at : at + max(_KEPT_OF_TRAILER - len(self.trailer), 0)]
        for found in _AN_EVENT.finditer(data, at):
            self._count("skipped", found.start())

    def _count(self, kind: str, at: int) -> None:
        self._damage[kind] += 1
        self._first_at.setdefault(kind, self._offset + at)


def _after_separator(data: bytes, at: int) -> int:
    found = _SEPARATOR.match(data, at)
    return found.end() if found else at


def _next_event(data: bytes, at: int) -> int:
    found = NEXT_EVENT.search(data, at)
    return found.end() if found else len(data)


def _header_values(outside: bytes) -> dict[str, Any]:
    """Pick single values from around the events, so that damage there costs no other."""
    text, values = outside.decode(errors="replace"), {}
    for found in _HEADER_KEYS.finditer(text):
        with suppress(ValueError, RecursionError):
            values[found[1]] = json.JSONDecoder().raw_decode(text, found.end())[0]
    return values
