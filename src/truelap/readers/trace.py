"""One trace file, of any dialect, to a recording."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from truelap.errors import TruelapError, unreadable
from truelap.model.notes import Note
from truelap.model.recording import Recording
from truelap.readers.chunks import GZIP, PACKS_BY, Progress, as_utf8, peek, unpacked
from truelap.readers.formats.chrome import DIALECTS, jax
from truelap.readers.formats.xplane import looks_like_xplane, read_xplane
from truelap.readers.json.stream import read_json
from truelap.readers.workers import is_worker

_HEAD_BYTES = 1 << 20
_WORTH_WORKERS = 48 << 20
_OTHER_FORMATS = {
    b"version https://git-lfs": "is a Git LFS pointer, not the trace; run `git lfs pull`",
    b"BZh": "is compressed with bzip2; unpack it first",
    b"\xfd7zXZ": "is compressed with xz; unpack it first",
    b"\x28\xb5\x2f\xfd": "is compressed with Zstandard; unpack it first",
    b"SQLite format 3": "is an SQLite database; export it as a Chrome trace",
}


def read_trace(path: Path, progress: Progress = lambda _: None) -> Recording:
    """Read a Chrome trace or an `.xplane.pb` file, going by its content and not its name."""
    notes: list[Note] = []
    try:
        with path.open("rb") as file:
            worth_it = _WORTH_WORKERS // (PACKS_BY if file.peek(2).startswith(GZIP) else 1)
            parallel = os.fstat(file.fileno()).st_size >= worth_it and not is_worker()
            recording = _read(unpacked(file, notes, progress), parallel=parallel)
    except OSError as error:
        raise unreadable(path, error) from error
    except TruelapError as error:
        raise TruelapError(f"{path}: {error}") from error
    return replace(recording, notes=(*notes, *recording.notes))


def _read(chunks: Iterator[bytes], *, parallel: bool) -> Recording:
    head, chunks = peek(chunks, _HEAD_BYTES)
    if not head.strip():
        raise TruelapError("is empty; the profiler may have stopped before it wrote the trace")
    if looks_like_xplane(head):
        return jax.translate(read_xplane(b"".join(chunks), jax.WANTED))
    for magic, complaint in _OTHER_FORMATS.items():
        if head.startswith(magic):
            raise TruelapError(complaint)
    head, chunks = peek(as_utf8(chunks), _HEAD_BYTES)
    if not head.removeprefix(b"\xef\xbb\xbf").lstrip().startswith((b"{", b"[")):
        raise TruelapError("is not a trace: expected JSON, gzip, .xplane.pb or .truelap")
    dialect = next(dialect for dialect in DIALECTS if dialect.recognises(head))
    return dialect.translate(read_json(chunks, dialect.WANTED, parallel=parallel))
