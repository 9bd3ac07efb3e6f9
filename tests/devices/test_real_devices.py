"""Clocks on devices that really are asynchronous."""

import json
import shutil
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import pytest
import torch

import truelap
from support.programs import execute
from truelap import Clock


def assert_blames_the_right_block(queue_work, **options):
    with Clock(**options) as big:
        queue_work()
    queue_work()
    with Clock(**options) as tiny:
        pass
    assert big.duration > 3 * big.host_duration
    assert min(big.duration, tiny.waited) > 3 * tiny.duration


@jax.jit
def heavy(x):
    return jnp.tanh(x @ x) @ x


@pytest.fixture(scope="module")
def x():
    return heavy(jnp.ones((2000, 2000))).block_until_ready()


def test_jax_with_a_dropped_result(x):
    assert_blames_the_right_block(lambda: heavy(x), gpu=True)


def test_a_laps_wait_is_charged_to_the_jitted_function(x):
    with truelap.profile(quiet=True) as profile, truelap.lap("block"):
        heavy(x)
    data = profile.to_dict()
    assert data["ops"][0]["name"] == data["waits"][0]["on"][0]["op"] == "heavy"
    assert len(data["threads"]) == 1


def test_laps_are_harmless_in_tracing_and_in_callbacks():
    @jax.jit
    @truelap.lap("traced")
    def double(x):
        return jax.pure_callback(truelap.lap("callback")(lambda y: y), x, x) * 2

    assert double(jnp.ones(2)).tolist() == [2, 2]


def test_a_lap_starts_no_jax_back_end_and_finds_one_started_inside_it():
    code = """
import jax, truelap
from jax._src import xla_bridge
with truelap.lap("asleep"), truelap.Clock(gpu=True, mode="events", memory=True): pass
assert not xla_bridge._backends
with truelap.lap("woken"):
    y = jax.numpy.ones((2000, 2000))
    y = y @ y
assert y.is_ready()
"""
    done = execute(sys.executable, "-c", code)
    assert done.returncode == 0, done.stderr


def test_an_opencl_queue():
    import pyopencl as cl

    pytest.importorskip("pocl_binary_distribution")  # It is built only for Linux on x86-64.
    context = cl.Context(cl.get_platforms()[0].get_devices()[:1])
    queue = cl.CommandQueue(context, properties=cl.command_queue_properties.PROFILING_ENABLE)
    buffer = cl.Buffer(context, cl.mem_flags.READ_WRITE, 1 << 26)

    # Fills need no compiler, and PoCL's does not know every CPU.
    def fills():
        return [cl.enqueue_fill_buffer(queue, buffer, b"four", 0, 1 << 26) for _ in range(40)]

    cl.wait_for_events(fills())
    assert_blames_the_right_block(fills, device=queue)
    with Clock(device=queue, mode="events") as clock:
        first, *_, last = fills()
    assert last.command_execution_status != cl.command_execution_status.COMPLETE
    assert clock.duration == pytest.approx((last.profile.end - first.profile.start) / 1e9, rel=0.5)


@pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")
def test_an_out_of_tree_pytorch_device(tmp_path):
    done = execute(sys.executable, Path(__file__).with_name("queue_device.py"), tmp_path)
    assert done.returncode == 0, done.stderr
    seen = json.loads(done.stdout)
    assert seen["waits_while_asleep"] == seen["waits_with_events"] == 0
    assert seen["on_other_device"] > 0.19
    assert seen["waited"] > 0.1 > seen["tiny"]
    assert 0.1 < seen["device"] < 0.39, "one sleep of 0.2 s, and not the earlier one too"


@pytest.mark.gpu
@pytest.mark.parametrize("mode", ["sync", "events"])
def test_one_hot_is_not_blamed_for_queued_matmuls(mode):
    x, labels = torch.ones(8192, 8192, device="cuda"), torch.arange(128, device="cuda")
    torch.nn.functional.one_hot(labels)
    with Clock(gpu=True, mode=mode) as matmuls:
        for _ in range(10):
            x @ x
    for _ in range(10):
        x @ x
    with Clock(gpu=True, mode=mode) as one_hot:
        torch.nn.functional.one_hot(labels)
    assert matmuls.duration > 10 * one_hot.duration


@pytest.mark.gpu
def test_a_lap_leaves_a_cuda_graph_intact():
    x, graph = torch.zeros(4, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph), truelap.lap("captured"):
        x += 1
    graph.replay()
    assert x.tolist() == [1] * 4
