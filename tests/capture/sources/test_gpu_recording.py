"""What the sources do with a GPU. The profilers are real, and are only told that there is one."""

import json
import threading
from pathlib import Path
from types import SimpleNamespace

import jax.numpy as jnp
import pytest
import torch

import truelap
from support.traces import by_name, note_kinds, replayed_graphs
from truelap import devices
from truelap.capture.process import drain
from truelap.capture.sources import cupti, kineto
from truelap.capture.sources.written_traces import kineto_lost_work, move_waits, xspace_lost_work
from truelap.capture.windows.driver import WindowDriver


@pytest.fixture
def gpu(monkeypatch):
    """Both frameworks see an NVIDIA GPU. Neither has used it."""
    jnp.ones(3).block_until_ready()
    users = set()
    monkeypatch.setattr(cupti, "_owner", None)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: "torch" in users)
    monkeypatch.setattr(devices.jax, "has_backend", lambda *_: "jax" in users)
    for name in ("TEARDOWN_CUPTI", "XLA_FLAGS"):
        monkeypatch.delenv(name, raising=False)
    return users


def record():
    """Return which frameworks were recorded, and the notes' messages by kind."""
    with truelap.profile(quiet=True) as profile:
        torch.ones(3).neg()
        jnp.tanh(jnp.ones(3)).block_until_ready()
    data = profile.to_dict()
    names = {"aten::neg": "torch", "tanh": "jax"}
    recorded = {names[name] for name in by_name(data["ops"]).keys() & names}
    return recorded, {note["kind"]: note["message"] for note in data["notes"]}


@pytest.mark.parametrize(
    ("users", "owner", "effect"),
    [({"torch", "jax"}, "torch", "CUPTI"), ({"jax"}, "jax", "command buffers")],
)
def test_one_framework_gets_cupti_and_keeps_it(gpu, users, owner, effect):
    gpu.update(users)
    recorded, notes = record()
    assert recorded == {owner}
    assert "gpu-tracer-in-use" in notes
    assert effect in notes["profiler-effect"]
    gpu.update({"torch", "jax"})
    assert record()[0] == {owner}


def test_jax_on_the_host_needs_no_cupti(gpu, monkeypatch):
    gpu.add("torch")
    monkeypatch.setenv("TEARDOWN_CUPTI", "1")
    recorded, notes = record()
    assert recorded == {"torch", "jax"}
    assert not {"gpu-tracer-in-use", "profiler-effect"} & notes.keys()


@pytest.mark.parametrize(
    ("flags", "is_changed"),
    [
        ("--xla_enable_command_buffers_during_profiling=true", False),
        ("--xla_enable_command_buffers_during_profiling=false", True),
        ("--xla_gpu_enable_command_buffer= --other", False),
        ("--xla_gpu_enable_command_buffer=FUSION", True),
    ],
)
def test_command_buffers_are_mentioned_only_if_profiling_changes_them(
    gpu, monkeypatch, flags, is_changed
):
    gpu.add("jax")
    monkeypatch.setenv("XLA_FLAGS", flags)
    assert ("profiler-effect" in record()[1]) == is_changed


@pytest.fixture
def traced_device(monkeypatch):
    """Kineto is taken to trace a device, once it has started without one."""
    start = kineto.Kineto.__init__

    def start_with_device(self, *args):
        start(self, *args)
        self.device = "cuda"

    monkeypatch.setattr(kineto.Kineto, "__init__", start_with_device)


@pytest.mark.usefixtures("traced_device")
@pytest.mark.parametrize("framework", ["torch", "jax"])
def test_a_profiler_that_would_wait_for_a_stuck_gpu_is_stopped_later(gpu, monkeypatch, framework):
    gpu.add(framework)
    monkeypatch.setattr(torch.version, "hip", "7.0")
    with monkeypatch.context() as patch, truelap.profile(quiet=True) as profile:
        patch.setattr(drain, "_stuck", {"a GPU": 0})
    assert "device-stuck" in note_kinds(profile)
    assert drain.has_postponed()
    drain.drain(print)
    assert framework in record()[0]


@pytest.mark.usefixtures("traced_device")
def test_a_window_is_marked_if_its_trace_has_launches_and_no_kernels(monkeypatch):
    marked = []
    monkeypatch.setattr(WindowDriver, "mark_lost_work", lambda _: marked.append(True))
    for name, count in (("work", 0), ("cudaLaunchKernel", 1)):
        with truelap.profile(quiet=True), torch.profiler.record_function(name):
            pass
        assert len(marked) == count


def kineto_trace(folder, events):
    path = Path(folder, "trace.json")
    spans = [{"ph": "X", "pid": 1, "tid": 7, "ts": 0, "dur": 1} | event for event in events]
    path.write_text(json.dumps({"schemaVersion": 1, "traceEvents": spans}, indent=1))
    return path


@pytest.mark.parametrize(
    ("calls", "kernels", "is_lost"),
    [
        (["cudaLaunchKernelExC"] * 10, 9, False),
        (["cudaLaunchKernelExC"] * 10, 4, True),
        (["cudaGraphLaunch"], 0, True),
        (["hipExtModuleLaunchKernel"], 0, True),
        (["cudaLaunchHostFunc", "cudaMemcpyAsync"], 0, False),
        (["cudaStreamBeginCapture", *["cudaLaunchKernel"] * 10], 1, False),
    ],
)
def test_which_kineto_traces_lost_their_work(tmp_path, calls, kernels, is_lost):
    events = [{"cat": "cuda_runtime", "name": name} for name in calls]
    events += [{"cat": "kernel", "name": "gemm"}] * kernels
    assert kineto_lost_work(kineto_trace(tmp_path, events)) == is_lost


def field(number, *parts):
    content = b"".join(parts)
    return bytes([number << 3 | 2, len(content)]) + content


def test_which_xspaces_lost_their_work():
    host = field(1, field(2, b"/host:CPU"))
    launching = field(1, field(2, b"/host:CPU"), field(5, field(2, field(2, b"correlation_id"))))
    idle, busy = (field(1, field(2, b"/device:GPU:0"), line) for line in (b"", field(3)))
    assert not xspace_lost_work(host + idle)
    assert not xspace_lost_work(launching + busy)
    assert xspace_lost_work(launching + idle)
    assert xspace_lost_work(host + field(2, b"CUPTI failed"))


def test_an_xspaces_errors_and_warnings_are_notes(tmp_path):
    with truelap.profile(quiet=True, run_dir=tmp_path):
        jnp.ones(3).block_until_ready()
        with truelap.lap("work"):
            jnp.tanh(jnp.ones(3))
    trace = next(tmp_path.rglob("*.xplane.pb"))
    trace.write_bytes(trace.read_bytes() + field(2, b"no CUPTI") * 2 + field(3, b"9 dropped"))
    for path in (trace, tmp_path):
        notes = truelap.load(path).to_dict()["notes"]
        said = [note["message"] for note in notes if note["kind"] == "profiler-error"]
        assert [message.rpartition(": ")[2] for message in said] == ["no CUPTI", "9 dropped"]


@pytest.mark.parametrize("tid", [123456, -16])
def test_a_wait_on_truelaps_thread_is_the_programs(tmp_path, tid):
    call, link = {"cat": "cuda_runtime"}, {"args": {"correlation": 1, "device": 0}}
    events = [
        {"cat": "cpu_op", "name": "aten::mm", "dur": 10},
        call | link | {"name": "cudaLaunchKernel", "ts": 1},
        link | {"cat": "kernel", "name": "gemm", "pid": 0, "ts": 5, "dur": 1000},
        call | {"name": "cudaDeviceSynchronize", "tid": tid, "ts": 20, "dur": 990},
    ]
    trace = kineto_trace(tmp_path, events)
    move_waits(trace, [(SimpleNamespace(native_id=123456, ident=0x7F00_FFFF_FFF0), 7)])
    data = truelap.load(trace).to_dict()
    assert len(data["threads"]) == 1
    assert data["waits"][0]["on"][0]["op"] == "aten::mm"


@pytest.mark.usefixtures("traced_device")
def test_the_closing_drain_lands_on_the_programs_thread(monkeypatch):
    class Gpu:
        def synchronize(self):
            with torch.profiler.record_function("wait"):
                pass

    monkeypatch.setattr(devices, "in_use", lambda gpu=Gpu(): (gpu,))  # noqa: B008
    with truelap.profile(quiet=True) as profile:
        torch.ones(3)
    assert "wait" in profile.spans()["name"]
    assert [row["tid"] for row in profile.to_dict()["threads"]] == [threading.get_native_id()]


def test_sync_events_are_asked_for():
    asked = {}
    fake = SimpleNamespace(_C=SimpleNamespace(_profiler=SimpleNamespace()))
    fake._C._profiler._ExperimentalConfig = asked.update
    kineto._profiler_config(fake, None)
    assert asked["enable_cuda_sync_events"]


@pytest.mark.parametrize("is_lost", [False, True])
def test_a_window_that_lost_only_its_graphs_kernels_has_lost_its_work(tmp_path, is_lost):
    trace = replayed_graphs(is_lost=is_lost).write(tmp_path / "trace.json")
    assert kineto_lost_work(trace) == is_lost


def test_a_wait_is_moved_to_a_thread_with_a_longer_id(tmp_path):
    trace = tmp_path / "trace.json"
    trace.write_text(json.dumps({"tid": 899, "ts": 1}, indent=4))
    move_waits(trace, [(SimpleNamespace(native_id=899, ident=1), 4_194_303)])
    assert json.loads(trace.read_text()) == {"tid": 4_194_303, "ts": 1}
