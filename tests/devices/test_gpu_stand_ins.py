"""Which GPUs a clock touches. Stand-ins for CUDA's PyTorch and CuPy record each call."""

import sys
import threading
from contextlib import nullcontext
from types import ModuleType
from types import SimpleNamespace as Namespace

import pytest

from truelap import Clock, clock, devices
from truelap.capture.process.drain import drain


class Gpus:
    """Three of them. Touching one that has no context would make one there."""

    def __init__(self):
        self.with_context, self.waited_for, self.capturing = set(), [], False
        self.stamped = []

    def current(self):
        assert self.with_context, "this call would initialise CUDA"
        return min(self.with_context)


def stand_in_for_torch(gpus):
    torch = ModuleType("torch")
    torch.accelerator = Namespace(
        current_accelerator=lambda: Namespace(type="cuda"),
        device_count=lambda: 3,
    )
    # Only CUDA's own calls are here: the shared ones would make a context on the current GPU.
    torch.cuda = Namespace(
        synchronize=gpus.waited_for.append,
        current_stream=lambda index: index,
        Event=lambda enable_timing: Namespace(record=gpus.stamped.append),
        is_initialized=lambda: bool(gpus.with_context),
        current_device=gpus.current,
        is_current_stream_capturing=lambda: gpus.capturing,
    )
    torch._C = Namespace(_cuda_hasPrimaryContext=gpus.with_context.__contains__)
    return torch


def stand_in_for_cupy(gpus):
    def context():
        """Only the main thread starts with one."""
        is_main = threading.current_thread() is threading.main_thread()
        return bool(gpus.with_context) if is_main else hasattr(thread, "device")

    class Device(nullcontext):
        def synchronize(self):
            gpus.waited_for.append(self.enter_result)
            if not context():  # It switches back to this thread's device.
                gpus.with_context.add(0)

    thread = threading.local()
    cupy = ModuleType("cupy")
    cupy.cuda = Namespace(
        driver=Namespace(ctxGetCurrent=context),
        runtime=Namespace(
            getDevice=gpus.current,
            getDeviceCount=lambda: 3,
            setDevice=lambda index: setattr(thread, "device", index),
        ),
        get_current_stream=lambda: Namespace(is_capturing=lambda: gpus.capturing),
        Device=Device,
    )
    return cupy


@pytest.fixture(params=[stand_in_for_torch, stand_in_for_cupy])
def gpus(request, monkeypatch):
    gpus = Gpus()
    module = request.param(gpus)
    monkeypatch.setitem(sys.modules, module.__name__, module)
    monkeypatch.setattr(devices, "FRAMEWORKS", [getattr(devices, module.__name__)])
    monkeypatch.setattr(devices, "_watched", [])
    monkeypatch.setattr(devices, "_modules_seen", 0)
    monkeypatch.setattr(devices, "_may_wake_at_once", True)
    monkeypatch.setattr(devices.cupy, "_is_active", gpus.with_context.__contains__)
    monkeypatch.setattr(devices, "absent_until", 0.0)
    return gpus


def test_only_gpus_in_use_are_waited_for_even_if_first_used_in_the_block(gpus):
    with Clock(gpu=True):
        pass
    assert gpus.waited_for == []
    with Clock(gpu=True):
        gpus.with_context.update([1, 2])
    assert gpus.waited_for == [1, 2]


def test_a_drain_makes_no_context(gpus):
    gpus.with_context.add(2)
    drain(print)
    assert (gpus.waited_for, gpus.with_context) == ([2], {2})


@pytest.mark.parametrize("gpus", [stand_in_for_torch], indirect=True)
def test_a_timestamp_is_cudas_own_event(gpus):
    gpus.with_context.add(2)
    devices.in_use()[0].timestamp()
    assert gpus.stamped == [2]


@pytest.mark.parametrize("gpus", [stand_in_for_cupy], indirect=True)
@pytest.mark.parametrize("is_hip", [True, False])
def test_cupy_may_refuse_to_say_whether_it_is_capturing(gpus, is_hip):
    def refuse():
        raise RuntimeError

    cuda = sys.modules["cupy"].cuda
    cuda.runtime.is_hip, cuda.get_current_stream = is_hip, lambda: Namespace(is_capturing=refuse)
    gpus.with_context.add(0)
    devices.synchronize()
    assert gpus.waited_for == ([0] if is_hip else [])


def test_none_is_waited_for_during_a_capture_or_by_a_host_clock(gpus):
    gpus.with_context.add(0)
    with Clock():
        pass
    gpus.capturing = True
    with Clock(gpu=True):
        pass
    assert gpus.waited_for == []
    gpus.capturing = False
    with Clock(gpu=True):
        pass
    assert gpus.waited_for == [0, 0]


@pytest.mark.parametrize("gpus", [stand_in_for_torch], indirect=True)
def test_a_tight_loop_seldom_asks_a_driver_that_is_slow_to_start(gpus, monkeypatch):
    torch, asked, now = sys.modules["torch"], [], [1.0]
    torch._C._cuda_init = None
    torch.cuda.is_initialized = lambda: asked.append(None) or bool(gpus.with_context)
    for module in (devices, clock):
        monkeypatch.setattr(module, "perf_counter", lambda: now[0])
    for _ in range(10):
        with Clock(gpu=True):
            now[0] += 1e-6
    assert len(asked) == 1
    with Clock(gpu=True):
        now[0] += 1e-3
        gpus.with_context.add(0)
    assert gpus.waited_for == [0]
