"""Reading Dynamo's frames, records and messages."""

import os
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from inspect import isbuiltin
from traceback import FrameSummary, StackSummary
from types import CodeType, FrameType, ModuleType
from typing import Any

from truelap.base.user_code import is_users
from truelap.capture.process.patches import Around

Break = tuple[str, str | None]
"""A graph break's reason, and its `file:line`."""

_LONGEST_REASON = 240
_RESUME = re.compile(r"^torch_dynamo_resume_in_|_at_\d+$")
_EXPLANATION = re.compile(r"Explanation: (.+?)(?:\. (?=[A-Z])|\.?$)", re.MULTILINE)
_CAPTURE = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))


def is_compiled_call(frame: FrameType) -> bool:
    """Whether a frame is that of the function which `torch.compile` returns."""
    return frame.f_code.co_qualname.startswith("_TorchDynamoContext.__call__.")


def function_name(frame: FrameType) -> str:
    """What such a frame is about to call: `step`, or `Net.forward` for a module."""
    target = frame.f_locals.get("fn")
    if getattr(target, "__name__", "") in ("_wrapped_call_impl", "_call_impl", "inner"):
        target = getattr(target, "__self__", getattr(target, "__wrapped__", target))
    target = target.func if isinstance(target, partial) else target
    if name := getattr(target, "__name__" if isbuiltin(target) else "__qualname__", None):
        return str(name).rpartition("<locals>.")[2]
    return f"{type(target).__name__}.{'forward' if hasattr(target, 'forward') else '__call__'}"


def calls_a_graph(code: CodeType) -> bool:
    """Whether Dynamo rewrote this code to call a compiled graph."""
    return _uses(code.co_names, "__compiled_fn")


def is_a_piece(frame: FrameType, call_id: int) -> bool:
    """Whether a frame that calls a graph is less than the whole of the call in frame `call_id`."""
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


class Compilation:
    """What came of one frame's passage through Dynamo. Make it before, and finish it after."""

    def __init__(self, dynamo: ModuleType) -> None:
        self._dynamo = dynamo
        self._known_breaks = len(_breaks(dynamo))
        self._known_records = _records(dynamo)[-1:]
        self.breaks: list[Break] = []
        self.new_code: CodeType | None = None
        self.frame_id: str | None = None
        self.recompile_reason: str | None = None
        self.gave_up: str | None = None

    def finish(self, code: CodeType, result: Any) -> None:
        """`result` is what Dynamo returned for `code`, or None if it raised."""
        self.new_code = getattr(getattr(result, "guarded_code", result), "code", None)
        found = _breaks(self._dynamo)[self._known_breaks :]
        self.breaks = list(dict.fromkeys(map(_as_break, found)))
        records = _records(self._dynamo)[-1:]
        if not records or any(records[0] is known for known in self._known_records):
            if is_users(code.co_filename) and (why := getattr(result, "skip_reason", None)):
                self.gave_up = summary(why)
            return
        [record] = records
        self.frame_id = _frame_id(record)
        if why := getattr(record, "recompile_reason", None):
            self.recompile_reason = summary(re.sub(r"^\d+/\d+: ", "", why))
        if why := getattr(record, "fail_reason", None):
            self.gave_up = summary(why)
            if file := getattr(record, "fail_user_frame_filename", None):
                self.breaks.append((self.gave_up, f"{file}:{record.fail_user_frame_lineno}"))


def breaks_in(dynamo: ModuleType, code: CodeType) -> list[Break]:
    """The breaks that Dynamo remembers in a function that it compiled earlier."""
    place = (code.co_filename, _RESUME.sub("", code.co_name))
    found = (
        _as_break(it)
        for it in _breaks(dynamo)
        if place in ((frame.filename, _RESUME.sub("", frame.name)) for frame in it.user_stack)
    )
    return list(dict.fromkeys(found))


def backward_compilations(dynamo: ModuleType) -> Iterator[tuple[str, int, int]]:
    """The frame, start and end, in Unix microseconds, of each that Dynamo still remembers."""
    for record in _records(dynamo):
        is_backward = getattr(record, "is_forward", None) is False
        if is_backward and getattr(record, "end_time_us", None):
            yield _frame_id(record), record.start_time_us, record.end_time_us


def without_our_frames(original: Around, stack: Sequence[FrameSummary]) -> Any:
    """Dynamo's logs and errors show the stack above it, which must read as it always does."""
    return original(StackSummary(it for it in stack if not it.filename.startswith(_CAPTURE)))


def summary(message: str) -> str:
    """The first line of one of Dynamo's long messages, and the start of its explanation."""
    if message.startswith("generic_jump"):
        return "Data-dependent branching: the condition is known only at run time"
    title = message.strip().partition("\n")[0].partition("  #")[0].strip()
    if explanation := _EXPLANATION.search(message):
        title = f"{title.rstrip('.')}: {explanation[1]}"
    elif title.endswith(":"):
        title = " ".join(message.strip().splitlines()[:2])
    return title if len(title) <= _LONGEST_REASON else f"{title[: _LONGEST_REASON - 1]}…"


@lru_cache(maxsize=4096)
def _uses(names: tuple[str, ...], prefix: str) -> bool:
    return any(name.startswith(prefix) for name in names)


def _as_break(found: Any) -> Break:
    stack = [it for it in found.user_stack if is_users(it.filename)] or found.user_stack
    return summary(found.reason), f"{stack[-1].filename}:{stack[-1].lineno}" if stack else None


def _breaks(dynamo: ModuleType) -> list[Any]:
    return getattr(dynamo.utils, "graph_break_reasons", [])


def _records(dynamo: ModuleType) -> list[Any]:
    return list(getattr(dynamo.utils, "get_compilation_metrics", list)())


def _frame_id(record: Any) -> str:
    return str(getattr(record, "compile_id", "")).partition("/")[0]
