"""Intercept each PyTorch call and each operator beneath it, and apply the rules to both.

    x.item()  ->  function mode  ->  aten::_local_scalar_dense  ->  dispatch mode
                  rules.of_call                                     rules.of_operator

The first rule that finds a wait settles the call, so each call counts at most once.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from truelap.syncs import rules
from truelap.syncs.calls import Call, Gpu, transfer_of
from truelap.syncs.causes import UPLOADS, Cause
from truelap.syncs.source import current_location
from truelap.syncs.tally import Tally

_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_LABELS = {"__getitem__": "index", "__setitem__": "index_put", "__array__": "numpy"}


class _ThreadState(threading.local):
    call: Call | None = None


class Watcher:
    """Counts syncs into each of its `tallies`, and passes calls through while it has none."""

    def __init__(self, gpu: Gpu) -> None:
        self.gpu = gpu
        self.tallies: list[Tally] = []
        self.calls, self.operators = _FunctionMode(self), _DispatchMode(self)
        self._thread = _ThreadState()

    @contextmanager
    def inside(self, call: Call) -> Iterator[None]:
        """Charge what happens in a block to a call that the function mode does not see."""
        outer, self._thread.call = self._thread.call, call
        try:
            yield
        finally:
            self._thread.call = outer

    @contextmanager
    def watching_operators(self) -> Iterator[None]:
        """Enter the dispatch mode without setting the global flags that threads would race for."""
        torch._C._push_on_torch_dispatch_stack(self.operators)
        try:
            yield
        finally:
            torch._C._pop_torch_dispatch_stack(None)

    def count_sync(self, cause: Cause, default_name: str) -> None:
        """Count a sync for the current call, or under `default_name` if there is none."""
        call = self._thread.call or Call(default_name)
        # On a GPU, backward reuses the copies that forward uploaded.
        if call.settled or (cause in UPLOADS and call.name == "backward"):
            return
        call.settled = True
        label = _LABELS.get(call.name) or call.name.strip("_").replace("linalg_", "linalg.")
        for tally in self.tallies:
            tally.add(label, cause)

    def on_call(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Apply the rules to a Python call, and then make it."""
        call = Call(getattr(function, "__name__", ""), args, kwargs)
        outer, self._thread.call = self._thread.call, call
        try:
            self._safely(self._judge_call, function, call)
            return self.gpu.run(function, call)
        finally:
            self._thread.call = outer

    def on_operator(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Run an operator, and then apply the rules to it."""
        # Under inference_mode a composite operator arrives whole, so decompose it as usual.
        if _is_composite(function):
            with self.watching_operators():
                return function._op_dk(_COMPOSITE, *args, **kwargs)
        result = function(*args, **kwargs)
        operator = Call(function.__name__.partition(".")[0], args, kwargs)
        self._safely(self._judge_operator, function, operator, result)
        return result

    def _judge_call(self, function: Any, call: Call) -> None:
        with torch._C.DisableTorchFunction():
            call.transfer = transfer_of(function, call, self.gpu.on_gpu)
            cause = rules.of_call(call, self.gpu.on_gpu)
        if cause or (call.transfer and call.transfer.to_gpu):
            self._record_gpu_use(worked=False)
        if cause:
            self.count_sync(cause, call.name)
        call.settled |= call.name in rules.CPU_ONLY_READS

    def _judge_operator(self, function: Any, operator: Call, result: Any) -> None:
        call, on_gpu = self._thread.call or operator, self.gpu.on_gpu
        inputs = list(operator.tensors())
        # An operator with no inputs makes scratch space, on the device of the call that needs it.
        if not any(map(on_gpu, inputs or call.tensors())):
            return
        self.gpu.mark_results(result, inputs)
        if cause := rules.of_operator(operator, call, on_gpu):
            self.count_sync(cause, operator.name)
        is_view = getattr(function, "is_view", False)
        self._record_gpu_use(worked=not (cause or call.transfer or is_view))

    def _record_gpu_use(self, *, worked: bool) -> None:
        for tally in self.tallies:
            tally.used_gpu = True
            tally.work += worked

    def _safely(self, judge: Callable[..., None], *args: Any) -> None:
        try:
            judge(*args)
        except Exception as error:
            location = current_location()
            for tally in self.tallies:
                tally.note("unjudged", f"A call at {location} could not be judged: {error!r}.")


@cache
def _is_composite(operator: Any) -> bool:
    if not isinstance(operator, torch._ops.OpOverload):
        return False
    has = torch._C._dispatch_has_kernel_for_dispatch_key
    name = operator.name()
    if not torch._C._dispatch_has_kernel(name) or not has(name, _COMPOSITE):
        return False
    return not any(has(name, key) for key in ("CPU", "CUDA", "CompositeExplicitAutograd"))


class _Mode:
    def __init__(self, watcher: Watcher) -> None:
        super().__init__()
        self._watcher = watcher


class _FunctionMode(_Mode, TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not self._watcher.tallies:
            return func(*args, **kwargs or {})
        return self._watcher.on_call(func, args, kwargs or {})


class _DispatchMode(_Mode, TorchDispatchMode):  # type: ignore[misc]
    supports_higher_order_operators = True

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with torch._C.DisableTorchFunction():
            if not self._watcher.tallies:
                return func(*args, **kwargs or {})
            return self._watcher.on_operator(func, args, kwargs or {})
