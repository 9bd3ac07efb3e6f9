"""Which of the user's lines, and which module, was running when.

Frameworks' own stack tracers give the line on which a function is defined, not the one
that is running. By default a sampler looks at each thread a few hundred times a second,
which places every long call for next to nothing. `--lines` traces every line instead.
"""

import json
import linecache
import os
import sys
import time
from collections.abc import Iterable
from pathlib import Path

from truelap.capture.process.imports import ImportWatcher
from truelap.capture.source import Source, whole_or_gone
from truelap.capture.sources.lines.marks import Mark
from truelap.capture.sources.lines.sampler import Sampler
from truelap.capture.sources.lines.tracer import Tracer

_FRAMEWORKS = ("torch", "jax", "onnxruntime")


class LinesSource(Source):
    """Waits for a framework, without which there is no operator to place."""

    MODULE = "sys"
    NAME = "lines"
    HAS_PROFILER = True

    _window: Path | None = None
    _recorder: Sampler | Tracer | None = None

    def attach(self) -> None:
        """Watch for the frameworks that are still to come."""
        self._ready = any(name in sys.modules for name in _FRAMEWORKS)
        arrived = self.safely(self._arrived)
        for name in () if self._ready else _FRAMEWORKS:
            self.patches.on_undo(ImportWatcher(name, lambda _: arrived()).stop)

    def open(self, window: Path) -> None:
        """Start, if there is a framework."""
        self._window = window
        if not self._ready or self._recorder:
            return
        if self.session.options.lines and sys.gettrace():
            self.session.note(
                "lines", "Lines were only sampled: a debugger or a coverage tool is tracing them."
            )
        traced = self.session.options.lines and not sys.gettrace()
        self._recorder = Tracer() if traced else Sampler()

    def close(self) -> None:
        """Write what was seen as Python frames, in PyTorch's dialect."""
        window, recorder = self._window, self._recorder
        self._window = self._recorder = None
        if window is None or recorder is None:
            return
        marks = recorder.stop()
        if recorder.is_full:
            message = f"Only the first {len(marks):,} lines run were recorded."
            self.session.note("lines", message, window)
        if marks:
            path = window / f"lines-{time.time_ns()}.json"
            with whole_or_gone(path), path.open("w") as file:
                file.writelines(_as_trace(marks))

    def forget(self) -> None:
        """A tracer goes on in a forked child, where a sampler's thread does not."""
        if isinstance(self._recorder, Tracer):
            self._recorder.stop()
        self._window = self._recorder = None

    def _arrived(self) -> None:
        self._ready = True
        if self._window:
            self.open(self._window)


def _as_trace(marks: list[Mark]) -> Iterable[str]:
    origin = min(mark.start for mark in marks)
    yield f'{{"schemaVersion": 1, "baseTimeNanoseconds": {origin}, "traceEvents": [\n'
    described: dict[object, str] = {}
    for tid, start, end, what in marks:
        if what not in described:
            fields = {"ph": "X", "cat": "python_function", "pid": os.getpid(), **_naming(what)}
            described[what] = json.dumps(fields)[:-1]
        times = f'"ts": {(start - origin) / 1000:.3f}, "dur": {(end - start) / 1000:.3f}'
        yield f'{described[what]}, "tid": {tid}, {times}}},\n'
    yield "{}]}"


def _naming(what: tuple[str, int] | str) -> dict[str, object]:
    if isinstance(what, str):
        return {"name": f"nn.Module: {what}"}
    filename, line = what
    source = f"{filename}:{line}"
    return {"name": linecache.getline(*what).strip() or source, "args": {"line": source}}
