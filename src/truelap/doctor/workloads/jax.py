"""JAX's workload. Its CPU is asynchronous too, so waits are checked on any machine."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from truelap.doctor.workloads import CPU, NotApplicableError, Workload, matrix_size


def devices() -> list[str]:
    """Return the CPU, and the default back end if that is another."""
    return list(dict.fromkeys([CPU, jax.default_backend()]))


def product(matrix: Any) -> Any:
    """Return one number of a product, so that reading it back takes no time."""
    return (matrix @ matrix).max()


class Products(Workload):
    """Products by a jitted function, read back by `float`."""

    operator = product.__name__
    has_device_work = True

    def __init__(self, device: str) -> None:
        super().__init__(device)
        try:
            first = jax.devices(device)[0]
        except RuntimeError as error:
            if device == CPU and jax.config.jax_platforms:
                raise NotApplicableError("JAX_PLATFORMS leaves out the CPU") from error
            raise
        self.hardware = "" if device == CPU else first.device_kind
        self._matrix = jax.device_put(np.ones([matrix_size(device)] * 2, np.float32), first)
        self._product = jax.jit(product)

    def launch(self) -> Any:
        """Start one product."""
        return self._product(self._matrix)

    def read(self, result: Any) -> None:
        """Read the result back."""
        float(result)

    def capture(self, body: Callable[[], Any]) -> Callable[[], Any]:
        """Refuse, since a program cannot ask XLA for a graph."""
        raise NotApplicableError("a JAX program does not capture graphs itself")
