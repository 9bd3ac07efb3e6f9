"""What one process's journal says."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import polars as pl

from truelap.model.notes import Note
from truelap.model.stored.run_folder import JOURNAL, Window, records


@dataclass
class Process:
    """All but its rows, which are read only when they are wanted."""

    folder: Path
    pid: int = 0
    rank: int | None = None
    is_worker: bool = False
    has_ended: bool = False
    last_seen_ns: int = 0
    steps: int = 0
    windows: list[Window] = field(default_factory=list)
    notes: list[tuple[Note, str | None]] = field(default_factory=list)
    """Each with the folder of the window that it is about, if it is about one."""
    versions: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, journal: Path) -> "Process":
        """A record that makes no sense is passed over, like half a line."""
        process = cls(journal.parent, last_seen_ns=journal.stat().st_mtime_ns)
        for record in records(journal):
            with suppress(KeyError, TypeError, ValueError):
                process._take(record.pop("record"), record)
        return process

    def tables(self) -> dict[str, pl.DataFrame]:
        """Its laps, its fallbacks, and whatever else its sources have counted."""
        rows: dict[str, list[dict[str, Any]]] = defaultdict(list)
        for record in records(self.folder / JOURNAL):
            if record.get("record") == "rows":
                rows[record["table"]] += (row | {"pid": str(self.pid)} for row in record["rows"])
        return {name: pl.DataFrame(it, infer_schema_length=None) for name, it in rows.items()}

    def _take(self, kind: str, fields: dict[str, Any]) -> None:
        match kind:
            case "start":
                self.pid, self.rank, self.is_worker = (
                    fields[it] for it in ("pid", "rank", "worker")
                )
            case "rank":
                self.rank = fields["rank"]
            case "promoted":
                self.is_worker = False
            case "note":
                self.notes.append((Note(fields["kind"], fields["message"]), fields.get("window")))
            case "versions":
                self.versions |= fields["versions"]
            case "window":
                self.windows.append(Window(**fields))
            case "end":
                self.last_seen_ns, self.steps = fields["end_ns"], fields["steps"]
                self.has_ended = True
