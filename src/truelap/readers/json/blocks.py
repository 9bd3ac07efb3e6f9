"""Cut the array of events into blocks at guessed boundaries, and decode them on all cores.

A block that starts at a true boundary and decodes has proved that it ends at one.
"""

import re
from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import BrokenExecutor, Future
from contextlib import suppress
from functools import cache
from itertools import chain

from truelap.errors import TruelapError
from truelap.readers.chunks import peek
from truelap.readers.json.batch import NOT_JSON, Batch, BatchDecoder, Wanted
from truelap.readers.json.repair import NEXT_EVENT
from truelap.readers.limits import EVENT_BYTES
from truelap.readers.workers import Workers, core_count

_START = rb"(?:\xef\xbb\xbf)?\s*+"
_BARE_ARRAY = re.compile(_START + rb"\[(?=\s*+(?:[{\]]|\Z))")
_ONE_A_LINE = re.compile(_START + rb'(?=\{[^\n\[]*?"ph"\s*+:)')
_EVENTS_KEY = re.compile(rb'"traceEvents"\s*+:\s*+\[')

_MOST_WORKERS = 4
"""With more, the process that feeds them is the slowest part."""
_BLOCKS_A_WORKER = 4
"""When each has this many to do, the process that feeds them decodes the next block itself."""
_MOST_BLOCKS_HELD = 64


def open_array(chunks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    """Split the stream just before its first event."""
    first, chunks = peek(chunks, 1 << 12)
    lines = _ONE_A_LINE.match(first)
    head, searched = bytearray(), 0
    for chunk in chunks:
        head += chunk
        if len(head) < len(first):
            continue
        if found := lines or _BARE_ARRAY.match(first) or _EVENTS_KEY.search(head, searched):
            rest: Iterator[bytes] = chain([bytes(head[found.end() :])], chunks)
            if lines:
                rest = (re.sub(rb"\}(\r?)\n\{", rb"},\1{", it) for it in rest)
            return bytes(head[: found.end()]), rest
        EVENT_BYTES.check(len(head))
        searched = max(len(head) - 256, 0)
    raise TruelapError('is not a trace: it has no "traceEvents" array')


def must_close(header: bytes) -> bool:
    """The format lets a bare array stay open, so that a program can append to it."""
    return b"traceEvents" in header


def blocks(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Recut chunks so that each probably holds whole events, or is too long to be one."""
    held: list[bytes | memoryview] = []
    size, limit = 0, EVENT_BYTES.value
    step = limit // 4 + 1
    for chunk in (whole[at : at + step] for whole in chunks for at in range(0, len(whole), step)):
        found = NEXT_EVENT.search(chunk)
        if found or size > limit:
            cut, view = found.end() if found else 0, memoryview(chunk)
            yield b"".join((*held, view[:cut]))
            held, size = [view[cut:]], len(chunk) - cut
        else:
            held.append(chunk)
            size += len(chunk)
    yield b"".join(held)


def decoded(
    blocks: Iterator[bytes], wanted: Wanted, *, parallel: bool
) -> Generator[tuple[bytes, Batch | None], None, None]:
    """Each block in order, with its events if it is nothing but whole, valid ones."""
    count = min(core_count() - 1, _MOST_WORKERS)
    workers = None
    if parallel and count:
        with suppress(OSError):
            workers = Workers(count, ahead=True)
    if workers is None:
        yield from ((block, decode(block, wanted)) for block in blocks)
        return

    def result(block: bytes, future: Future[Batch | None]) -> tuple[bytes, Batch | None]:
        with suppress(BrokenExecutor):
            return block, future.result()
        return block, decode(block, wanted)

    with workers:
        underway: deque[tuple[bytes, Future[Batch | None]]] = deque()
        for block in blocks:
            if sum(not it.done() for _, it in underway) < _BLOCKS_A_WORKER * count:
                future = workers.submit(decode, block, wanted)
            else:
                future = Future()
                future.set_result(decode(block, wanted))
            underway.append((block, future))
            while underway and (underway[0][1].done() or len(underway) > _MOST_BLOCKS_HELD):
                yield result(*underway.popleft())
        yield from (result(*pair) for pair in underway)


def decode(block: bytes, wanted: Wanted) -> Batch | None:
    """A block's events, unless it is damaged or a guess at its boundaries was wrong."""
    with suppress(*NOT_JSON):
        return decoder(wanted).decode(block)
    return None


@cache
def decoder(wanted: Wanted) -> BatchDecoder:
    """A process builds each dialect's decoder once."""
    return BatchDecoder(wanted)
