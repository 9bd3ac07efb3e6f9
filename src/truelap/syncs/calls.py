"""One call of PyTorch's Python API, and where it asks for its result to be."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils import _device

Holds = Callable[[Any], bool]
"""Whether something is a tensor on the GPU."""

_FROM_DATA = frozenset({"tensor", "as_tensor", "asarray"})
FACTORIES = _device._device_constructors()


@dataclass(frozen=True)
class Move:
    """A result that goes to the GPU or to the host. `source` is what is copied, if anything."""

    to_gpu: bool
    source: Any = None
    blocking: bool = True


@dataclass
class Call:
    """A call in progress. Once it is `settled`, its operators add no sync: a call counts once."""

    name: str
    args: tuple[Any, ...] = ()
    kwargs: Any = None
    move: Move | None = None
    settled: bool = False

    def argument(self, position: int, name: str, default: Any = None) -> Any:
        """An argument, however it was passed."""
        if position < len(self.args):
            return self.args[position]
        return (self.kwargs or {}).get(name, default)

    def tensors(self) -> Iterator[Any]:
        """The tensors among the arguments."""
        return tensors_in((self.args, tuple((self.kwargs or {}).values())))


def tensors_in(value: Any) -> Iterator[Any]:
    """The tensors in a value, which may be a nest of lists and tuples."""
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            if isinstance(item, torch.Tensor | list | tuple):
                yield from tensors_in(item)


def is_gpu(device: Any) -> bool | None:
    """True for a CUDA device however it is spelt, False for the CPU, None for anything else."""
    if type(device) is int:
        return True
    if isinstance(device, str | torch.device):
        return {"cuda": True, "cpu": False}.get(str(device).partition(":")[0])
    return None


def type_name(kind: Any) -> str:
    """The name of an old-style type such as `torch.cuda.FloatTensor`, or nothing for a dtype."""
    if isinstance(kind, type):
        return f"{kind.__module__}.{kind.__name__}"
    return kind if isinstance(kind, str) else ""


def move_of(function: Any, call: Call, holds: Holds) -> Move | None:
    """Where a call sends its result, or None if that just follows from its inputs."""
    args, kwargs = call.args, call.kwargs
    to_gpu, source, non_blocking = is_gpu(kwargs.get("device")), None, False
    match call.name:
        case "device" | "_parse_to":
            return None
        case "cuda":
            to_gpu, source, non_blocking = True, args[0], call.argument(2, "non_blocking")
        case "cpu":
            to_gpu, source = False, args[0]
        case "to" | "type_as":
            source = args[0]
            target = call.argument(1, "device", kwargs.get("other", kwargs.get("tensor")))
            if isinstance(target, torch.Tensor):
                to_gpu = holds(target) or is_gpu(target.device)
            else:
                to_gpu = is_gpu(target)
            flags = (flag for flag in args[1:] if isinstance(flag, bool))
            non_blocking = next(flags, kwargs.get("non_blocking", False))
        case "type" if name := type_name(call.argument(1, "dtype")):
            to_gpu, source = ".cuda." in name, args[0]
            non_blocking = call.argument(2, "non_blocking")
        case "new_tensor" | "new":
            data = call.argument(1, "data")
            if call.name == "new_tensor" or isinstance(data, list):
                source = data
            if kwargs.get("device") is None and holds(args[0]):
                to_gpu = True
        case name if function in FACTORIES:
            if name in _FROM_DATA:
                source = call.argument(0, "obj" if name == "asarray" else "data")
            if kwargs.get("device") is None and kwargs.get("out") is None:
                to_gpu = _default_is_gpu(source, holds)
    return None if to_gpu is None else Move(to_gpu, source, not non_blocking)


def _default_is_gpu(source: Any, holds: Holds) -> bool | None:
    if _device.CURRENT_DEVICE is not None:
        return is_gpu(_device.CURRENT_DEVICE)
    return None if holds(source) else False
