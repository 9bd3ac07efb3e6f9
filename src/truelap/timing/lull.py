"""Sparing a tight loop the search for devices, which would add a third to an empty lap."""

from time import perf_counter

from truelap import devices

_SECONDS = 2e-4
"""Far less than it takes to import a framework, or to initialise CUDA or JAX."""

until = 0.0
"""Up to this reading of `perf_counter`, no device can be in use."""


def finds_device() -> bool:
    """Whether a device is in use. If none could be in a moment, a new lull begins."""
    global until
    if devices.in_use():
        return True
    if not devices.may_wake_at_once():
        until = perf_counter() + _SECONDS
    return False
