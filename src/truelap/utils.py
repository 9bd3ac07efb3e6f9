"""The helpers of `torch_simple_timing.utils`, under the same names."""

from truelap import devices
from truelap.devices import ranks
from truelap.devices.ranks import get_world_size, initialized
from truelap.timing.compiling import nothing, when_compiled

__all__ = ["get_world_size", "initialized", "synchronize"]


@when_compiled(nothing)
def synchronize(*, barrier: bool = False) -> None:
    """Wait for every device in use, and with `barrier=True` for every other rank too."""
    devices.synchronize()
    if barrier:
        ranks.barrier()
