"""What `truelap onnx` does for CUDA, with the CPU provider in its place."""

import onnxruntime
import pytest

import truelap
from support.onnx_models import CPU, CUDA, by_name, mlp, model, notes_of
from truelap.errors import TruelapError
from truelap.model.onnx.sessions import SessionInfo, enqueue_notes
from truelap.onnx import kernel_times

WITH_GRAPH = ("cpu", {"enable_cuda_graph": "1"})


@pytest.fixture
def _cpu_as_cuda(monkeypatch):
    monkeypatch.setattr(kernel_times, "CUDA", CPU)
    monkeypatch.delenv("CUDA_LAUNCH_BLOCKING", raising=False)


@pytest.mark.usefixtures("_cpu_as_cuda")
def test_nodes_come_from_a_second_process_whose_launches_block(monkeypatch):
    measure, profiles = kernel_times.measure_in_worker, []

    def spy(job, *arguments):
        measured = measure(job, *arguments)
        profiles.append((job.folder / "profile.json").read_text())
        return measured

    monkeypatch.setattr(kernel_times, "measure_in_worker", spy)
    data = truelap.profile_onnx(mlp(), runs=3, batch=[2, 4], provider="cpu").to_dict()
    assert ['"launches_block": true' in text for text in profiles] == [True]
    assert "second process" in notes_of(data)["launch-blocking"]
    assert [row["batch"] for row in data["batches"]] == [2, 4]
    assert by_name(data["ops"])["Softmax"]["calls"] == data["onnx"]["profiled_runs"]


@pytest.mark.usefixtures("_cpu_as_cuda")
def test_the_first_profile_stands_if_the_second_process_fails(monkeypatch):
    def crash(*_):
        raise TruelapError("it crashed")

    monkeypatch.setattr(kernel_times, "measure_in_worker", crash)
    data = truelap.profile_onnx(mlp(), runs=3, provider="cpu").to_dict()
    assert notes_of(data)["launch-blocking"].endswith("failed: it crashed")
    assert by_name(data["ops"])["Softmax"]["calls"]


def test_blocking_launches_mend_only_cudas_times():
    providers = [CUDA, "DmlExecutionProvider", CPU]
    cuda, dml = enqueue_notes(providers, SessionInfo())
    assert ("CUDA_LAUNCH_BLOCKING" in cuda.message, "CUDA" in dml.message) == (True, False)
    assert enqueue_notes(providers, SessionInfo(launches_block=True)) == [dml]


def test_a_graph_has_one_session_and_one_set_of_buffers_for_each_batch(monkeypatch):
    graphs = []

    class Session(onnxruntime.InferenceSession):
        def __init__(self, *arguments, providers, **options):
            super().__init__(*arguments, providers=providers, **options)
            self.outputs = []
            if providers[0][1]:
                graphs.append(self)

        def run_with_iobinding(self, binding, options):
            super().run_with_iobinding(binding, options)
            # Holding each output keeps the allocator from handing its address out again.
            self.outputs.append(onnxruntime.OrtValue(binding.get_outputs_as_ortvaluevector()[0]))

    monkeypatch.setattr(onnxruntime, "InferenceSession", Session)
    options = {"runs": 3, "batch": [2, 4], "session_options": onnxruntime.SessionOptions()}
    data = truelap.profile_onnx(mlp(), provider=WITH_GRAPH, **options).to_dict()
    assert [len({it.data_ptr() for it in session.outputs}) for session in graphs] == [1, 1]
    assert not any(session.get_session_options().enable_profiling for session in graphs)
    assert "graph" in notes_of(data)


def test_a_graph_needs_tensors_that_can_be_bound():
    made = model("(string[2] x) => (string[2] y) { y = Identity(x) }")
    with pytest.raises(TruelapError, match="leave out the provider's graph option"):
        truelap.profile_onnx(
            made, provider=WITH_GRAPH, session_options=onnxruntime.SessionOptions()
        )
