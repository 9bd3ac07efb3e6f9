"""JAX's devices, the CPU among them."""

import sys
from contextlib import suppress
from functools import cache
from types import ModuleType
from typing import Any

from truelap.model.kinds import SENTINEL


def is_initialised() -> bool:
    """Whether the program has started a JAX back end."""
    bridge = sys.modules.get("jax._src.xla_bridge")
    return bool(getattr(bridge, "_backends", None))


def synchronize(jax: ModuleType) -> None:
    """Wait for all queued work.

    JAX has no call for that. Live arrays miss a result that was dropped, and a sentinel at
    the back of the queue misses other threads and transfers, so this waits for both.
    """
    devices = set()
    for array in jax.live_arrays():
        # A failed computation is the program's to find, and an array can be donated meanwhile.
        with suppress(RuntimeError):
            array.block_until_ready()
            devices |= array.sharding.addressable_devices
    for device in devices or jax.local_devices()[:1]:
        _sentinel(jax, device)().block_until_ready()


@cache
def _sentinel(jax: ModuleType, device: object) -> Any:
    def nothing() -> Any:
        return jax.numpy.zeros((), "int32")

    nothing.__name__ = SENTINEL
    placed = jax.sharding.SingleDeviceSharding(device)
    return jax.jit(nothing, out_shardings=placed).lower().compile()
