"""CuPy's devices."""

import os
from collections.abc import Callable
from functools import cache, partial
from types import ModuleType
from typing import Any

MODULE = "cupy"


def watch(cupy: ModuleType) -> tuple[Callable[[], object], Callable[[], list["CuPy"]]]:
    """Return a test for a CUDA context on this thread, and a function that lists devices in use."""
    return partial(_has_context, cupy.cuda.driver), partial(_in_use, cupy)


def wakes_slowly(cupy: ModuleType) -> bool:
    """Return False, because a thread can adopt at once a context that another has made."""
    return False


def _has_context(driver: Any) -> bool:
    """Ask the driver for a context, because any call of the runtime would initialise CUDA."""
    try:
        return bool(driver.ctxGetCurrent())
    except (RuntimeError, OSError):
        return False


def _in_use(cupy: ModuleType) -> list["CuPy"]:
    runtime = cupy.cuda.runtime
    current, indices = runtime.getDevice(), range(runtime.getDeviceCount())
    return [_device(cupy, index) for index in indices if index == current or _is_active(index)]


def _is_active(index: int) -> bool:
    """Return whether a device has a primary context. CuPy does not wrap that driver call."""
    import ctypes

    if (driver := _load_driver()) is None:
        return False
    flags, active = ctypes.c_uint(), ctypes.c_int()
    failed = driver.cuDevicePrimaryCtxGetState(index, ctypes.byref(flags), ctypes.byref(active))
    return not failed and bool(active.value)


@cache
def _load_driver() -> Any:
    import ctypes

    try:
        return ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return None


class CuPy:
    """One CUDA device. It reports no peak memory, because CuPy's memory pool keeps none."""

    def __init__(self, cupy: ModuleType, index: int) -> None:
        self._cuda, self._index = cupy.cuda, index

    def __str__(self) -> str:
        return f"CuPy's device {self._index}"

    def synchronize(self) -> None:
        """Wait for all of the device's streams."""
        # CuPy switches back afterwards, on a new thread to GPU 0, which would get a context.
        if not _has_context(self._cuda.driver):
            self._cuda.runtime.setDevice(self._index)
        self._cuda.Device(self._index).synchronize()

    def is_capturing(self) -> bool:
        """Return whether the device's current stream is capturing a graph."""
        with self._cuda.Device(self._index):
            try:
                return bool(self._cuda.get_current_stream().is_capturing())
            except RuntimeError:
                # On HIP, CuPy cannot capture. CUDA refuses to answer while another stream does.
                return not self._cuda.runtime.is_hip

    def timestamp(self) -> "_Event":
        """Record an event on the device's current stream."""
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
