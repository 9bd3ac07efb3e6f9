"""JAX's devices, the CPU among them."""

import os
import sys
from collections.abc import Callable
from functools import cache, partial
from time import perf_counter_ns
from types import FrameType, ModuleType
from typing import Any

from truelap.devices.overhead import overhead
from truelap.model.kinds import OWN_WAIT, SENTINEL

MODULE = "jax"

_BRIDGE = "jax._src.xla_bridge"
_CALLBACKS = tuple(os.path.join("jax", "_src", name) for name in ("callback.py", "debugging.py"))
_IDLE_NS = 1_000_000
"""A sentinel's first run takes less than this, unless it is behind other work."""

_forked_awake = False


def is_initialised() -> bool:
    """Whether the program has started a JAX back end."""
    return bool(getattr(sys.modules.get(_BRIDGE), "_backends", None))


def watch(jax: ModuleType) -> tuple[Callable[[], object], Callable[[], list["Jax"]]]:
    """How to tell that a back end has started, and the one object that stands for its devices."""
    is_awake = partial(getattr, jax._src.xla_bridge, "_backends")
    return is_awake, lambda: [] if _forked_awake else [_all(jax)]


def wakes_slowly(jax: ModuleType) -> bool:
    """Yes: a back end starts its client and its threads."""
    return True


def synchronize(jax: ModuleType) -> None:
    """Wait for all queued work."""
    _all(jax).synchronize()


class Jax:
    """All of JAX's devices.

    JAX has no call that waits for them. Live arrays miss a result that was dropped, and a
    sentinel at the back of a queue misses other threads and transfers, so this waits for both.
    """

    def __init__(self, jax: ModuleType) -> None:
        self._jax = jax
        self._sentinels: dict[Any, Any] = {}
        self._peaks_at_reset: dict[Any, int] = {}

    def __str__(self) -> str:
        return "JAX"

    def synchronize(self) -> None:
        """Wait. What follows the end of the work, a search or a compilation, is overhead."""
        with self._jax.profiler.TraceAnnotation(OWN_WAIT):
            local = self._local_devices()
            for done in [self._sentinels[it]() for it in local if it in self._sentinels]:
                _wait(done)
            idle_since = perf_counter_ns()
            arrays = self._jax.live_arrays()
            for array in arrays:
                if _wait(array):
                    idle_since = perf_counter_ns()
            if new := self._newly_used(local, arrays):
                self._sentinels |= {device: self._compile(device) for device in new}
                for device in new:
                    sent = perf_counter_ns()
                    _wait(self._sentinels[device]())
                    if perf_counter_ns() - sent > _IDLE_NS:
                        idle_since = perf_counter_ns()
            del arrays
        overhead.ns += perf_counter_ns() - idle_since

    def is_capturing(self) -> bool:
        """While `jit` traces, nothing runs. In a callback, a wait would be for its own caller."""
        trace = self._jax._src.core.trace_ctx.trace
        while trace is not None:
            if type(trace).__name__ == "DynamicJaxprTrace":
                return True
            trace = getattr(trace, "parent_trace", None)
        frame: FrameType | None = sys._getframe()
        while frame and not frame.f_code.co_filename.endswith(_CALLBACKS):
            frame = frame.f_back
        return frame is not None

    def reset_peak_memory(self) -> None:
        """JAX's peak cannot be reset, so note where it stands."""
        self._peaks_at_reset = self._peaks()

    def peak_memory(self) -> int | None:
        """Known only where it is a new record for the process."""
        before = self._peaks_at_reset
        risen = (peak for device, peak in self._peaks().items() if peak > before.get(device, 0))
        return max(risen, default=None)

    def _peaks(self) -> dict[Any, int]:
        stats = {device: device.memory_stats() or {} for device in self._local_devices()}
        return {device: it.get("peak_bytes_in_use", 0) for device, it in stats.items()}

    def _local_devices(self) -> list[Any]:
        backends = list(sys.modules[_BRIDGE]._backends.values())
        return [device for backend in backends for device in backend.local_devices()]

    def _newly_used(self, local: list[Any], arrays: list[Any]) -> list[Any]:
        """A first allocation reserves most of a GPU, so a sentinel goes only where arrays are."""
        unseen = [device for device in local if device not in self._sentinels]
        used = {device for device in unseen if device.platform == "cpu"}
        if len(used) < len(unseen):
            used.update(*(it.addressable_devices for it in {array.sharding for array in arrays}))
        return [device for device in unseen if device in used]

    def _compile(self, device: Any) -> Any:
        jax = self._jax

        def nothing() -> Any:
            return jax.numpy.zeros((), "int32")

        nothing.__name__ = SENTINEL
        # Newer versions of JAX warn if the class is named.
        make = getattr(jax.sharding, "make_single_device_sharding", None)
        placed = (make or jax.sharding.SingleDeviceSharding)(device)
        # The program's own settings, such as its mesh, are not for the sentinel.
        with jax.disable_jit(False), jax.log_compiles(False), jax.transfer_guard("allow"):
            return jax.jit(nothing, out_shardings=placed).lower().compile()


_all = cache(Jax)


def _wait(array: Any) -> bool:
    """Wait for an array, and say whether there was any need."""
    try:
        if array.is_ready():
            return False
        array.block_until_ready()
    except RuntimeError:  # A failed computation is the program's to find; an array can be donated.
        return False
    return True


def _after_fork() -> None:
    """A child has none of XLA's threads, so it would wait for ever."""
    global _forked_awake
    _forked_awake = is_initialised()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
