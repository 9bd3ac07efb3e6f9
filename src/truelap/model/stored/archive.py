"""The `.truelap` file: a zip of Parquet tables and versioned JSON metadata."""

import io
import json
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO

import polars as pl

from truelap.errors import TruelapError, unreadable
from truelap.model.notes import Note
from truelap.model.recording import SPANS, TRACKS, Recording

VERSION = 1
CACHE = "cache"
_MANIFEST = "truelap.json"
_UNREADABLE = (
    zipfile.BadZipFile,
    zlib.error,
    pl.exceptions.PolarsError,
    EOFError,
    KeyError,
    NotImplementedError,
    OSError,
    TypeError,
    ValueError,
)


@dataclass(frozen=True, eq=False)
class Archive:
    """What a `.truelap` file holds. `kind` says which result it reopens as."""

    kind: str
    tables: Mapping[str, pl.DataFrame]
    notes: tuple[Note, ...]
    metadata: Mapping[str, Any]


def write_archive(archive: Archive, file: BinaryIO) -> None:
    """Write an archive in the current format."""
    manifest = {
        "version": VERSION,
        "kind": archive.kind,
        "tables": list(archive.tables),
        "notes": [asdict(note) for note in archive.notes],
        "metadata": archive.metadata,
    }
    with zipfile.ZipFile(file, "w") as zipped:
        zipped.writestr(_MANIFEST, json.dumps(manifest, indent=1))
        for name, table in archive.tables.items():
            zipped.writestr(f"{name}.parquet", as_parquet(table))


def is_archive(path: Path) -> bool:
    """Whether a file is named or built like a `.truelap` file."""
    try:
        if not path.is_file() or not path.stat().st_size:
            return False
        with path.open("rb") as file:
            return path.suffix == ".truelap" or file.read(2) == b"PK"
    except OSError as error:
        raise unreadable(path, error) from error


def read_archive(path: Path) -> Archive:
    """Open a `.truelap` file of this or any earlier format."""
    try:
        with zipfile.ZipFile(path) as zipped:
            if _MANIFEST not in zipped.namelist():
                raise TruelapError(f"{path}: is a zip, but no .truelap file; unpack it first")
            manifest = json.loads(zipped.read(_MANIFEST))
            if manifest["version"] > VERSION:
                raise TruelapError(
                    f"{path}: has format version {manifest['version']}, from a newer truelap; "
                    f"this one reads up to version {VERSION}, so upgrade it"
                )
            tables = {
                name: pl.read_parquet(zipped.read(f"{name}.parquet")).rechunk()
                for name in manifest["tables"]
            }
        notes = tuple(Note(note["kind"], note["message"]) for note in manifest["notes"])
        return Archive(manifest["kind"], tables, notes, dict(manifest["metadata"]))
    except _UNREADABLE as error:
        raise _damaged(path, error) from error


def pack(recording: Recording) -> Archive:
    """A recording, ready to be saved."""
    tables = {"spans": recording.spans, "tracks": recording.tracks, **recording.tables}
    return Archive("profile", tables, recording.notes, recording.metadata)


def unpack(archive: Archive, path: Path) -> Recording:
    """The recording that was saved at `path`."""
    if archive.kind != "profile":
        raise TruelapError(f"{path}: holds a {archive.kind}, not a profile; open it on its own")
    tables = dict(archive.tables)
    try:
        spans, tracks = tables.pop("spans").cast(SPANS), tables.pop("tracks").cast(TRACKS)
    except _UNREADABLE as error:
        raise _damaged(path, error) from error
    return Recording(spans, tracks, tables, archive.notes, archive.metadata)


def without_cache(saved: Recording) -> Recording:
    """The recording, less the results that were saved beside it."""
    return replace(
        saved,
        tables={name: it for name, it in saved.tables.items() if not name.startswith(f"{CACHE}.")},
        metadata={key: value for key, value in saved.metadata.items() if key != CACHE},
    )


def _damaged(path: Path, error: Exception) -> TruelapError:
    cause = str(error).partition("\n")[0]
    return TruelapError(f"{path}: is a damaged .truelap file ({cause}); copy or save it again")


def as_parquet(table: pl.DataFrame) -> bytes:
    """A table as a Parquet file holds it."""
    buffer = io.BytesIO()
    table.write_parquet(buffer)
    return buffer.getvalue()
