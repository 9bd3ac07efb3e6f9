"""Fakes of CUDA's classes. None waits, as the CPU has finished its work when a call returns."""

import time
from contextlib import nullcontext
from typing import Any

import torch

from truelap.syncs.calls import is_gpu
from truelap.syncs.fake_cuda.tensors import DEVICE

_HostGenerator: Any = torch.Generator
_HostStream: Any = torch.Stream


class NoOpContext(nullcontext[None]):
    """A fake of `torch.cuda.device` and the like: there is only one device and one queue."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()


class _AlwaysDone:
    device = DEVICE

    def query(self) -> bool:
        return True

    def synchronize(self) -> None:
        """Return at once. The search counts the call."""


class Event(_AlwaysDone):
    """A fake CUDA event, which reads the host's clock."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.record()

    def record(self, stream: object = None) -> None:
        """Note the current time."""
        self._seconds = time.perf_counter()

    def wait(self, stream: object = None) -> None:
        """Do nothing: making a stream wait does not block the host."""

    def elapsed_time(self, end_event: "Event") -> float:
        """Return the milliseconds from this event to another."""
        return (end_event._seconds - self._seconds) * 1e3


class Stream(_AlwaysDone, NoOpContext, _HostStream):  # type: ignore[misc]
    """A fake CUDA stream, which never has work queued."""

    device_index = cuda_stream = priority = 0

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        """Create a real CPU stream, because calls such as `record_stream` accept no other type."""
        return _HostStream.__new__(cls, "cpu")

    def record_event(self, event: Event | None = None) -> Event:
        """Record an event, or a new one, and return it."""
        event = event or Event()
        event.record()
        return event

    def wait_event(self, event: object) -> None:
        """Do nothing: making a stream wait does not block the host."""

    def wait_stream(self, stream: object) -> None:
        """Do nothing: making a stream wait does not block the host."""

    def is_capturing(self) -> bool:
        """Return False, since CUDA graphs are refused."""
        return False


class _GeneratorType(type(_HostGenerator)):  # type: ignore[misc]
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, _HostGenerator)


class Generator(_HostGenerator, metaclass=_GeneratorType):  # type: ignore[misc]
    """A host generator that says it is on the GPU, if that is where it was asked for."""

    device = DEVICE

    def __new__(cls, device: Any = "cpu") -> Any:
        """Return a fake for a CUDA device, and PyTorch's own generator for any other."""
        return super().__new__(cls) if is_gpu(device) else _HostGenerator(device)


def tensor_type(name: str) -> type:
    """Return a fake of a legacy type such as `torch.cuda.FloatTensor`, which makes GPU tensors."""
    host = getattr(torch, name)

    class TensorType(type):
        def __instancecheck__(cls, instance: Any) -> bool:
            return isinstance(instance, host) and bool(instance.is_cuda)

        def __call__(cls, *args: Any) -> Any:
            is_size = all(isinstance(argument, int) for argument in args)
            return host(*args).cuda(non_blocking=is_size)

    return TensorType(name, (), {"__module__": "torch.cuda", "dtype": host.dtype, "is_cuda": True})
