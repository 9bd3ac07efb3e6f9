"""Work with a known answer, for each framework. Only a child process imports these modules.

Each has `devices()`, which lists the kinds of device present, and a `Workload` called `Products`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

FRAMEWORKS = {"torch": "PyTorch", "jax": "JAX", "onnxruntime": "ONNX Runtime", "cupy": "CuPy"}
"""Each framework's import name, which is also that of its module here, and its title."""
CPU = "cpu"


class NotApplicableError(Exception):
    """A check cannot be made on this framework or device. The message says why."""


class Workload(ABC):
    """Large matrix products on one device, and a cheap call that has to wait for them."""

    hardware = ""
    """The device's own name, with the version of its runtime."""
    operator: str | None = None
    """The name of a product in a profile, or None if truelap does not record this framework."""
    has_device_work = False
    """Whether a profile must show the products as kernels too."""

    def __init__(self, device: str) -> None:
        self.device = device

    def prepare(self) -> None:  # noqa: B027
        """Do what must happen after a recording has begun, and before any product."""

    @abstractmethod
    def launch(self) -> Any:
        """Start one product, and return its result without waiting for it."""

    @abstractmethod
    def read(self, result: Any) -> None:
        """Wait for a result in the framework's own way, by reading it back."""

    def capture(self, body: Callable[[], Any]) -> Callable[[], Any]:
        """Capture `body` as a device graph. Return a function that replays it for its result."""
        raise NotApplicableError("this device has no graphs to replay")

    def own_checks(self) -> dict[str, Callable[[Any], str]]:
        """Return the checks that add to the common ones, or replace those of the same name."""
        return {}


def matrix_size(device: str) -> int:
    """Return a size at which a product takes far longer than launching it."""
    return 768 if device == CPU else 4096
