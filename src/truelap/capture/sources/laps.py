"""The program's own laps and clocks."""

import json
import time
from array import array
from pathlib import Path
from threading import RLock

from truelap.capture.source import Source
from truelap.model.laps import LAP_SPANS, LAP_TABLE
from truelap.timing import pending, tally
from truelap.timing.watchers import Stretch, Watcher, running, watch

MOST_SPANS = 500_000


class LapSource(Source, Watcher):
    """Counts every lap, and keeps those that run during a window as spans."""

    MODULE = "truelap.timing"
    RECORDS = ("operators", "fallbacks")

    _spans: "_Spans | None" = None

    def attach(self) -> None:
        """Start counting."""
        self._lock = RLock()
        self._tallies: dict[tally.Path, tally.Tally] = {}
        self.patches.on_undo(watch(self))

    def open(self, window: Path) -> None:
        """Keep spans, unless there are no operators to set them beside."""
        if not self.session.options.only:
            self._spans = _Spans(window / LAP_SPANS)

    def close(self) -> None:
        """Write the spans. A lap that is still running ends with the window."""
        spans, self._spans = self._spans, None
        if spans:
            now = time.time_ns()
            for stretch in tuple(running):
                spans.add(stretch, now)
            spans.write()
            if spans.is_full:
                self.session.note(
                    "laps-capped",
                    f"Only the first {MOST_SPANS:,} laps of a window are on its timeline. "
                    "The table of laps counts them all.",
                )
        pending.settle()

    def flush(self) -> None:
        """Hand over the calls counted since last time."""
        with self._lock:
            tallies, self._tallies = self._tallies, {}
        rows = [{"path": list(map(_valid, path)), **it.row()} for path, it in tallies.items()]
        if rows:
            self.session.add_rows(LAP_TABLE, rows)

    def ended(self, stretch: Stretch, end_ns: int) -> None:
        """Keep its span."""
        if spans := self._spans:
            spans.add(stretch, end_ns)

    def measured(self, path: tally.Path, reading: tally.Reading) -> None:
        """Count it. A forked child may have inherited the lock held, and has its own source."""
        if self.session.is_ours:
            with self._lock:
                if path not in self._tallies:
                    self._tallies[path] = tally.Tally()
                self._tallies[path].add(reading)


class _Spans:
    """One window's spans. Adding takes no lock: each step is atomic."""

    def __init__(self, path: Path) -> None:
        self.is_full = False
        self._path, self._opened = path, time.time_ns()
        self._names: dict[str, str] = {}
        self._numbers = array("q")

    def add(self, stretch: Stretch, end_ns: int) -> None:
        if len(self._numbers) >= 4 * MOST_SPANS:
            self.is_full = True
            return
        name = self._names.setdefault(stretch.name, stretch.name)
        start_ns = max(stretch.start_ns, self._opened)
        self._numbers.extend((id(name), stretch.tid, start_ns, max(start_ns, end_ns)))

    def write(self) -> None:
        if numbers := self._numbers[:]:
            names = {id(name): _valid(name) for name in tuple(self._names)}
            with self._path.open("wb") as file:
                file.write(json.dumps(list(names.items())).encode() + b"\n")
                numbers.tofile(file)


def _valid(name: str) -> str:
    """A name made from a file's can hold half a character, which no table can."""
    return name.encode(errors="backslashreplace").decode()
