"""ONNX Runtime's workload, with checks of `truelap onnx`."""

from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import numpy as np
import onnxruntime

import truelap
from truelap.base.units import duration
from truelap.doctor.checks import expect, retried
from truelap.doctor.workloads import CPU, NotApplicableError, Workload, matrix_size
from truelap.model.onnx.sessions import short_provider

_MODEL = bytes.fromhex(
    "08073a550a130a01780a017812017022064d61744d756c3a000a0d0a017012017922034e65673a001201675a"
    "150a017812100a0e0801120a0a0312016e0a0312016e62150a017912100a0e0801120a0a0312016e0a031201"
    "6e42040a00100d"
)
"""`y = Neg(MatMul(x, x))` for `float[n, n] x`, serialised so as not to need the onnx package."""
_KEEPS_NODES = (CPU, "cuda", "rocm", "dml", "cann", "webgpu")
"""Other providers compile a graph into one node, perhaps for minutes."""
_RUNS = 5


def devices() -> list[str]:
    """Return the providers of this build that run a model node by node."""
    return [name for name in _KEEPS_NODES if name in _providers()]


def _providers() -> dict[str, str]:
    return {short_provider(name).lower(): name for name in onnxruntime.get_available_providers()}


class Products(Workload):
    """Runs of a model whose time is nearly all in one MatMul."""

    operator = "MatMul"

    def __init__(self, device: str) -> None:
        super().__init__(device)
        self._provider = _providers()[device]
        self._feed = {"x": np.ones([matrix_size(device)] * 2, np.float32)}
        if device == "cuda" and hasattr(onnxruntime, "preload_dlls"):
            onnxruntime.preload_dlls()
        self.prepare()
        if self._provider not in self._session.get_providers():
            raise NotApplicableError(f"{self._provider} did not load: no device, or no libraries")

    def prepare(self) -> None:
        """Make a new session, since the runtime profiles one only from its creation."""
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(_MODEL, options, providers=[self._provider])

    def launch(self) -> Any:
        """Run the model."""
        return self._session.run(None, self._feed)

    def read(self, result: Any) -> None:
        """Do nothing, since a run returns its outputs on the host."""

    def own_checks(self) -> dict[str, Callable[[Any], str]]:
        """Add the check of node times. On CUDA, a graph is replayed by `truelap onnx`."""
        graph = {"graph": _graph_replay} if self.device == "cuda" else {}
        return {**graph, "nodes": _node_times}

    def measure(self, **options: str) -> dict[str, Any]:
        """Return the report of `truelap onnx`, with these options of the provider."""
        if find_spec("onnx") is None:
            raise NotApplicableError("`truelap onnx` needs the onnx package")
        return truelap.profile_onnx(
            _MODEL, inputs=self._feed, provider=(self._provider, options), runs=_RUNS, threads=1
        ).to_dict()


@retried
def _node_times(work: Products) -> str:
    """Check that the MatMul has most of a run's time, and not just that of its launch."""
    data = work.measure()
    if work.device != "cuda" and any(note["kind"] == "enqueue-only" for note in data["notes"]):
        raise NotApplicableError("this provider gives only enqueue times")
    run_ns, runs = data["onnx"]["median_ns"], data["onnx"]["profiled_runs"]
    node_ns = sum(op["true_ns"] for op in data["ops"] if op["name"] == work.operator) // runs
    seen = f"MatMul has {duration(node_ns)}, and a run takes {duration(run_ns)}"
    expect(4 * node_ns > run_ns, seen)
    return seen


@retried
def _graph_replay(work: Products) -> str:
    """Check that a replay is timed to its end, and not just to its launch."""
    plain, replayed = work.measure(), work.measure(enable_cuda_graph="1")
    plain_ns, replay_ns = plain["onnx"]["median_ns"], replayed["onnx"]["median_ns"]
    seen = f"a replay takes {duration(replay_ns)}, and a plain run {duration(plain_ns)}"
    expect(4 * replay_ns > plain_ns, seen)
    return seen
