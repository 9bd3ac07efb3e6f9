"""What truelap's Chrome traces carry beside their events, so that they read back exactly."""

import base64
import io
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import polars as pl

from truelap.errors import TruelapError
from truelap.model.notes import Note
from truelap.model.recording import SPANS, TRACKS, Recording

KEY = "truelapRecording"
VERSION = 1


def to_header(recording: Recording) -> dict[str, Any]:
    """All of a recording but its spans, of which only the columns' types are kept."""
    tables = {"spans": recording.spans.clear(), "tracks": recording.tracks, **recording.tables}
    return {
        "version": VERSION,
        "notes": [asdict(note) for note in recording.notes],
        "metadata": dict(recording.metadata),
        "tables": {name: _as_text(table) for name, table in tables.items()},
    }


def from_header(header: Mapping[str, Any]) -> Recording:
    """The recording that `to_header` described, with no spans yet."""
    try:
        if header["version"] > VERSION:
            raise TruelapError("was exported by a newer truelap; upgrade this one to read it")
        tables = {
            name: pl.read_parquet(base64.b64decode(text)).rechunk()
            for name, text in header["tables"].items()
        }
        spans, tracks = tables.pop("spans").cast(SPANS), tables.pop("tracks").cast(TRACKS)
        notes = tuple(Note(note["kind"], note["message"]) for note in header["notes"])
        return Recording(spans, tracks, tables, notes, dict(header["metadata"]))
    except (pl.exceptions.PolarsError, AttributeError, KeyError, TypeError, ValueError) as error:
        raise TruelapError(f'has a damaged "{KEY}" entry; export it again') from error


def _as_text(table: pl.DataFrame) -> str:
    """Parquet in Base64, since JSON would lose the columns' types."""
    buffer = io.BytesIO()
    table.write_parquet(buffer)
    return base64.b64encode(buffer.getvalue()).decode()
