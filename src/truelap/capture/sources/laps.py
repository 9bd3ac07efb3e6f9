"""The program's own laps and clocks."""

import time
from collections import defaultdict, deque
from pathlib import Path
from threading import RLock

from truelap.capture.source import Source
from truelap.capture.spans import Span, append_spans, encodable
from truelap.model.kinds import LAP_TABLE, Kind
from truelap.model.stored.run_folder import WORKER_SPANS_NS
from truelap.timing import pending, tally
from truelap.timing.watchers import Stretch, Watcher, running, watch

_LAP = Kind.LAP.label


class LapSource(Source, Watcher):
    """Counts every lap, and keeps those that run during a window as spans."""

    MODULE = "truelap.timing"
    NAME = "laps"
    RECORDS = ("operators", "fallbacks")

    def attach(self) -> None:
        """Start counting."""
        self.forget()
        self.patches.on_undo(watch(self))

    def forget(self) -> None:
        """No window, and nothing counted."""
        self._lock = RLock()
        self._tallies: dict[tally.Path, tally.Tally] = defaultdict(tally.Tally)
        self._spans: deque[Span] = deque()
        self._window: Path | None = None
        self._opened_ns = 0

    def open(self, window: Path) -> None:
        """Keep spans, unless there are no operators to set them beside."""
        if not self.session.options.only:
            self._window, self._opened_ns = window, time.time_ns()

    def close(self) -> None:
        """Write the spans. A lap that is still running ends with the window."""
        for stretch in tuple(running):
            self.ended(stretch, self.session.windows.stopped_ns)
        self._write_spans()
        self._window = None
        pending.settle()

    def flush(self) -> None:
        """Hand over the calls counted since last time."""
        if not self._tallies and not self._spans:
            return
        with self._lock:
            tallies, self._tallies = self._tallies, defaultdict(tally.Tally)
        rows = [{"path": list(map(encodable, path)), **it.row()} for path, it in tallies.items()]
        if rows:
            self.session.add_rows(LAP_TABLE, rows)
        self._write_spans()

    def ended(self, stretch: Stretch, end_ns: int) -> None:
        """Keep its span."""
        session = self.session
        if self._window and not (
            session.is_worker and end_ns > session.started_ns + WORKER_SPANS_NS
        ):
            start_ns = max(stretch.start_ns, self._opened_ns)
            name = encodable(stretch.name)
            self._spans.append((_LAP, name, stretch.tid, start_ns, max(start_ns, end_ns)))

    def measured(self, path: tally.Path, reading: tally.Reading) -> None:
        """Count it."""
        with self._lock:
            self._tallies[path].add(reading)

    def _write_spans(self) -> None:
        with self._lock:
            spans = [self._spans.popleft() for _ in range(len(self._spans))]
        if window := self._window:
            append_spans(window, spans)
            self.session.windows.count_events(len(spans))
