"""Records compiled models that run eagerly, because the program goes around their wrapper.

`torch.compile(model)` compiles only calls of the wrapper that it returns. A method such as
`generate` is fetched from the original model, and so calls that model's eager forward. Dynamo
never hears of those calls, so while a model is under suspicion every module call is looked at.
They are a fallback in two cases:

- The call is inside a method that was fetched through the wrapper.
- The model was compiled during the recording, and never ran compiled. Only the end can tell.

The probe is a class attribute that `Module.__call__` already consults, so no module is changed.
It is taken away during each compiled call, where Dynamo would trace it.
"""

import inspect
import sys
import threading
import time
import weakref
from dataclasses import dataclass, field
from types import CodeType, MethodType, ModuleType
from typing import Any

from truelap.base.user_code import is_user_file, outwards, user_line
from truelap.capture.process.patches import Around
from truelap.capture.process.stacks import never_compiled
from truelap.capture.sources.fallbacks.recorder import FallbackSource, Mark, mark
from truelap.model.fallbacks import Outcome


@dataclass
class _Suspect:
    """A compiled model that has not run compiled since it was made, or since a method was taken."""

    model: "weakref.ref[Any]"
    name: str
    members: set[int]
    """The ids of the model and its submodules."""
    is_new: bool = False
    line: str | None = None
    methods: dict[CodeType, str] = field(default_factory=dict)
    was_recorded: bool = False
    eager: dict[tuple[str, str | None], tuple[int, int]] = field(default_factory=dict)
    """The calls and time outside `methods`, by function and line."""

    def reason(self, method: str | None) -> str:
        if method:
            return f"ran eagerly: {self.name}.{method} bypasses the compiled forward"
        return f"ran eagerly: {self.name} was compiled, but only the original was called"


class _Thread(threading.local):
    is_in_suspect = False
    compiled_calls = 0


class BypassedCalls:
    """Watches compiled models on behalf of the torch.compile source, which reports its calls."""

    def __init__(self, source: FallbackSource) -> None:
        self._source, self._module_class = source, sys.modules["torch.nn"].Module
        self._lock, self._thread = threading.RLock(), _Thread()
        self._suspects: dict[int, _Suspect] = {}
        self._functions: dict[str, None] = {}
        self._under_way, self._has_run_compiled = 0, False

    def attach(self, eval_frame: ModuleType) -> None:
        """Watch for models that are compiled, and for methods that are taken from a wrapper."""
        if not hasattr(self._module_class, "_compiled_call_impl"):
            self._source.note_missing_hook("_compiled_call_impl", "a bypassed model is not noticed")
            return
        wrapper, patches = eval_frame.OptimizedModule, self._source.patches
        get_attribute = wrapper.__getattr__
        is_compiling = sys.modules["torch.compiler"].is_compiling

        @never_compiled
        def get_watched(module: Any, name: str) -> Any:
            value = get_attribute(module, name)
            if not is_compiling() and type(value) is MethodType and not self._under_way:
                self._source.guarded(self._on_method, module, name, value)
            return value

        self._disabled = eval_frame.DisableContext
        patches.replace(wrapper, "__getattr__", get_watched)
        patches.wrap(eval_frame._TorchDynamoContext, "__call__", self._on_compile)
        patches.on_undo(self.forget)

    def enter(self, callee: Any) -> None:
        """Note that a compiled call of a module, method or function begins."""
        with self._lock:
            self._under_way += 1
            self._thread.compiled_calls += 1
            self._has_run_compiled = True
            self._suspects.pop(id(getattr(callee, "__self__", callee)), None)
            self._place_probe()

    def leave(self) -> None:
        """Note that a compiled call has ended."""
        with self._lock:
            self._under_way -= 1
            self._place_probe()

    def forget(self) -> None:
        """Stop watching every model."""
        self._suspects, self._functions = {}, {}
        self._place_probe()

    def finish(self) -> None:
        """Record the models that never ran compiled, now that the recording ends."""
        unused = [] if self._has_run_compiled else list(self._functions)
        for suspect in list(self._suspects.values()):
            self._record_never_compiled(suspect)
            is_unused = suspect.is_new and not (suspect.eager or suspect.methods)
            if is_unused and not self._has_run_compiled:
                unused.append(suspect.name)
        if unused:
            self._source.note_once(
                "never-called",
                f"torch.compile did nothing: what it returned for {', '.join(unused[:3])} was "
                "never called. It leaves the original as it was.",
            )

    def _record_never_compiled(self, suspect: _Suspect) -> None:
        record = self._source.record_sum
        for (name, line), (calls, ns) in suspect.eager.items():
            record(name, Outcome.FALLBACK, calls, ns, suspect.reason(None), line)
        if suspect.is_new and not (suspect.eager or suspect.was_recorded):
            # A method that calls `forward` itself makes no module call that could be timed.
            for method in suspect.methods.values():
                name = f"{suspect.name}.{method}"
                record(name, Outcome.FALLBACK, 1, 0, suspect.reason(method), suspect.line)

    def _on_compile(self, original: Around, context: Any, fn: Any) -> Any:
        compiled = original(context, fn)
        if not self._under_way:
            self._source.guarded(self._on_target, fn)
        return compiled

    def _on_target(self, target: Any) -> None:
        if type(target) is MethodType and target.__name__ in ("forward", "_call_impl"):
            target = target.__self__
        if isinstance(target, self._module_class):
            self._suspect(target).is_new = True
        elif inspect.isfunction(target) and is_user_file(target.__code__.co_filename):
            self._functions[target.__name__] = None

    def _on_method(self, wrapper: Any, name: str, method: MethodType) -> None:
        code = getattr(inspect.unwrap(method), "__code__", None)
        is_compiled = not isinstance(wrapper.dynamo_ctx, self._disabled)
        if code and is_compiled and method.__self__ is wrapper._orig_mod:
            suspect = self._suspect(method.__self__)
            suspect.methods[code], suspect.line = name, user_line()

    def _suspect(self, model: Any) -> _Suspect:
        with self._lock:
            suspect = self._suspects.get(id(model))
            if suspect is None or suspect.model() is not model:
                members = set(map(id, model.modules()))
                suspect = _Suspect(weakref.ref(model), type(model).__name__, members)
                self._suspects[id(model)] = suspect
                self._place_probe()
            return suspect

    def _place_probe(self) -> None:
        is_wanted = bool(self._suspects) and not self._under_way
        if is_wanted == (getattr(self._module_class, "_compiled_call_impl", None) is None):

            def probe(module: Any, /, *args: Any, **kwargs: Any) -> Any:
                if self._thread.is_in_suspect or not (suspect := self._owner(module)):
                    return module._call_impl(*args, **kwargs)
                began, compiled_calls = mark(), self._thread.compiled_calls
                self._thread.is_in_suspect = True
                try:
                    return module._call_impl(*args, **kwargs)
                finally:
                    self._thread.is_in_suspect = False
                    if self._thread.compiled_calls == compiled_calls:
                        self._source.guarded(self._on_eager_call, suspect, module, began)

            self._module_class._compiled_call_impl = probe if is_wanted else None

    def _owner(self, module: Any) -> _Suspect | None:
        for suspect in list(self._suspects.values()):
            if id(module) in suspect.members and suspect.model() is not None:
                return suspect
        return None

    def _on_eager_call(self, suspect: _Suspect, module: Any, began: Mark) -> None:
        name, line = f"{type(module).__name__}.forward", user_line()
        codes = (frame.f_code for frame in outwards(sys._getframe().f_back))
        if method := next(filter(None, map(suspect.methods.get, codes)), None):
            suspect.was_recorded = True
            reason = suspect.reason(method)
            self._source.record(name, Outcome.FALLBACK, began, reason=reason, line=line)
        elif suspect.is_new:
            calls, ns = suspect.eager.get((name, line), (0, 0))
            suspect.eager[name, line] = calls + 1, ns + time.perf_counter_ns() - began.ns
