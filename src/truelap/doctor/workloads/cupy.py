"""CuPy's workload. truelap has clocks for CuPy, and does not record its operators."""

from collections.abc import Callable
from typing import Any

import cupy

from truelap.doctor.workloads import NotApplicableError, Workload, matrix_size


def devices() -> list[str]:
    """Return CUDA, if there is such a device."""
    return ["cuda"] if cupy.cuda.is_available() else []


class Products(Workload):
    """Products element by element, as CuPy refuses cuBLAS calls while it captures a graph."""

    def __init__(self, device: str) -> None:
        super().__init__(device)
        runtime = cupy.cuda.runtime
        name = runtime.getDeviceProperties(runtime.getDevice())["name"].decode()
        self.hardware = f"{name}, runtime {runtime.runtimeGetVersion()}"
        self._matrix = cupy.ones([2 * matrix_size(device)] * 2, "float32")
        self._result = cupy.empty_like(self._matrix)

    def launch(self) -> Any:
        """Start one product."""
        return cupy.multiply(self._matrix, self._matrix, out=self._result)

    def read(self, result: Any) -> None:
        """Read one element back."""
        result[0, 0].item()

    def capture(self, body: Callable[[], Any]) -> Callable[[], Any]:
        """Capture a stream."""
        if cupy.cuda.runtime.is_hip:
            raise NotApplicableError("CuPy cannot capture a graph on HIP")
        with cupy.cuda.Stream(non_blocking=True) as stream:
            stream.begin_capture()
            result = body()
            graph = stream.end_capture()

        def replay() -> Any:
            graph.launch()
            return result

        return replay
