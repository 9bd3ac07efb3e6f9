"""The options that say how a lap or a clock times its block."""

from collections.abc import Sequence
from typing import Literal, TypedDict

from truelap.devices import Device, opencl
from truelap.errors import TruelapError

Mode = Literal["sync", "events"]


class Keywords(TypedDict, total=False):
    """The keyword arguments that laps and clocks accept. `truelap.lap` describes them."""

    device: object
    mode: Mode
    memory: bool
    nvtx: bool
    barrier: bool


class Options:
    """A validated set of `Keywords`."""

    def __init__(
        self,
        *,
        device: object = None,
        mode: Mode = "sync",
        memory: bool = False,
        nvtx: bool = False,
        barrier: bool = False,
        **unknown: object,
    ) -> None:
        for name in unknown:
            known = ", ".join(Keywords.__annotations__)
            raise TypeError(f"a clock has no option {name!r}; choose from gpu, {known}")
        if mode not in ("sync", "events"):
            raise TruelapError(
                f"unknown mode {mode!r}; use 'sync' to wait for the device, "
                "or 'events' to take its timestamps"
            )
        given: Sequence[object] = device if isinstance(device, (list, tuple)) else [device]
        self.devices = tuple(_as_device(item) for item in given if item is not None)
        self.mode, self.memory, self.nvtx, self.barrier = mode, memory, nvtx, barrier
        self.is_plain = not (self.devices or memory or nvtx or barrier)
        """Whether these options allow the fast path, which only reads the host's clock."""


def _as_device(device: object) -> Device:
    if opencl.is_queue(device):
        return opencl.OpenCL(device)
    if callable(getattr(device, "synchronize", None)):
        return device  # type: ignore[return-value]
    raise TruelapError(
        f"device={device!r} has no synchronize() method; pass an object that has, or a PyOpenCL "
        "queue. For PyTorch, JAX and CuPy leave it out: gpu=True finds their devices"
    )


PLAIN = Options()
