"""The file to which one process appends what it records."""

import json
import os
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from truelap.capture.process.identity import warn
from truelap.model.fallbacks import CALLS
from truelap.model.kinds import LAP_TABLE
from truelap.model.stored.run_folder import JOURNAL, PROCESS_PREFIX, WINDOW_PREFIX, records
from truelap.timing.tally import Tally

Row = dict[str, Any]

_SLACK_BYTES = 1 << 20


class Journal:
    """A record is on disk once written. No file stays open, for the program to close."""

    def __init__(self, run: Path) -> None:
        self.run = run
        self.folder = run / f"{PROCESS_PREFIX}{os.getpid()}-{time.time_ns()}"
        self.has_begun = self.is_broken = False
        self._held: list[str] = []
        self._lock = threading.RLock()
        self._size = self._folded_size = 0

    def write(self, record: str, **fields: object) -> None:
        """Append a record, after any that were held back."""
        with self._lock:
            self._held.append(_line(record=record, **fields))
            self.begin()

    def mention(self, record: str, **fields: object) -> None:
        """Append a record that is not worth a file: most processes never record anything."""
        with self._lock:
            self._held.append(_line(record=record, **fields))
            if self.has_begun:
                self.begin()

    def begin(self) -> None:
        """Write what was held back."""
        with self._lock:
            text, self._held, self.has_begun = "".join(self._held), [], True
            self._size += len(text)
            self._try(lambda: self._append(text))

    def new_window(self) -> Path:
        """An empty folder for a window's traces."""
        window = self.folder / f"{WINDOW_PREFIX}{time.time_ns()}"
        for folder in (self.folder, window):
            self._try(partial(folder.mkdir, exist_ok=True))
        return window

    def keep_small(self) -> None:
        """Add up the rows of many flushes, so that hours take no more room than minutes."""
        with self._lock:
            if self._size > 2 * self._folded_size + _SLACK_BYTES:
                self._try(self._fold)

    def fail(self, error: OSError) -> None:
        """Write no more. A run that has been reported and removed needs no warning."""
        if not self.is_broken and self.run.exists():
            warn(f"recording has stopped, and the program goes on: {error}")
        self.is_broken = True

    def _try(self, action: Callable[[], object]) -> None:
        try:
            if not self.is_broken:
                action()
        except OSError as error:
            self.fail(error)

    def _append(self, text: str) -> None:
        self.folder.mkdir(exist_ok=True)
        with (self.folder / JOURNAL).open("a") as file:
            file.write(text)

    def _fold(self) -> None:
        path, draft = self.folder / JOURNAL, self.folder / "draft"
        lines: list[str] = []
        tables: dict[str, list[Row]] = defaultdict(list)
        for record in records(path):
            if record["record"] == "rows" and record["table"] in _SUMS:
                tables[record["table"]] += record["rows"]
            else:
                lines.append(_line(**record))
        for name, rows in tables.items():
            lines.append(_line(record="rows", table=name, rows=list(_SUMS[name](rows))))
        self._size = self._folded_size = draft.write_text("".join(lines))
        draft.replace(path)


def _line(**record: object) -> str:
    return json.dumps(record) + "\n"


def _summed_laps(rows: Iterable[Row]) -> Iterator[Row]:
    tallies: dict[tuple[str, ...], Tally] = defaultdict(Tally)
    for row in rows:
        tallies[tuple(row["path"])].add_row(row)
    return ({"path": path, **tally.row()} for path, tally in tallies.items())


def _summed_calls(rows: Iterable[Row]) -> Iterator[Row]:
    sums: dict[tuple[tuple[str, object], ...], Counter[str]] = defaultdict(Counter)
    for row in rows:
        figures = {name: row.pop(name) for name in ("calls", "ns")}
        sums[tuple(row.items())].update(figures)
    return (dict(key) | dict(figures) for key, figures in sums.items())


_SUMS = {LAP_TABLE: _summed_laps, CALLS: _summed_calls}
