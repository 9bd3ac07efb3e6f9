"""Records which of the user's lines, and which PyTorch module, was running when.

Frameworks' own stack tracers give the line on which a function is defined, not the one
that is running. By default a sampler looks at each thread a few hundred times a second,
which places every long call for next to nothing. `--lines` traces every line instead.
"""

import json
import linecache
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from time import time_ns
from types import FrameType
from typing import Any, NamedTuple

from truelap.base.user_code import is_user_file, outwards, user_frame
from truelap.capture.journal import removed_on_failure
from truelap.capture.process.imports import when_imported
from truelap.capture.process.stacks import never_compiled, thread_stacks
from truelap.capture.process.ticker import Ticker
from truelap.capture.source import Source

_FRAMEWORKS = ("torch", "jax", "onnxruntime")
_ONLY_SAMPLED = "Lines were only sampled: a debugger or a coverage tool is tracing them."
_DISTORTED = (
    "Tracing lines slowed the program. It slows plain Python far more than operators, so lines of "
    "plain Python rank higher than they should. Without --lines, lines are sampled instead."
)
_NOTICEABLE, _NOTICEABLE_NS = 0.05, 10_000_000
_MAX_MARKS = 500_000
_SAMPLE_PERIOD_S = 0.002
_NO_OPERATOR_NS = 1_500
"""A line as quick as this called no operator."""
_MAX_MERGED_NS = 100_000

Trace = Callable[[FrameType, str, Any], Any]


class _Mark(NamedTuple):
    """A stretch of Unix time that a thread spent on a line (file, number) or in a module (path)."""

    tid: int
    start: int
    end: int
    place: tuple[str, int] | str


def _as_trace(marks: list[_Mark]) -> Iterable[str]:
    """Yield the text of a trace, in PyTorch's dialect, with a Python frame for each mark."""
    origin = min(mark.start for mark in marks)
    yield f'{{"schemaVersion": 1, "baseTimeNanoseconds": {origin}, "traceEvents": [\n'
    described: dict[object, str] = {}
    for tid, start, end, place in marks:
        if place not in described:
            fields = {"ph": "X", "cat": "python_function", "pid": os.getpid()}
            described[place] = json.dumps(fields | _name_and_args(place))[:-1]
        times = f'"ts": {(start - origin) / 1000:.3f}, "dur": {(end - start) / 1000:.3f}'
        yield f'{described[place]}, "tid": {tid}, {times}}},\n'
    yield "{}]}"


def _name_and_args(place: tuple[str, int] | str) -> dict[str, object]:
    if isinstance(place, str):
        return {"name": f"nn.Module: {place}"}
    filename, line = place
    source = f"{filename}:{line}"
    return {"name": linecache.getline(*place).strip() or source, "args": {"line": source}}


class Sampler:
    """Samples from its creation. A call that waits releases the GIL, so it is seen on its line."""

    def __init__(self) -> None:
        self._marks: list[_Mark] = []
        self._ticker = Ticker(_SAMPLE_PERIOD_S, self._sample)

    @property
    def is_full(self) -> bool:
        """Whether sampling ended early."""
        return len(self._marks) >= _MAX_MARKS

    def stop(self) -> list[_Mark]:
        """Stop, and return each sample as a mark of no length."""
        self._ticker.stop()
        return self._marks

    def _sample(self) -> None:
        if self.is_full:
            return
        threads = threading.enumerate()
        stacks, now = thread_stacks([thread.ident for thread in threads]), time_ns()
        for thread, stack in zip(threads, stacks, strict=True):
            lines = ((code.co_filename, line) for code, line in stack)
            filename, number = next((line for line in lines if is_user_file(line[0])), ("", None))
            if thread.native_id and number:
                self._marks.append(_Mark(thread.native_id, now, now, (filename, number)))


class Tracer:
    """Traces from its creation: the calling thread, and threads that start later."""

    def __init__(self) -> None:
        self._marks: list[_Mark] = []
        self.is_full = False
        self.running = True
        self.began_ns, self.spent_ns = time_ns(), 0
        """`spent_ns` is the time inside the tracer's callbacks, which is part of its cost."""
        self._paths: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()
        self._threads: list[_ThreadTracer] = []
        here = self._follow_this_thread()
        here.move_to(user_frame())
        # A window can open inside a module, whose name those within it need.
        for frame in reversed(list(outwards(sys._getframe(1)))):
            if trace := here.on_call(frame, "call", None):
                frame.f_trace = trace
        threading.settrace(lambda *event: self._follow_this_thread().on_call(*event))

    def stop(self) -> list[_Mark]:
        """Stop, and return a mark for each stretch on one line and for each module call."""
        threading.settrace(None)
        for thread in self._threads:
            thread.move_to(None)
            thread.leave_modules()
            if sys.gettrace() == thread.on_call:
                sys.settrace(None)
        self.running = False
        return self._marks

    def add(self, mark: _Mark) -> None:
        """Keep a mark. Once there are too many, tracing stops."""
        self._marks.append(mark)
        if len(self._marks) >= _MAX_MARKS:
            self.is_full, self.running = True, False

    def path_of(self, module: Any, outer: str | None) -> str:
        """Return a module's dotted name. The outermost one that is called names those within it."""
        try:
            if module not in self._paths:
                prefix = f"{outer}.{type(module).__name__}" if outer else type(module).__name__
                for path, inner in module.named_modules(prefix=prefix):
                    self._paths.setdefault(inner, path)
            return self._paths[module]
        except Exception:
            return type(module).__name__

    def _follow_this_thread(self) -> "_ThreadTracer":
        self._threads.append(thread := _ThreadTracer(self))
        sys.settrace(thread.on_call)
        return thread


class _ThreadTracer:
    def __init__(self, tracer: Tracer) -> None:
        self._tracer, self._tid = tracer, threading.get_native_id()
        self._line: tuple[str, int] | None = None
        self._since = self._last_move = 0
        self._modules: list[tuple[str, int]] = []

    @never_compiled
    def on_call(self, frame: FrameType, event: str, _: object) -> Trace | None:
        if not self._tracer.running:
            sys.settrace(None)
            return None
        code = frame.f_code
        if is_user_file(code.co_filename):
            return self._in_users_code
        if code.co_qualname != "Module._call_impl":
            return None
        outer = self._modules[-1][0] if self._modules else None
        self._modules.append((self._tracer.path_of(frame.f_locals["self"], outer), time_ns()))
        frame.f_trace_lines = False
        return self._in_module

    @never_compiled
    def _in_users_code(self, frame: FrameType, event: str, _: object) -> Trace | None:
        if not self._tracer.running:
            return None
        if event == "line":
            self.move_to(frame)
        elif event == "return":
            self.move_to(user_frame(frame.f_back) if frame.f_back else None)
        return self._in_users_code

    def move_to(self, frame: FrameType | None) -> None:
        """End the mark of the current line, and begin one for the line that `frame` is on."""
        now = time_ns()
        # Quick lines merge into the next, so that a loop of plain Python leaves few marks.
        quick = now - self._last_move < _NO_OPERATOR_NS and now - self._since < _MAX_MERGED_NS
        if not (quick and frame):
            if self._line:
                self._tracer.add(_Mark(self._tid, self._since, now, self._line))
            self._since = now
        self._line = (frame.f_code.co_filename, frame.f_lineno) if frame else None
        self._last_move = time_ns()
        self._tracer.spent_ns += self._last_move - now

    def leave_modules(self) -> None:
        now = time_ns()
        for path, start in tuple(self._modules):
            self._tracer.add(_Mark(self._tid, start, now, path))

    @never_compiled
    def _in_module(self, frame: FrameType, event: str, _: object) -> Trace | None:
        if event == "return" and self._tracer.running:
            path, start = self._modules.pop()
            self._tracer.add(_Mark(self._tid, start, time_ns(), path))
        return self._in_module


class LinesSource(Source):
    """Waits for a framework, without which there is no operator to place."""

    MODULE = "sys"
    NAME = "lines"
    HAS_PROFILER = True

    _has_framework = False
    _window: Path | None = None
    _recorder: Sampler | Tracer | None = None

    def attach(self) -> None:
        """Watch for the first framework."""
        for name in _FRAMEWORKS:
            self.patches.on_undo(when_imported(name, partial(self.attempt, self._on_framework)))

    def open(self, window: Path) -> None:
        """Start the sampler or the tracer, once there is a framework."""
        self._window = window
        if not self._has_framework or self._recorder:
            return
        wants_tracer = self.context.options.lines
        if wants_tracer and sys.gettrace():
            self.context.note("lines", _ONLY_SAMPLED)
        self._recorder = Tracer() if wants_tracer and not sys.gettrace() else Sampler()

    def close(self) -> None:
        """Write what was seen as Python frames, in PyTorch's dialect."""
        window, recorder = self._window, self._recorder
        self._window = self._recorder = None
        if window is None or recorder is None:
            return
        marks = recorder.stop()
        if recorder.is_full:
            message = f"Only the first {len(marks):,} lines run were recorded."
            self.context.note("lines", message, window)
        if isinstance(recorder, Tracer) and recorder.spent_ns > max(
            _NOTICEABLE * (time_ns() - recorder.began_ns), _NOTICEABLE_NS
        ):
            self.context.note("overhead", _DISTORTED, window)
        if marks:
            path = window / f"lines-{time_ns()}.json"
            with removed_on_failure(path), path.open("w") as file:
                file.writelines(_as_trace(marks))

    def reset(self) -> None:
        """Stop a tracer, which goes on in a forked child. A sampler's thread does not."""
        if isinstance(self._recorder, Tracer):
            self._recorder.stop()
        self._window = self._recorder = None

    def _on_framework(self, _: object) -> None:
        self._has_framework = True
        if self._window:
            self.open(self._window)
