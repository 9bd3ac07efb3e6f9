"""PyTorch's workload."""

from collections.abc import Callable
from typing import Any

import torch

from truelap.doctor.workloads import CPU, Workload, matrix_size


def devices() -> list[str]:
    """Return the CPU, and the accelerator if there is one."""
    has_one = torch.accelerator.is_available()
    return [CPU, torch.accelerator.current_accelerator().type] if has_one else [CPU]


class Products(Workload):
    """Products by `torch.mm`, read back by `item`."""

    operator = "aten::mm"

    def __init__(self, device: str) -> None:
        super().__init__(device)
        self._matrix = torch.ones(matrix_size(device), matrix_size(device), device=device)
        self.has_device_work = device in ("cuda", "xpu")
        if device == "cuda":
            runtime = f"HIP {hip}" if (hip := torch.version.hip) else f"CUDA {torch.version.cuda}"
            self.hardware = f"{torch.cuda.get_device_name()}, {runtime}"

    def launch(self) -> Any:
        """Start one product."""
        return torch.mm(self._matrix, self._matrix)

    def read(self, result: Any) -> None:
        """Read one element back."""
        result[0, 0].item()

    def capture(self, body: Callable[[], Any]) -> Callable[[], Any]:
        """Capture a CUDA graph."""
        if self.device != "cuda":
            return super().capture(body)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            result = body()

        def replay() -> Any:
            graph.replay()
            return result

        return replay
