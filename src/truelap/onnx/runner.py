"""Running one session on one set of inputs."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import onnxruntime

from truelap.model.onnx.sessions import short_provider
from truelap.onnx.inputs.values import Feed

_DEVICES = {
    **dict.fromkeys(["CUDA", "ROCM", "MIGraphX", "Tensorrt", "NvTensorRTRTX"], "cuda"),
    "CANN": "cann",
    "Dml": "dml",
    "WebGpu": "webgpu",
}
_NO_WAY_TO_WAIT = ("dml", "webgpu")
"""Here only reading an output waits for the device, so outputs come back to the host."""


class Runner:
    """Uses IO binding where the types allow it, so that no run copies its inputs."""

    def __init__(self, session: Any, feeds: Sequence[Feed]) -> None:
        self._session = session
        self._values = {feed.port.name: feed.value for feed in feeds}
        self._outputs = [output.name for output in session.get_outputs()]
        provider = session.get_providers()[0]
        device = _DEVICES.get(short_provider(provider), "cpu")
        number = int(session.get_provider_options().get(provider, {}).get("device_id", 0))
        self._output_device = ("cpu", 0) if device in _NO_WAY_TO_WAIT else (device, number)
        self._binding: Any = None
        self._results: Sequence[Any] = ()
        types = [it.type for it in (*session.get_inputs(), *session.get_outputs())]
        if all(it.startswith("tensor(") and it != "tensor(string)" for it in types):
            # A provider that cannot hold some type on its device can still be run plainly.
            with suppress(Exception):
                self._binding = self._bound(feeds, device, number)

    @property
    def is_bound(self) -> bool:
        """Whether IO binding is in use."""
        return self._binding is not None

    def run(self, options: Any = None) -> int:
        """Run once, until the device has finished, and give the time."""
        session, binding = self._session, self._binding
        if binding is None:
            start = time.perf_counter_ns()
            results = session.run(None, self._values, options)
            ns = time.perf_counter_ns() - start
            self._results = results
            return ns
        # An output that stayed bound would have to keep its shape from run to run.
        binding.clear_binding_outputs()
        for name in self._outputs:
            binding.bind_output(name, *self._output_device)
        start = time.perf_counter_ns()
        session.run_with_iobinding(binding, options)
        binding.synchronize_outputs()
        return time.perf_counter_ns() - start

    def run_within(self, seconds: float) -> int:
        """The same, or `TimeoutError`."""
        options = onnxruntime.RunOptions()
        options.log_severity_level = self._session.get_session_options().log_severity_level
        alarm = threading.Timer(seconds, setattr, (options, "terminate", True))
        alarm.start()
        try:
            return self.run(options)
        except Exception as error:
            raise (TimeoutError() if options.terminate else error) from None
        finally:
            alarm.cancel()

    def flaws(self) -> dict[str, str]:
        """The outputs of the last run that hold NaN or nothing."""
        found = {}
        for name, value in zip(self._outputs, self._last_outputs(), strict=False):
            items = value if isinstance(value, list) else [value]
            arrays = [item for item in items if isinstance(item, np.ndarray)]
            if not items or any(not array.size for array in arrays):
                found[name] = "is empty"
            elif any(array.dtype.kind in "cf" and np.isnan(array).any() for array in arrays):
                found[name] = "holds NaN"
        return found

    def _last_outputs(self) -> Iterator[Any]:
        if self._binding is None:
            yield from self._results
            return
        for value in self._binding.get_outputs():
            try:
                yield value.numpy()
            except Exception:
                # NumPy has no bfloat16 and no 8-bit floats.
                yield np.zeros(value.shape(), bool)

    def _bound(self, feeds: Sequence[Feed], device: str, number: int) -> Any:
        binding = self._session.io_binding()
        self._on_device = [self._placed(feed, device, number) for feed in feeds]
        for feed, value in zip(feeds, self._on_device, strict=True):
            binding.bind_ortvalue_input(feed.port.name, value)
        binding.synchronize_inputs()
        return binding

    def _placed(self, feed: Feed, device: str, number: int) -> Any:
        array, make = feed.value, onnxruntime.OrtValue
        if array.dtype.isbuiltin != 1:
            bits = array.view(f"u{array.itemsize}")
            return make.ortvalue_from_numpy_with_onnx_type(bits, feed.port.element_type)
        if device != "webgpu":
            return make.ortvalue_from_numpy(array, device, number)
        value = self._session.create_ortvalue_from_shape_and_type(array.shape, array.dtype, device)
        value.update_inplace(array)
        return value
