"""The helpers of `torch_simple_timing.utils`, under the same names."""

from truelap import devices
from truelap.devices.torch import get_world_size, initialized, wait_for_ranks
from truelap.timing.compiling import nothing, when_compiled

__all__ = ["get_world_size", "initialized", "synchronize"]


@when_compiled(nothing)
def synchronize(*, barrier: bool = False) -> None:
    """Wait for every device in use, and with `barrier=True` for every other rank too."""
    devices.synchronize()
    if barrier:
        wait_for_ranks()
