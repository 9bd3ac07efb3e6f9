"""Stand-ins for CUDA's classes. The CPU has done its work by the time a call returns."""

import time
from contextlib import nullcontext
from typing import Any

import torch

from truelap.syncs.calls import is_gpu
from truelap.syncs.fake_cuda.tensors import DEVICE

_HostGenerator: Any = torch.Generator
_HostStream: Any = torch.Stream


class Context(nullcontext[None]):
    """For `torch.cuda.device` and the like: there is one device, and one queue."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()


class _Done:
    device = DEVICE

    def query(self) -> bool:
        return True

    def synchronize(self) -> None:
        """Return at once. The search counts the call."""


class Event(_Done):
    """Tells the time on the host."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.record()

    def record(self, stream: object = None) -> None:
        """Take the time."""
        self._seconds = time.perf_counter()

    def wait(self, stream: object = None) -> None:
        """A stream that waits does not hold the host."""

    def elapsed_time(self, end_event: "Event") -> float:
        """In milliseconds."""
        return (end_event._seconds - self._seconds) * 1e3


class Stream(_Done, Context, _HostStream):  # type: ignore[misc]
    """Has nothing queued, ever."""

    device_index = cuda_stream = priority = 0

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        """Calls such as `record_stream` take nothing but a stream of PyTorch's own."""
        return _HostStream.__new__(cls, "cpu")

    def record_event(self, event: Event | None = None) -> Event:
        """Take the time."""
        event = event or Event()
        event.record()
        return event

    def wait_event(self, event: object) -> None:
        """A stream that waits does not hold the host."""

    def wait_stream(self, stream: object) -> None:
        """A stream that waits does not hold the host."""

    def is_capturing(self) -> bool:
        """Graphs are refused."""
        return False


class _AnyGenerator(type(_HostGenerator)):  # type: ignore[misc]
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, _HostGenerator)


class Generator(_HostGenerator, metaclass=_AnyGenerator):  # type: ignore[misc]
    """A host generator that says it is on the GPU, if that is where it was asked for."""

    device = DEVICE

    def __new__(cls, device: Any = "cpu") -> Any:
        """Any other device gets PyTorch's own."""
        return super().__new__(cls) if is_gpu(device) else _HostGenerator(device)


def tensor_type(name: str) -> type:
    """For `torch.cuda.FloatTensor` and its kin, which make a tensor on the GPU."""
    host = getattr(torch, name)

    class Kind(type):
        def __instancecheck__(cls, instance: Any) -> bool:
            return isinstance(instance, host) and bool(instance.is_cuda)

        def __call__(cls, *args: Any) -> Any:
            is_size = all(isinstance(argument, int) for argument in args)
            return host(*args).cuda(non_blocking=is_size)

    return Kind(name, (), {"__module__": "torch.cuda", "dtype": host.dtype, "is_cuda": True})
