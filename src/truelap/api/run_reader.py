"""Reads and analyses a block's run as soon after its end as two cores allow.

    program   stop   │ write the trace │ free the profiler, import │ print
    worker    import │ decode it       │ analyse                   │ end

A profiler holds the GIL while it stops and writes, so only another process can use that time.
"""

import pickle
import sys
from contextlib import suppress
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from truelap.analysis.view import View
from truelap.base.machine import usable_cores

if TYPE_CHECKING:
    from truelap.analysis.core.analysis import Analysis
    from truelap.readers.json.follower import Follower
    from truelap.readers.workers import Worker

_MIN_EVENTS = 150_000
"""With fewer, the trace is written before the worker is ready for it."""
_TO_REPORT = ("truelap.analysis.ranks.merged", "truelap.render.profile", "numpy.ma")
"""Polars imports the last of these when it is first given an array."""
_TO_DELIVER = (
    "truelap.api.peaks",
    "truelap.render.formats.notebook",
    "truelap.render.formats.terminal",
)


class RunReader:
    """Reads one run, for a report in `view` if there is one. A small run needs no worker."""

    def __init__(self, run: Path, view: View | None) -> None:
        self._run, self._view = run, view
        self._worker: Worker | None = None
        self.spent: list[object] = []
        """What takes long to free, and so is freed while the worker reads."""

    def prepare(self, events: int) -> None:
        """Start the worker if so many events repay it. A program that has failed gets none."""
        if events >= _MIN_EVENTS and usable_cores() > 1 and sys.exception() is None:
            from truelap.readers.workers import Worker

            with suppress(OSError):
                self._worker = Worker()
                self._worker.send(partial(_get_ready, self._run))

    def read(self) -> "Analysis":
        """Return the run's analysis. If the worker fails, this process does its job."""
        if self._worker:
            with suppress(Exception):
                return self._from_worker(self._worker)
        self.spent.clear()
        return _analysis(self._run)

    def close(self) -> None:
        """Wait for the worker's process to end."""
        self.spent.clear()
        if self._worker:
            self._worker.end()

    def _from_worker(self, worker: "Worker") -> "Analysis":
        worker.send(partial(_pickled_analysis, self._run, self._view))
        self.spent.clear()
        for module in (*_TO_REPORT, *_TO_DELIVER):
            import_module(module)
        _, (failed, outcome) = worker.receive(), worker.receive()
        worker.kill()
        if failed:
            raise outcome
        analysis: Analysis = pickle.loads(outcome)
        return analysis


def _analysis(run: Path) -> "Analysis":
    from truelap.analysis.ranks.merged import analyse
    from truelap.readers.formats.run import read_run

    return analyse(read_run(run))


def _get_ready(run: Path) -> None:
    for module in (*_TO_REPORT, "truelap.readers.formats.run"):
        import_module(module)
    _follower(run)


@cache
def _follower(run: Path) -> "Follower":
    from truelap.readers.json.follower import Follower

    return Follower(run)


def _pickled_analysis(run: Path, view: View | None) -> bytes:
    """Return the analysis with a report's tables. Only the importing thread may unpickle it."""
    from truelap.analysis.snapshot import with_small_tables
    from truelap.readers.json.helpers import helped_by
    from truelap.render.profile import profile_document

    _follower(run).finish()
    with helped_by(_follower(run)):
        analysis = _analysis(run)
    if view and not analysis.is_merged:
        profile_document(analysis, view)
        analysis = with_small_tables(analysis)
    return pickle.dumps(analysis, pickle.HIGHEST_PROTOCOL)
