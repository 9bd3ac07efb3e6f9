"""A file as a stream of chunks, whatever its compression."""

import codecs
import json
import os
import zlib
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import BinaryIO

from truelap.errors import TruelapError
from truelap.model.notes import Note

Progress = Callable[[int], None]
"""A callback that is told how many more bytes of a file have been read."""

CHUNK_BYTES = 1 << 19
GZIP_RATIO = 16
"""About how many times smaller a trace gets under gzip."""
_GZIP_MAGIC = b"\x1f\x8b"
_GZIP_CHUNK_BYTES = 1 << 16


class InputFile:
    """An open file as a format sees it: out of gzip, and read only once, as it may be a pipe."""

    def __init__(self, path: Path, file: BinaryIO, progress: Progress) -> None:
        self.path, self._file, self._progress = path, file, progress
        self.notes: list[Note] = []
        magic = file.read(len(_GZIP_MAGIC))
        self.is_gzip = magic == _GZIP_MAGIC
        stored = self._stored_chunks(magic)
        self._chunks = _gunzipped(stored, self.notes) if self.is_gzip else stored

    @cached_property
    def head(self) -> bytes:
        """The first megabyte of the content."""
        head, self._chunks = peek(self._chunks)
        return head

    def chunks(self) -> Iterator[bytes]:
        """Return the whole content, the head included, as a stream that can be read once."""
        return self._chunks

    def unpacked_size(self) -> int:
        """Return an estimate of the content's size in bytes."""
        return os.fstat(self._file.fileno()).st_size * (GZIP_RATIO if self.is_gzip else 1)

    def _stored_chunks(self, start: bytes) -> Iterator[bytes]:
        while chunk := start + self._file.read(_GZIP_CHUNK_BYTES if self.is_gzip else CHUNK_BYTES):
            self._progress(len(chunk))
            yield chunk
            start = b""


def peek(chunks: Iterator[bytes], size: int = 1 << 20) -> tuple[bytes, Iterator[bytes]]:
    """Return the first `size` bytes, and a stream that still starts with them."""
    taken, length = [], 0
    for chunk in chunks:
        taken.append(chunk)
        length += len(chunk)
        if length >= size:
            break
    return b"".join(taken)[:size], chain(taken, chunks)


def as_utf8(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Return JSON text in UTF-8, from any encoding that JSON has been allowed."""
    head, chunks = peek(chunks, 4)
    encoding = json.detect_encoding(head)
    if encoding.startswith("utf-8"):
        return chunks
    return (text.encode() for text in codecs.iterdecode(chunks, encoding, errors="replace"))


def _gunzipped(chunks: Iterator[bytes], notes: list[Note]) -> Iterator[bytes]:
    """Decompress a stream. Unlike `gzip.open`, this yields all that comes before a cut."""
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
