"""One call of a lap or a clock, with all that the quick paths leave out."""

import os
from collections.abc import Callable
from threading import get_native_id
from time import time_ns

from truelap.devices import nvtx
from truelap.timing import pending, tree
from truelap.timing.options import Options
from truelap.timing.steps import listeners, safe_point
from truelap.timing.stopwatch import Stopwatch
from truelap.timing.tally import Reading
from truelap.timing.watchers import Stretch, running, watchers


class Call:
    """Runs from `start` to `stop`, less the time from each `pause` to its `resume`.

    A lap is always in the tree. A clock, which has its own `record`, is there under a profile.
    """

    def __init__(
        self,
        name: str,
        options: Options,
        *,
        gpu: bool,
        record: Callable[[Reading], None] | None = None,
    ) -> None:
        self.reading: Reading | None = None
        self._name, self._options, self._record = name, options, record
        self._stopwatch = Stopwatch(options, gpu=gpu)
        self._frame: tree.Frame | None = None
        self._node: tree.Node | None = None
        self._stretch: Stretch | None = None
        self._end_range: Callable[[], object] | None = None
        self._watched_in: int | None = None

    def start(self) -> "Call":
        """Wait for earlier work, and begin."""
        if listeners:
            safe_point(is_step=False)
        self._stopwatch.prepare()
        if watchers:
            self._watched_in = os.getpid()
        if watchers or self._record is None:
            self._frame = tree.enter(self._name)
            self._node = self._frame[0]
        self._run()
        return self

    def take_over(self, began: float, frame: tree.Frame | None = None) -> "Call":
        """Stand for a call that began on a quick path, at this reading of `perf_counter`."""
        self._frame, self._node = frame, frame[0] if frame else None
        self._stopwatch.resume(round(began * 1e9))
        return self

    def resume(self) -> None:
        """Go on after a pause."""
        self._stopwatch.prepare()
        self._run()

    def pause(self) -> None:
        """Stop counting, once the work queued so far is done."""
        try:
            self._stopwatch.pause()
        finally:
            if stretch := self._stretch:
                self._stretch, now = None, time_ns()
                if running.pop(stretch, True) is None:
                    for watcher in tuple(watchers):
                        watcher.ended(stretch, now)
            if self._end_range:
                self._end_range()

    def stop(self) -> None:
        """End, and record now or when the timestamps are in."""
        try:
            self.pause()
        finally:
            if self._frame:
                tree.leave(self._frame)
        if self._stopwatch.has_timestamps:
            pending.add(self)
        else:
            self.resolve()

    def is_ready(self) -> bool:
        """Whether `resolve` would return at once."""
        return self._stopwatch.is_ready()

    def resolve(self) -> None:
        """Record the figures."""
        self.reading = reading = self._stopwatch.reading()
        if self._node:
            self._node.add(reading)
            # A call that spans a fork is the parent's.
            if watchers and self._watched_in == os.getpid():
                for watcher in tuple(watchers):
                    watcher.measured(self._node.path, reading)
        if self._record:
            self._record(reading)

    def _run(self) -> None:
        if self._options.nvtx:
            self._end_range = nvtx.open_range(self._name)
        if watchers:
            self._stretch = stretch = Stretch(self._name, get_native_id(), time_ns())
            running[stretch] = None
            for watcher in tuple(watchers):
                watcher.began(stretch)
        self._stopwatch.resume()
