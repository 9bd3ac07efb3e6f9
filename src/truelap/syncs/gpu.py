"""The GPU that a search watches."""

from collections.abc import Callable
from typing import Any

import torch

from truelap.syncs.calls import Call


class Gpu:
    """A real one, on which calls simply run. `pretend.tensors.PretendGpu` overrides each method."""

    def holds(self, value: Any) -> bool:
        """Whether this is a tensor on the GPU."""
        return isinstance(value, torch.Tensor) and bool(value.is_cuda)

    def holds_storage(self, storage: Any) -> bool:
        """Whether an untyped storage is on the GPU."""
        return bool(storage.is_cuda)

    def run(self, function: Callable[..., Any], call: Call) -> Any:
        """Make a Python call."""
        return function(*call.args, **call.kwargs)

    def computed(self, result: Any, inputs: list[Any]) -> None:
        """Hear that an operator has made `result` on the GPU."""
