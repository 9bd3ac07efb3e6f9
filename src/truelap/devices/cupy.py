"""CuPy's devices."""

import os
from collections.abc import Callable
from functools import cache, partial
from types import ModuleType
from typing import Any

MODULE = "cupy"


def watch(cupy: ModuleType) -> tuple[Callable[[], object], Callable[[], list["CuPy"]]]:
    """How to tell that this thread has a CUDA context, and to list the devices that have one."""
    return partial(_has_context, cupy.cuda.driver), partial(_in_use, cupy)


def wakes_slowly(cupy: ModuleType) -> bool:
    """No: a thread can take up a context that another has made."""
    return False


def _has_context(driver: Any) -> bool:
    """Asks the driver, because any call of the runtime would initialise it."""
    try:
        return bool(driver.ctxGetCurrent())
    except (RuntimeError, OSError):
        return False


def _in_use(cupy: ModuleType) -> list["CuPy"]:
    runtime = cupy.cuda.runtime
    current, indices = runtime.getDevice(), range(runtime.getDeviceCount())
    return [_device(cupy, index) for index in indices if index == current or _is_active(index)]


def _is_active(index: int) -> bool:
    """Whether a device has a primary context. CuPy does not wrap the driver's call for that."""
    import ctypes

    if (driver := _driver()) is None:
        return False
    flags, active = ctypes.c_uint(), ctypes.c_int()
    failed = driver.cuDevicePrimaryCtxGetState(index, ctypes.byref(flags), ctypes.byref(active))
    return not failed and bool(active.value)


@cache
def _driver() -> Any:
    import ctypes

    try:
        return ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return None


class CuPy:
    """One device. CuPy's memory pool keeps no peak."""

    def __init__(self, cupy: ModuleType, index: int) -> None:
        self._cuda, self._index = cupy.cuda, index

    def __str__(self) -> str:
        return f"CuPy's device {self._index}"

    def synchronize(self) -> None:
        """Wait for all of its streams."""
        self._cuda.Device(self._index).synchronize()

    def is_capturing(self) -> bool:
        """Whether its current stream is capturing a graph."""
        with self._cuda.Device(self._index):
            return bool(self._cuda.get_current_stream().is_capturing())

    def timestamp(self) -> "_Event":
        """An event on its current stream."""
        with self._cuda.Device(self._index):
            return _Event(self._cuda)


_device = cache(CuPy)


class _Event:
    def __init__(self, cuda: Any) -> None:
        self._cuda, self.event = cuda, cuda.Event()
        self.event.record()

    def is_ready(self) -> bool:
        return bool(self.event.done)

    def ns_since(self, earlier: "_Event") -> int:
        earlier.event.synchronize()
        self.event.synchronize()
        return round(float(self._cuda.get_elapsed_time(earlier.event, self.event)) * 1e6)
