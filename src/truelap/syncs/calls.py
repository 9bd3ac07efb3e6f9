"""Describe a PyTorch call, the transfer that it asks for, and the GPU that it runs on."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils import _device

OnGpu = Callable[[Any], bool]
"""A test of whether a value is a tensor on the GPU."""

_FROM_DATA = frozenset({"tensor", "as_tensor", "asarray"})
FACTORIES = _device._device_constructors()


@dataclass(frozen=True)
class Transfer:
    """A result placed on the GPU or on the host. `source` is what is copied, if anything."""

    to_gpu: bool
    source: Any = None
    blocking: bool = True


@dataclass
class Call:
    """A call in progress. Once it is `settled`, its operators add no sync: a call counts once."""

    name: str
    args: tuple[Any, ...] = ()
    kwargs: Any = None
    transfer: Transfer | None = None
    settled: bool = False

    def argument(self, position: int, name: str, default: Any = None) -> Any:
        """Return an argument, whether it was passed by position or by name."""
        if position < len(self.args):
            return self.args[position]
        return (self.kwargs or {}).get(name, default)

    def tensors(self) -> Iterator[Any]:
        """Yield the tensors among the arguments."""
        return tensors_in((self.args, tuple((self.kwargs or {}).values())))


def tensors_in(value: Any) -> Iterator[Any]:
    """Yield the tensors in a value, which may be nested lists and tuples."""
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            if isinstance(item, torch.Tensor | list | tuple):
                yield from tensors_in(item)


def is_gpu(device: Any) -> bool | None:
    """Return True for a CUDA device however it is spelt, False for the CPU, and else None."""
    if type(device) is int:
        return True
    if isinstance(device, str | torch.device):
        return {"cuda": True, "cpu": False}.get(str(device).partition(":")[0])
    return None


def type_name(kind: Any) -> str:
    """Return the name of a legacy type such as `torch.cuda.FloatTensor`, or "" for a dtype."""
    if isinstance(kind, type):
        return f"{kind.__module__}.{kind.__name__}"
    return kind if isinstance(kind, str) else ""


def transfer_of(function: Any, call: Call, on_gpu: OnGpu) -> Transfer | None:
    """Return where a call sends its result, or None if that just follows from its inputs."""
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
                to_gpu = on_gpu(target) or is_gpu(target.device)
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
            if kwargs.get("device") is None and on_gpu(args[0]):
                to_gpu = True
        case name if function in FACTORIES:
            if name in _FROM_DATA:
                source = call.argument(0, "obj" if name == "asarray" else "data")
            if kwargs.get("device") is None and kwargs.get("out") is None:
                if _device.CURRENT_DEVICE is not None:
                    to_gpu = is_gpu(_device.CURRENT_DEVICE)
                elif not on_gpu(source):
                    to_gpu = False
    return None if to_gpu is None else Transfer(to_gpu, source, not non_blocking)


class Gpu:
    """A real GPU, on which calls simply run. `fake_cuda.tensors.FakeGpu` overrides each method."""

    def on_gpu(self, value: Any) -> bool:
        """Return whether a value is a tensor on the GPU."""
        return isinstance(value, torch.Tensor) and bool(value.is_cuda)

    def storage_on_gpu(self, storage: Any) -> bool:
        """Return whether an untyped storage is on the GPU."""
        return bool(storage.is_cuda)

    def run(self, function: Callable[..., Any], call: Call) -> Any:
        """Make a Python call, and return its result."""
        return function(*call.args, **call.kwargs)

    def mark_results(self, result: Any, inputs: list[Any]) -> None:
        """Record that an operator has made `result` on the GPU. A real GPU needs no record."""
