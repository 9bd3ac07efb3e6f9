"""A drain waits for healthy work, and gives up on a hung device. The GPUs are stand-ins."""

import signal
import threading

import pytest

from support.programs import profiled
from truelap import devices
from truelap.capture.process import drain as module
from truelap.capture.process.drain import drain, is_stuck, postpone


class Gpu:
    def __init__(self):
        self.idle, self.calls = threading.Event(), 0

    def synchronize(self):
        self.calls += 1
        self.idle.wait()


@pytest.fixture(autouse=True)
def short_limits(monkeypatch):
    limits = {"_URGENT_S": 0.05, "_PATIENCE_WITH_PEERS_S": 0.05, "_PATIENCE_WHEN_STUCK_S": 0.01}
    for name, value in (limits | {"_stuck": {}, "_waiting": {}, "_postponed": []}).items():
        monkeypatch.setattr(module, name, value)


@pytest.fixture
def gpu(monkeypatch):
    gpu = Gpu()
    monkeypatch.setattr(devices, "in_use", lambda: (gpu,))
    yield gpu
    gpu.idle.set()


def drained(is_urgent):
    notes = []
    drain(lambda kind, _: notes.append(kind), lambda: is_urgent)
    return notes


def test_a_long_queue_is_waited_for_unless_the_process_is_ending(gpu):
    threading.Timer(0.3, gpu.idle.set).start()
    assert (drained(is_urgent=False), gpu.idle.is_set()) == ([], True)
    gpu.idle.clear()
    assert drained(is_urgent=True) == ["device-stuck"]


def test_a_hung_collective_is_waited_for_once_and_may_yet_end(gpu, monkeypatch):
    monkeypatch.setattr(devices.torch, "get_world_size", lambda: 2)
    assert drained(is_urgent=False) == ["device-stuck"]
    done = []
    postpone(lambda: done.append(True))
    monkeypatch.setattr(module, "_PATIENCE_WITH_PEERS_S", 3600)
    assert (drained(is_urgent=False), is_stuck(), done, gpu.calls) == ([], True, [], 1)
    threading.Timer(0.1, gpu.idle.set).start()
    monkeypatch.setattr(module, "_RETRY_AFTER_S", 0)
    assert (drained(is_urgent=False), is_stuck(), done, gpu.calls) == ([], False, [True], 2)


def test_progress_renews_the_patience(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(module, "monotonic", lambda: now[0])
    monkeypatch.setattr(module, "sleep", lambda _: now.append(now.pop() + 1))
    deadline = module._Deadline(Gpu(), 0, lambda: False)
    for ready_at in (25, 50, 75):
        deadline.wait_until(lambda at=ready_at: now[0] >= at)
    with pytest.raises(TimeoutError):
        deadline.wait_until(lambda: now[0] >= 125)


def test_sigterm_leaves_a_report_though_jax_never_finishes(tmp_path):
    source = """
        import os, signal, jax
        from truelap.capture.process import drain
        drain._URGENT_S = drain._PATIENCE_ALONE_S = 0.2
        @jax.jit
        def endless(x):
            return jax.lax.while_loop(lambda x: x[0, 0] > 0, lambda x: jax.numpy.tanh(x @ x), x @ x)
        result = endless(jax.numpy.ones((500, 500)))
        os.kill(os.getpid(), signal.SIGTERM)
    """
    data, _ = profiled(tmp_path, source, status=-signal.SIGTERM)
    assert "endless" in [row["name"] for row in data["ops"]]
    assert "device-stuck" in [note["kind"] for note in data["notes"]]
