"""Follow every line of the user's code, and every call of a PyTorch module."""

import sys
import threading
import weakref
from collections.abc import Callable
from time import time_ns
from types import FrameType
from typing import Any

from truelap.base.user_code import is_users, user_frame
from truelap.capture.process.stacks import intrudes, outwards
from truelap.capture.sources.lines.marks import MOST_MARKS, Mark

Trace = Callable[[FrameType, str, Any], Any]

_NO_OPERATOR_NS = 1_500
"""A line as quick as this called no operator."""
_LONGEST_BLUR_NS = 100_000


class Tracer:
    """Starts on creation, for this thread and those that start later."""

    def __init__(self) -> None:
        self.marks: list[Mark] = []
        self.is_full = False
        self.running = True
        self._paths: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()
        self._threads: list[_Thread] = []
        here = self._follow_this_thread()
        here.move_to(user_frame())
        # A window can open inside a module, whose name those within it need.
        for frame in reversed(list(outwards(sys._getframe(1)))):
            if trace := here.on_call(frame, "call", None):
                frame.f_trace = trace
        threading.settrace(lambda *event: self._follow_this_thread().on_call(*event))

    def stop(self) -> list[Mark]:
        """A mark for each stretch on one line, and each module call."""
        threading.settrace(None)
        for thread in self._threads:
            thread.move_to(None)
            thread.leave_modules()
            if sys.gettrace() == thread.on_call:
                sys.settrace(None)
        self.running = False
        return self.marks

    def add(self, mark: Mark) -> None:
        """Keep a mark. Once there are too many, tracing stops."""
        self.marks.append(mark)
        if len(self.marks) >= MOST_MARKS:
            self.is_full, self.running = True, False

    def path_of(self, module: Any, outer: str | None) -> str:
        """A module's dotted name. The outermost one that is called names those within it."""
        try:
            if module not in self._paths:
                name = type(module).__name__
                for path, inner in module.named_modules(
                    prefix=f"{outer}.{name}" if outer else name
                ):
                    self._paths.setdefault(inner, path)
            return self._paths[module]
        except Exception:
            return type(module).__name__

    def _follow_this_thread(self) -> "_Thread":
        self._threads.append(thread := _Thread(self))
        sys.settrace(thread.on_call)
        return thread


class _Thread:
    def __init__(self, tracer: Tracer) -> None:
        self._tracer, self._tid = tracer, threading.get_native_id()
        self._line: tuple[str, int] | None = None
        self._since = self._last_move = 0
        self._modules: list[tuple[str, int]] = []

    @intrudes
    def on_call(self, frame: FrameType, event: str, _: object) -> Trace | None:
        if not self._tracer.running:
            sys.settrace(None)
            return None
        code = frame.f_code
        if is_users(code.co_filename):
            return self.in_line
        if code.co_qualname != "Module._call_impl":
            return None
        outer = self._modules[-1][0] if self._modules else None
        self._modules.append((self._tracer.path_of(frame.f_locals["self"], outer), time_ns()))
        frame.f_trace_lines = False
        return self._in_module

    @intrudes
    def in_line(self, frame: FrameType, event: str, _: object) -> Trace | None:
        if not self._tracer.running:
            return None
        if event == "line":
            self.move_to(frame)
        elif event == "return":
            self.move_to(user_frame(frame.f_back) if frame.f_back else None)
        return self.in_line

    def move_to(self, frame: FrameType | None) -> None:
        now = time_ns()
        # Quick lines merge into the next, so that a loop of plain Python leaves few marks.
        quick = now - self._last_move < _NO_OPERATOR_NS and now - self._since < _LONGEST_BLUR_NS
        if not (quick and frame):
            if self._line:
                self._tracer.add(Mark(self._tid, self._since, now, self._line))
            self._since = now
        self._line = (frame.f_code.co_filename, frame.f_lineno) if frame else None
        self._last_move = time_ns()

    def leave_modules(self) -> None:
        now = time_ns()
        for path, start in tuple(self._modules):
            self._tracer.add(Mark(self._tid, start, now, path))

    @intrudes
    def _in_module(self, frame: FrameType, event: str, _: object) -> Trace | None:
        if event == "return" and self._tracer.running:
            path, start = self._modules.pop()
            self._tracer.add(Mark(self._tid, start, time_ns(), path))
        return self._in_module
