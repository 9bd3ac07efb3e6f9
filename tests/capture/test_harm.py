"""The same programs, with and without truelap, do the same things in about the same memory."""

import sys

import pytest

from support.programs import cli, execute, script

WATCHING = """
    import atexit, gc, re, sys, weakref

    def watched(thing, name):
        weakref.finalize(thing, print, "freed", name)
        return thing

    def peak():
        # `getrusage` would give at least the peak of the process that started this one.
        with open("/proc/self/status") as status:
            print(int(re.search("VmHWM:(.*)kB", status.read())[1]) // 1024, file=sys.stderr)

    atexit.register(peak)
    gc.disable()  # A cycle that truelap made would then show as a late free.
"""
PROGRAMS = {
    "training": """
    import torch, truelap
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Dropout(), torch.nn.Linear(8, 1))
    optimiser = torch.optim.Adam(model.parameters())

    def train(number):
        batch = watched(torch.randn(4, 8), f"batch {number}")
        with truelap.lap("forward"):
            loss = watched(model(batch).square().mean(), f"loss {number}")
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        return loss.item()

    for number in range(1500):  # More events than a window holds, so one closes on the way.
        print(train(number))
    """,
    "tiny operators": """
    import torch

    def add(number):
        x = watched(torch.ones(8), number)
        for _ in range(1000):
            y = x + x
        return y.sum().item()

    for number in range(1000):
        print(add(number))
    """,
    "jax": """
    import jax, jax.numpy as jnp
    layer = jax.jit(lambda x: jnp.tanh(x @ x))

    def step(number):
        x = watched(jnp.full((64, 64), number / 1e4), number)
        return float(layer(x).sum())

    for number in range(200):
        print(step(number))
    """,
}


@pytest.mark.skipif(sys.platform != "linux", reason="reads peak memory from /proc")
@pytest.mark.parametrize("name", PROGRAMS)
def test_output_moments_of_freeing_and_peak_memory_are_unchanged(tmp_path, name):
    program = script(tmp_path, WATCHING + PROGRAMS[name])
    plain, recorded = execute(sys.executable, program), cli("run", "--quiet", program)
    assert (plain.returncode, recorded.returncode) == (0, 0)
    assert plain.stdout.count("freed") >= 200
    assert recorded.stdout.splitlines() == plain.stdout.splitlines()
    assert int(recorded.stderr) - int(plain.stderr) < 300
