"""torch.compile: which calls ran as one graph, which did not and why, and what compiling cost.

No compiled function is wrapped, so one that was made before the profile is seen like any other.
Dynamo switches itself on and off around each call and each graph, and those switches are watched.
"""

import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import Any

from truelap.base.user_code import user_line
from truelap.capture.process.patches import Around
from truelap.capture.process.stacks import hide_intruders
from truelap.capture.sources.fallbacks import dynamo
from truelap.capture.sources.fallbacks.recorder import FallbackSource, Mark, System, mark
from truelap.model.fallbacks import TORCH_COMPILE, Outcome

_SWITCHES = ("_callback_from_stance", "_maybe_set_eval_frame")


@dataclass
class _Call:
    frame_id: int
    name: str
    line: str | None
    began: Mark
    switched_off: bool
    handling: BaseException | None
    """The exception that its caller was handling, to tell the call's own from."""
    switches: int = 0
    ran_graph: bool = False
    split: CodeType | None = None
    """The code that showed the function to be in pieces."""


class _Thread(threading.local):
    def __init__(self) -> None:
        self.calls: list[_Call] = []
        self.compiling = False


class TorchCompileSource(FallbackSource):
    """A call is accelerated if it ran compiled from end to end."""

    MODULE = "torch._dynamo"
    SYSTEM = System(TORCH_COMPILE, fast="compiled")

    def attach(self) -> None:
        """Take whichever of the private hooks this version has."""
        with suppress(AttributeError):
            hide_intruders(self.module)
        self._thread = _Thread()
        self._breaks: dict[str, set[str]] = {}
        self._why_eager: dict[str, str] = {}
        self._split_code: set[CodeType] = set()
        self._frame_names: dict[str, str] = {}
        eval_frame = self.module.eval_frame
        if all(hasattr(eval_frame, name) for name in _SWITCHES):
            self.patches.wrap(eval_frame, "_callback_from_stance", self._starting)
            self.patches.wrap(eval_frame, "_maybe_set_eval_frame", self._switching)
        else:
            self.note_change("eval_frame switch", "calls are not counted or timed")
        if compiler := getattr(self.module.convert_frame, "CatchErrorsWrapper", None):
            self.patches.wrap(compiler, "__call__", self._compiling)
        else:
            self.note_change("CatchErrorsWrapper", "compiling counts as part of a call's time")
        if hasattr(self.module.exc, "filter_stack"):
            self.patches.wrap(self.module.exc, "filter_stack", dynamo.without_our_frames)

    def forget(self) -> None:
        """Dynamo's own records from before now are not ours to count."""
        super().forget()
        self._counted_until_us = time.time_ns() // 1000

    def flush(self) -> None:
        """Add what was compiled outside any call."""
        self._count_backward()
        super().flush()

    # Once a switch has turned Dynamo on, it would trace any function that is called. So the
    # switch itself is always the last call made.

    def _starting(self, original: Around, /, *args: Any, **kwargs: Any) -> Any:
        callback = original(*args, **kwargs)
        if not self._thread.compiling:
            self.guarded(self._start, sys._getframe(2), callback)
        return callback

    def _switching(self, original: Around, /, *args: Any, **kwargs: Any) -> Any:
        calls = self._thread.calls
        if calls and calls[-1].frame_id == id(sys._getframe(2)):
            calls[-1].switches += 1
            if calls[-1].switches == 2:
                self.guarded(self._finish, calls.pop())
        return original(*args, **kwargs)

    def _start(self, frame: FrameType, callback: object) -> None:
        calls = self._thread.calls
        if dynamo.is_compiled_call(frame):
            name, line = dynamo.function_name(frame), user_line(frame)
            calls.append(_Call(id(frame), name, line, mark(), callback is None, sys.exception()))
        elif calls and (caller := frame.f_back) and dynamo.calls_a_graph(caller.f_code):
            call, code = calls[-1], caller.f_code
            call.ran_graph = True
            if not call.split and (
                code in self._split_code or dynamo.is_a_piece(caller, call.frame_id)
            ):
                call.split = code

    def _finish(self, call: _Call) -> None:
        if sys.exception() is not call.handling and not call.ran_graph:
            return  # It raised, perhaps in the compiler, so it took neither path.
        outcome, reason = Outcome.FALLBACK, None
        if call.switched_off:
            reason = "ran eagerly: the compiler's stance is force_eager"
        elif not call.ran_graph:
            reason = f"ran eagerly: {self._why_eager.get(call.name, 'no compiled graph was run')}"
        elif call.split:
            reason = self._why_split(call.name, call.split)
        else:
            outcome = Outcome.ACCELERATED
        self.record(call.name, outcome, call.began, reason=reason, line=call.line)

    def _why_split(self, name: str, code: CodeType) -> str | None:
        """Nothing, where the breaks have rows of their own."""
        if name not in self._breaks:
            self._add_breaks(name, dynamo.breaks_in(self.module, code))
        if name in self._why_eager:
            return f"ran partly eagerly: {self._why_eager[name]}"
        return None if name in self._breaks else "graph break, from before the profile began"

    def _add_breaks(self, name: str, breaks: list[dynamo.Break]) -> None:
        for reason, line in breaks:
            known = self._breaks.setdefault(name, set())
            # A break in a helper is met again, in other words, as each frame around it is traced.
            if (line or reason) not in known:
                known.add(line or reason)
                self.record(name, Outcome.GRAPH_BREAK, None, reason=reason, line=line)

    def _compiling(self, original: Around, /, *args: Any, **kwargs: Any) -> Any:
        if self._thread.compiling:
            return original(*args, **kwargs)
        began, watch, result = mark(), self.guarded(dynamo.Compilation, self.module), None
        self._thread.compiling = True
        try:
            result = original(*args, **kwargs)
            return result
        finally:
            self._thread.compiling = False
            if watch:
                self.guarded(self._compiled, began, watch, args[1].f_code, result)

    def _compiled(
        self, began: Mark, watch: dynamo.Compilation, code: CodeType, result: Any
    ) -> None:
        call = self._thread.calls[-1] if self._thread.calls else None
        name, line = (call.name, call.line) if call else (code.co_qualname, user_line())
        watch.finish(code, result)
        self._add_breaks(name, watch.breaks)
        if watch.breaks and watch.new_code:
            self._split_code.add(watch.new_code)
        if watch.gave_up:
            self._why_eager[name] = watch.gave_up
        if watch.frame_id:
            self._frame_names[watch.frame_id] = name
        # Dynamo also looks at frames that it then leaves alone. That is time, but no compilation.
        count = int(watch.new_code is not None)
        reason = watch.recompile_reason if count else None
        outcome = Outcome.RECOMPILE if reason else Outcome.COMPILE
        self.record(name, outcome, began, reason=reason, line=line, calls=count)
        self._count_backward()

    def _count_backward(self) -> None:
        """A backward graph is compiled at its first use. Dynamo keeps only its latest records."""
        with self._lock:
            for frame_id, start_us, end_us in dynamo.backward_compilations(self.module):
                if end_us > self._counted_until_us:
                    self._counted_until_us = end_us
                    name = self._frame_names.get(frame_id, "[backward]")
                    self.record_sum(name, Outcome.COMPILE, 0, 1000 * (end_us - start_us))
