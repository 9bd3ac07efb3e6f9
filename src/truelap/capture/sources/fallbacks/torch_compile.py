"""Records torch.compile: which calls ran as one graph, why others did not, and compile times.

No compiled function is wrapped, so one that was made before the profile is seen like any other.
Dynamo switches itself on and off around each call and each graph, and those switches are watched.
"""

import os
import re
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from inspect import isbuiltin
from traceback import FrameSummary, StackSummary
from types import CodeType, FrameType, ModuleType
from typing import Any

from truelap.base.user_code import is_user_file, user_line
from truelap.capture.process.patches import Around
from truelap.capture.process.stacks import hide_from_dynamo
from truelap.capture.source import SourceContext
from truelap.capture.sources.fallbacks.bypassed import BypassedCalls
from truelap.capture.sources.fallbacks.recorder import (
    Compilation,
    FallbackSource,
    Mark,
    System,
    mark,
)
from truelap.model.fallbacks import TORCH_COMPILE, Outcome

_SWITCHES = ("_callback_from_stance", "_maybe_set_eval_frame")
_WITHOUT_WRAPPER = "compiling counts as part of a call's time"
_Break = tuple[str, str | None]
"""A graph break's reason, and its `file:line`."""

_MAX_REASON_LENGTH = 240
_RESUME = re.compile(r"^torch_dynamo_resume_in_|_at_\d+$")
_EXPLANATION = re.compile(r"Explanation: (.+?)(?:\. (?=[A-Z])|\.?$)", re.MULTILINE)
_CAPTURE_FOLDER = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))


@dataclass
class _Call:
    frame_id: int
    name: str
    line: str | None
    began: Mark
    switched_off: bool
    callers_exception: BaseException | None
    """The exception that its caller was handling, to tell the call's own from."""
    switches: int = 0
    ran_graph: bool = False
    split: CodeType | None = None
    """The code that showed the function to be in pieces."""


class _Thread(threading.local):
    def __init__(self) -> None:
        self.calls: list[_Call] = []
        self.compiling = False


class _FrameOutcome:
    """The outcome of Dynamo's work on one frame. Create it before, and finish it after."""

    def __init__(self, dynamo: ModuleType) -> None:
        self._dynamo = dynamo
        self._known_breaks = len(_breaks(dynamo))
        self._known_records = _records(dynamo)[-1:]
        self.breaks: list[_Break] = []
        self.new_code: CodeType | None = None
        self.frame_id: str | None = None
        self.recompile_reason: str | None = None
        self.gave_up: str | None = None

    def finish(self, code: CodeType, result: Any) -> None:
        """Read the outcome. `result` is what Dynamo returned for `code`, or None if it raised."""
        self.new_code = getattr(getattr(result, "guarded_code", result), "code", None)
        found = _breaks(self._dynamo)[self._known_breaks :]
        self.breaks = list(dict.fromkeys(map(_as_break, found)))
        records = _records(self._dynamo)[-1:]
        if not records or any(records[0] is known for known in self._known_records):
            if is_user_file(code.co_filename) and (why := getattr(result, "skip_reason", None)):
                self.gave_up = _summary(why)
            return
        [record] = records
        self.frame_id = _frame_id(record)
        if why := getattr(record, "recompile_reason", None):
            self.recompile_reason = _summary(re.sub(r"^\d+/\d+: ", "", why))
        if why := getattr(record, "fail_reason", None):
            self.gave_up = _summary(why)
            if file := getattr(record, "fail_user_frame_filename", None):
                self.breaks.append((self.gave_up, f"{file}:{record.fail_user_frame_lineno}"))


class TorchCompileSource(FallbackSource):
    """Counts a call as accelerated if it ran compiled from end to end."""

    MODULE = "torch._dynamo"
    SYSTEM = System(TORCH_COMPILE, fast="compiled")

    def __init__(self, context: SourceContext, module: ModuleType) -> None:
        self._bypassed = BypassedCalls(self)
        super().__init__(context, module)

    def attach(self) -> None:
        """Patch whichever of the private hooks this version has."""
        self._thread = _Thread()
        self._breaks: dict[str, set[str]] = {}
        self._why_eager: dict[str, str] = {}
        self._split_code: set[CodeType] = set()
        self._frame_names: dict[str, str] = {}
        eval_frame = self.module.eval_frame
        if all(hasattr(eval_frame, name) for name in _SWITCHES):
            # An eager optimiser passes these in each step too, so no wrapper goes between.
            self._stance, self._switch = (getattr(eval_frame, name) for name in _SWITCHES)
            self.patches.replace(eval_frame, "_callback_from_stance", self._on_stance)
            self.patches.replace(eval_frame, "_maybe_set_eval_frame", self._on_switch)
            self._bypassed.attach(eval_frame)
        else:
            self.note_missing_hook("eval_frame switch", "calls are not counted or timed")
        if compiler := getattr(self.module.convert_frame, "CatchErrorsWrapper", None):
            self.patches.wrap(compiler, "__call__", self._on_compile)
        else:
            self.note_missing_hook("CatchErrorsWrapper", _WITHOUT_WRAPPER)
        if hasattr(self.module.exc, "filter_stack"):
            self.patches.wrap(self.module.exc, "filter_stack", _without_our_frames)
        with suppress(AttributeError):
            hide_from_dynamo(self.module)

    def detach(self) -> None:
        """Also hand over the models that never ran compiled, which only the end can tell."""
        self.attempt(self._bypassed.finish)
        self.attempt(self.flush)
        super().detach()

    def reset(self) -> None:
        """Also ignore the compilations that Dynamo recorded before now."""
        super().reset()
        self._bypassed.forget()
        self._counted_until_us = time.time_ns() // 1000

    def flush(self) -> None:
        """Also count backward graphs, which are compiled at first use, outside any call."""
        self._count_backward()
        super().flush()

    # Once a switch has turned Dynamo on, it would trace any function that is called. So the
    # switch itself is always the last call made.

    def _on_stance(self, *args: Any, **kwargs: Any) -> Any:
        callback, thread = self._stance(*args, **kwargs), self._thread
        # An eager program only ever asks for None, as its optimiser does in each step.
        if (thread.calls or args != (None,)) and not thread.compiling:
            self.guarded(self._start, sys._getframe(1), callback)
        return callback

    def _on_switch(self, *args: Any, **kwargs: Any) -> Any:
        calls = self._thread.calls
        if calls and calls[-1].frame_id == id(sys._getframe(1)):
            calls[-1].switches += 1
            if calls[-1].switches == 2:
                self.guarded(self._finish, calls.pop())
        return self._switch(*args, **kwargs)

    def _start(self, frame: FrameType, callback: object) -> None:
        calls = self._thread.calls
        if _is_compiled_call(frame):
            callee = _callee(frame)
            name, line = _function_name(callee), user_line(frame)
            self._bypassed.enter(callee)
            calls.append(_Call(id(frame), name, line, mark(), callback is None, sys.exception()))
        elif calls and (caller := frame.f_back) and _calls_a_graph(caller.f_code):
            call, code = calls[-1], caller.f_code
            call.ran_graph = True
            if not call.split and (code in self._split_code or _is_a_piece(caller, call.frame_id)):
                call.split = code

    def _finish(self, call: _Call) -> None:
        self._bypassed.leave()
        if sys.exception() is not call.callers_exception and not call.ran_graph:
            return  # It raised, perhaps in the compiler, so it took neither path.
        outcome, reason = Outcome.FALLBACK, None
        if call.switched_off:
            reason = "ran eagerly: the compiler's stance is force_eager"
        elif not call.ran_graph:
            if call.name not in self._why_eager:
                self._why_eager[call.name] = _earlier_failure(self.module, call.name)
            reason = f"ran eagerly: {self._why_eager[call.name]}"
        elif call.split:
            reason = self._why_split(call.name, call.split)
        else:
            outcome = Outcome.ACCELERATED
        self.record(call.name, outcome, call.began, reason=reason, line=call.line)

    def _why_split(self, name: str, code: CodeType) -> str | None:
        """Return why a function ran in pieces, or None if its breaks have rows of their own."""
        if name not in self._breaks:
            self._add_breaks(name, _breaks_in(self.module, code))
        if name in self._why_eager:
            return f"ran partly eagerly: {self._why_eager[name]}"
        return None if name in self._breaks else "graph break, from before the profile began"

    def _add_breaks(self, name: str, breaks: list[_Break]) -> None:
        for reason, line in breaks:
            known = self._breaks.setdefault(name, set())
            # A break in a helper is met again, in other words, as each frame around it is traced.
            if (line or reason) not in known:
                known.add(line or reason)
                self.record(name, Outcome.GRAPH_BREAK, None, reason=reason, line=line)

    def _on_compile(self, original: Around, /, *args: Any, **kwargs: Any) -> Any:
        if self._thread.compiling:
            return original(*args, **kwargs)
        began, compilation, result = mark(), self.guarded(_FrameOutcome, self.module), None
        self._thread.compiling = True
        try:
            result = original(*args, **kwargs)
            return result
        finally:
            self._thread.compiling = False
            if compilation:
                self.guarded(self._record_compilation, began, compilation, args[1].f_code, result)

    def _record_compilation(
        self, began: Mark, compilation: _FrameOutcome, code: CodeType, result: Any
    ) -> None:
        call = self._thread.calls[-1] if self._thread.calls else None
        name, line = (call.name, call.line) if call else (code.co_qualname, user_line())
        compilation.finish(code, result)
        self._add_breaks(name, compilation.breaks)
        if compilation.breaks and compilation.new_code:
            self._split_code.add(compilation.new_code)
        if compilation.gave_up:
            self._why_eager[name] = compilation.gave_up
        if compilation.frame_id:
            self._frame_names[compilation.frame_id] = name
        # Dynamo may trace a frame and then leave it alone. That is time, but no compilation.
        count = int(compilation.new_code is not None)
        reason = compilation.recompile_reason if count else None
        outcome = Outcome.RECOMPILE if reason else Outcome.COMPILE
        if count or compilation.frame_id:
            self.record(name, outcome, began, reason=reason, line=line, calls=count)
        self._count_backward()

    def _count_backward(self) -> None:
        """Count new backward compilations. Call it often: Dynamo keeps only its latest records."""
        with self._lock:
            for frame_id, start_us, end_us in _backward_compilations(self.module):
                if end_us > self._counted_until_us:
                    self._counted_until_us = end_us
                    name = self._frame_names.get(frame_id, "[backward]")
                    self.record_compilation(
                        Compilation(name, 1000 * start_us, 1000 * end_us, calls=0)
                    )


def _is_compiled_call(frame: FrameType) -> bool:
    """Return whether a frame is that of the function which `torch.compile` returns."""
    return frame.f_code.co_qualname.startswith("_TorchDynamoContext.__call__.")


def _callee(frame: FrameType) -> Any:
    """Return the function, method or module that a compiled call's frame is about to call."""
    target = frame.f_locals.get("fn")
    if getattr(target, "__name__", "") in ("_wrapped_call_impl", "_call_impl", "inner"):
        target = getattr(target, "__self__", getattr(target, "__wrapped__", target))
    return target.func if isinstance(target, partial) else target


def _function_name(target: Any) -> str:
    """Return a callee's name, such as `step` or `Net.forward`."""
    if name := getattr(target, "__name__" if isbuiltin(target) else "__qualname__", None):
        return str(name).rpartition("<locals>.")[2]
    return f"{type(target).__name__}.{'forward' if hasattr(target, 'forward') else '__call__'}"


def _calls_a_graph(code: CodeType) -> bool:
    """Return whether Dynamo rewrote this code to call a compiled graph."""
    return _uses(code.co_names, "__compiled_fn")


def _is_a_piece(frame: FrameType, call_id: int) -> bool:
    """Return whether a frame that calls a graph is only part of the call in frame `call_id`."""
    code = frame.f_code
    if code.co_name.startswith("torch_dynamo_resume_in") or _uses(code.co_names, "__resume_at"):
        return True
    outer = frame.f_back
    while outer and id(outer) != call_id:
        # Modules are called through frames of PyTorch's own, which are never compiled.
        if outer.f_globals.get("__name__") != "torch.nn.modules.module":
            return True
        outer = outer.f_back
    return False


def _breaks_in(dynamo: ModuleType, code: CodeType) -> list[_Break]:
    """Return the graph breaks that Dynamo remembers in a function that it compiled earlier."""
    place = (code.co_filename, _RESUME.sub("", code.co_name))
    found = (
        _as_break(known)
        for known in _breaks(dynamo)
        if place in ((frame.filename, _RESUME.sub("", frame.name)) for frame in known.user_stack)
    )
    return list(dict.fromkeys(found))


def _earlier_failure(dynamo: ModuleType, name: str) -> str:
    """Return why Dynamo gave a function up before the profile began, if it still remembers."""
    function = name.rpartition(".")[2]
    records = [it for it in _records(dynamo) if getattr(it, "co_name", None) == function]
    if records and (why := getattr(records[-1], "fail_reason", None)):
        return _summary(why)
    # Reaching the limit leaves no record of its own.
    if len(records) >= (limit := getattr(dynamo.config, "recompile_limit", sys.maxsize)):
        return f"it had reached Dynamo's recompile limit of {limit}"
    return "no compiled graph was run"


def _backward_compilations(dynamo: ModuleType) -> Iterator[tuple[str, int, int]]:
    """Yield the frame id, start and end (Unix microseconds) of each one that Dynamo remembers."""
    for record in _records(dynamo):
        is_backward = getattr(record, "is_forward", None) is False
        if is_backward and getattr(record, "end_time_us", None):
            yield _frame_id(record), record.start_time_us, record.end_time_us


def _without_our_frames(original: Around, stack: Sequence[FrameSummary]) -> Any:
    """Drop truelap's frames from the stack that Dynamo shows in its logs and errors."""
    theirs = (frame for frame in stack if not frame.filename.startswith(_CAPTURE_FOLDER))
    return original(StackSummary(theirs))


def _summary(message: str) -> str:
    """Return the first line of a long message of Dynamo's, and the start of its explanation."""
    if message.startswith("generic_jump"):
        return "Data-dependent branching: the condition is known only at run time"
    title = message.strip().partition("\n")[0].partition("  #")[0].strip()
    if explanation := _EXPLANATION.search(message):
        title = f"{title.rstrip('.')}: {explanation[1]}"
    elif title.endswith(":"):
        title = " ".join(message.strip().splitlines()[:2])
    return title if len(title) <= _MAX_REASON_LENGTH else f"{title[: _MAX_REASON_LENGTH - 1]}…"


@lru_cache(maxsize=4096)
def _uses(names: tuple[str, ...], prefix: str) -> bool:
    return any(name.startswith(prefix) for name in names)


def _as_break(found: Any) -> _Break:
    frames = found.user_stack
    stack = [frame for frame in frames if is_user_file(frame.filename)] or frames
    return _summary(found.reason), f"{stack[-1].filename}:{stack[-1].lineno}" if stack else None


def _breaks(dynamo: ModuleType) -> list[Any]:
    return getattr(dynamo.utils, "graph_break_reasons", [])


def _records(dynamo: ModuleType) -> list[Any]:
    return list(getattr(dynamo.utils, "get_compilation_metrics", list)())


def _frame_id(record: Any) -> str:
    return str(getattr(record, "compile_id", "")).partition("/")[0]
