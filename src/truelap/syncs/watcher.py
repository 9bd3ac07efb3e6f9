"""See each PyTorch call of a program, and each operator beneath it, and apply the rules."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from truelap.syncs import rules
from truelap.syncs.calls import Call, move_of
from truelap.syncs.causes import UPLOADS, Cause
from truelap.syncs.gpu import Gpu
from truelap.syncs.place import here
from truelap.syncs.tally import Tally

_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_LABELS = {"__getitem__": "index", "__setitem__": "index_put", "__array__": "numpy"}


class _Current(threading.local):
    call: Call | None = None


class Watcher:
    """Reports to each of its `tallies`, and stands aside while it has none."""

    def __init__(self, gpu: Gpu) -> None:
        self.gpu = gpu
        self.tallies: list[Tally] = []
        self.calls, self.operators = _Calls(self), _Operators(self)
        self._current = _Current()

    @contextmanager
    def inside(self, call: Call) -> Iterator[None]:
        """Charge what happens in a block to a call that PyTorch does not announce."""
        outer, self._current.call = self._current.call, call
        try:
            yield
        finally:
            self._current.call = outer

    @contextmanager
    def seeing_operators(self) -> Iterator[None]:
        """Like `with self.operators`, less the process-wide flags that threads would race for."""
        torch._C._push_on_torch_dispatch_stack(self.operators)
        try:
            yield
        finally:
            torch._C._pop_torch_dispatch_stack(None)

    def found(self, cause: Cause, otherwise: str) -> None:
        """Count a sync for the current call, or under the name `otherwise` if there is none."""
        call = self._current.call or Call(otherwise)
        # On a GPU, backward reuses the copies that forward uploaded.
        if call.settled or (cause in UPLOADS and call.name == "backward"):
            return
        call.settled = True
        label = _LABELS.get(call.name) or call.name.strip("_").replace("linalg_", "linalg.")
        for tally in self.tallies:
            tally.add(label, cause)

    def on_call(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Judge a Python call, and make it."""
        call = Call(getattr(function, "__name__", ""), args, kwargs)
        outer, self._current.call = self._current.call, call
        try:
            self._safely(self._judge_call, function, call)
            return self.gpu.run(function, call)
        finally:
            self._current.call = outer

    def on_operator(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Run an operator, and judge it."""
        # Under inference_mode, an operator arrives whole that otherwise arrives as its parts.
        if _is_composite(function):
            with self.seeing_operators():
                return function._op_dk(_COMPOSITE, *args, **kwargs)
        result = function(*args, **kwargs)
        operator = Call(function.__name__.partition(".")[0], args, kwargs)
        self._safely(self._judge_operator, function, operator, result)
        return result

    def _judge_call(self, function: Any, call: Call) -> None:
        with torch._C.DisableTorchFunction():
            call.move = move_of(function, call, self.gpu.holds)
            cause = rules.of_call(call, self.gpu.holds)
        if cause or (call.move and call.move.to_gpu):
            self._saw_gpu(worked=False)
        if cause:
            self.found(cause, call.name)
        call.settled |= call.name in rules.CPU_ONLY_READS

    def _judge_operator(self, function: Any, operator: Call, result: Any) -> None:
        call, holds = self._current.call or operator, self.gpu.holds
        inputs = list(operator.tensors())
        # An operator with no inputs makes scratch space, on the device of the call that needs it.
        if not any(map(holds, inputs or call.tensors())):
            return
        self.gpu.computed(result, inputs)
        if cause := rules.of_operator(operator, call, holds):
            self.found(cause, operator.name)
        self._saw_gpu(worked=not (cause or call.move or getattr(function, "is_view", False)))

    def _saw_gpu(self, *, worked: bool) -> None:
        for tally in self.tallies:
            tally.used_gpu = True
            tally.work += worked

    def _safely(self, judge: Callable[..., None], *args: Any) -> None:
        try:
            judge(*args)
        except Exception as error:
            for tally in self.tallies:
                tally.note("unjudged", f"A call at {here()} could not be judged: {error!r}.")


@cache
def _is_composite(operator: Any) -> bool:
    if not isinstance(operator, torch._ops.OpOverload):
        return False
    has = torch._C._dispatch_has_kernel_for_dispatch_key
    name = operator.name()
    if not torch._C._dispatch_has_kernel(name) or not has(name, _COMPOSITE):
        return False
    return not any(has(name, key) for key in ("CPU", "CUDA", "CompositeExplicitAutograd"))


class _Calls(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, watcher: Watcher) -> None:
        super().__init__()
        self._watcher = watcher

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not self._watcher.tallies:
            return func(*args, **kwargs or {})
        return self._watcher.on_call(func, args, kwargs or {})


class _Operators(TorchDispatchMode):  # type: ignore[misc]
    supports_higher_order_operators = True

    def __init__(self, watcher: Watcher) -> None:
        super().__init__()
        self._watcher = watcher

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with torch._C.DisableTorchFunction():
            if not self._watcher.tallies:
                return func(*args, **kwargs or {})
            return self._watcher.on_operator(func, args, kwargs or {})
