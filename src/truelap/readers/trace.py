"""Read one file, in whichever registered format its content has."""

from dataclasses import replace
from pathlib import Path

from truelap.errors import TruelapError
from truelap.model.recording import Recording
from truelap.model.stored.archive import naming_errors
from truelap.readers.chunks import InputFile, Progress
from truelap.readers.formats import FileFormat, archive, chrome, xplane

FILE_FORMATS: tuple[FileFormat, ...] = (chrome, xplane, archive)
"""The last is tried first, so a new format can claim files that a more general one would take."""

_REFUSALS = {
    b"version https://git-lfs": "is a Git LFS pointer, not the trace; run `git lfs pull`",
    b"BZh": "is compressed with bzip2; unpack it first",
    b"\xfd7zXZ": "is compressed with xz; unpack it first",
    b"\x28\xb5\x2f\xfd": "is compressed with Zstandard; unpack it first",
    b"SQLite format 3": "is an SQLite database; export it as a Chrome trace",
}


def read_trace(path: Path, progress: Progress = lambda _: None) -> Recording:
    """Return the file's recording, or raise a `TruelapError` that names the file and the cause."""
    with naming_errors(path), path.open("rb") as opened:
        file = InputFile(path, opened, progress)
        for file_format in reversed(FILE_FORMATS):
            if file_format.recognises(file):
                recording = file_format.read(file)
                return replace(recording, notes=(*file.notes, *recording.notes))
        if not file.head.strip():
            raise TruelapError("is empty; the profiler may have stopped before it wrote the trace")
        for magic, complaint in _REFUSALS.items():
            if file.head.startswith(magic):
                raise TruelapError(complaint)
        *names, last = (file_format.NAME for file_format in FILE_FORMATS)
        raise TruelapError(f"is not a trace: expected {', '.join(names)} or {last}")
