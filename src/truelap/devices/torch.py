"""PyTorch's accelerator, whichever it was built for."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from types import ModuleType
from typing import Any

from truelap.devices.notices import say_once

MODULE = "torch"

_UNSUPPORTED = "doesn't support"


def accelerator(torch: ModuleType) -> str | None:
    """The device type that this PyTorch can drive, whether or not the machine has one."""
    device = torch.accelerator.current_accelerator()
    return device.type if device else None


def watch(torch: ModuleType) -> tuple[Callable[[], object], Callable[[], list["Torch"]]] | None:
    """How to tell that the accelerator is initialised, and to list its devices in use."""
    kind = accelerator(torch)
    if kind is None or (backend := getattr(torch, kind, None)) is None:
        return None
    if hasattr(backend, "is_initialized"):
        is_awake = backend.is_initialized
    elif kind == "mps":
        is_awake = partial(_holds_metal_memory, backend)
    else:
        is_awake = backend.is_available
    return is_awake, partial(_in_use, torch, kind)


def wakes_slowly(torch: ModuleType) -> bool:
    """CUDA, ROCm and XPU initialise a driver. Of other back ends nothing is known."""
    kind = accelerator(torch)
    return kind in ("cuda", "xpu") and hasattr(torch._C, f"_{kind}_init")


def synchronize(torch: ModuleType) -> None:
    """Wait for each device that the program has used."""
    if found := watch(torch):
        is_awake, devices = found
        for device in devices() if is_awake() else ():
            if not device.is_capturing():
                device.synchronize()


def _holds_metal_memory(mps: Any) -> bool:
    """MPS has no flag for this. Its allocator keeps what it has had, even for dropped tensors."""
    if not mps.is_available() or mps._is_in_bad_fork():
        return False
    return bool(mps.current_allocated_memory() or mps.driver_allocated_memory() > 1 << 22)


def _in_use(torch: ModuleType, kind: str) -> list["Torch"]:
    """Touching any other device would make a context on it."""
    devices = [_device(torch, kind, index) for index in range(torch.accelerator.device_count())]
    if len(devices) == 1 and kind != "cuda":
        return devices
    return [device for device in devices if device.is_used()]


class Torch:
    """One device, through the API that all of PyTorch's back ends share."""

    def __init__(self, torch: ModuleType, kind: str, index: int) -> None:
        self._torch, self._kind, self._index = torch, kind, index
        self._backend = getattr(torch, kind)
        self._used = False

    def __str__(self) -> str:
        return f"{self._kind}:{self._index}"

    def is_used(self) -> bool:
        """Whether it has a context or memory. Where the back end cannot tell, it counts."""
        if not self._used:
            if self._kind == "cuda":
                self._used = self._torch._C._cuda_hasPrimaryContext(self._index)
            else:
                reserved = self._memory("max_memory_reserved")
                return reserved is None or reserved > 0
        return self._used

    def synchronize(self) -> None:
        """Wait for all of its streams."""
        try:
            self._torch.accelerator.synchronize(self._index)
        except RuntimeError as error:
            if _UNSUPPORTED not in str(error):
                raise
            if hasattr(self._backend, "synchronize"):
                self._backend.synchronize()
            else:
                say_once(f"PyTorch cannot wait for {self}, so clocks time only the host.")

    def is_capturing(self) -> bool:
        """Whether this thread is capturing a graph."""
        if self._kind == "cuda":
            # The question is about the current device, and would make a context on an unused one.
            current = _device(self._torch, "cuda", self._backend.current_device())
            return current.is_used() and bool(self._backend.is_current_stream_capturing())
        with suppress(AttributeError, RuntimeError):
            return bool(self._torch.accelerator.current_stream(self._index).is_capturing())
        return False

    def timestamp(self) -> "_Event | None":
        """An event on its current stream."""
        try:
            event = self._torch.Event(str(self), enable_timing=True)
            event.record(self._torch.accelerator.current_stream(self._index))
        except RuntimeError as error:
            if _UNSUPPORTED not in str(error):
                raise
            return None
        return _Event(event)

    def reset_peak_memory(self) -> None:
        """Reset the allocator's own peak."""
        self._memory("reset_peak_memory_stats")

    def peak_memory(self) -> int | None:
        """The most bytes that tensors have held."""
        return self._memory("max_memory_allocated")

    def _memory(self, function: str) -> int | None:
        """Older versions have these for each back end only, and some back ends keep no figures."""
        with suppress(RuntimeError):
            if hasattr(self._backend, function):
                return getattr(self._backend, function)(self._index)  # type: ignore[no-any-return]
            shared = self._torch.accelerator
            if hasattr(shared, function) and shared.memory_stats(self._index):
                return getattr(shared, function)(self._index)  # type: ignore[no-any-return]
        return None


_device = cache(Torch)


class _Event:
    def __init__(self, event: Any) -> None:
        self.event = event

    def is_ready(self) -> bool:
        return bool(self.event.query())

    def ns_since(self, earlier: "_Event") -> int:
        # The block may have changed streams, so neither event implies the other.
        for stamp in (earlier, self):
            if not stamp.is_ready():
                stamp.event.synchronize()
        return round(float(earlier.event.elapsed_time(self.event)) * 1e6)
