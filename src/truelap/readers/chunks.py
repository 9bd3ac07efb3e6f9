"""A file as a stream of UTF-8 chunks, whatever its compression and encoding."""

import codecs
import json
import zlib
from collections.abc import Callable, Iterator
from itertools import chain
from typing import BinaryIO

from truelap.errors import TruelapError
from truelap.model.notes import Note

Progress = Callable[[int], None]
"""Told how many more bytes of the file have been read."""

CHUNK_BYTES = 1 << 19
GZIP = b"\x1f\x8b"
PACKS_BY = 16
"""About how many times smaller a trace gets under gzip."""
_GZIP_STEP = 1 << 16


def unpacked(file: BinaryIO, notes: list[Note], progress: Progress) -> Iterator[bytes]:
    """The file's bytes, out of gzip if they are in it."""
    magic = file.read(len(GZIP))
    size = _GZIP_STEP if magic == GZIP else CHUNK_BYTES

    def chunks() -> Iterator[bytes]:
        chunk = magic + file.read(size)
        while chunk:
            progress(len(chunk))
            yield chunk
            chunk = file.read(size)

    return _gunzipped(chunks(), notes) if magic == GZIP else chunks()


def peek(chunks: Iterator[bytes], size: int) -> tuple[bytes, Iterator[bytes]]:
    """The first `size` bytes, and a stream that still starts with them."""
    taken, length = [], 0
    for chunk in chunks:
        taken.append(chunk)
        length += len(chunk)
        if length >= size:
            break
    return b"".join(taken)[:size], chain(taken, chunks)


def as_utf8(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """JSON text in UTF-8, from any encoding that JSON has been allowed."""
    head, chunks = peek(chunks, 4)
    encoding = json.detect_encoding(head)
    if encoding.startswith("utf-8"):
        return chunks
    return (text.encode() for text in codecs.iterdecode(chunks, encoding, errors="replace"))


def _gunzipped(chunks: Iterator[bytes], notes: list[Note]) -> Iterator[bytes]:
    """Unlike `gzip.open`, this gives all that comes before a cut."""
    member, total, begun = zlib.decompressobj(zlib.MAX_WBITS | 16), 0, False
    try:
        for chunk in chunks:
            packed = chunk if begun else chunk.lstrip(b"\0")
            while packed:
                data = member.decompress(packed, CHUNK_BYTES)
                packed, begun, total = member.unconsumed_tail, True, total + len(data)
                yield data
                if member.eof:
                    packed, begun = member.unused_data.lstrip(b"\0"), False
                    member = zlib.decompressobj(zlib.MAX_WBITS | 16)
        yield member.flush()
    except zlib.error as error:
        if not total:
            raise TruelapError(f"is a damaged gzip file ({error}); copy it again") from error
        message = f"The gzip data is corrupt ({error}): events may be missing or altered."
        notes.append(Note("damaged", message))
    else:
        if begun:
            notes.append(Note("cut-off", f"The gzip data stops early, after {total:,} bytes."))
