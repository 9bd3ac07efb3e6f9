import gc
import inspect
import sys
import time
import weakref

import jax
import jax.numpy as jnp
import pytest
import torch

import truelap
from support.programs import profiled
from support.traces import by_name

pytestmark = pytest.mark.skipif(sys.gettrace() is not None, reason="lines are being traced already")


def here(offset=0):
    return f"{__file__}:{inspect.currentframe().f_back.f_lineno + offset}"


def test_a_wait_has_its_line_with_no_flag():
    heavy, x = jax.jit(lambda x: x @ x @ x), jnp.ones((1500, 1500))
    heavy(x).block_until_ready()
    with truelap.profile(quiet=True) as profile:
        for _ in range(3):
            y = heavy(x)
            y.block_until_ready()
    assert profile.waits()["source"][0] == here(-1)


def test_every_operator_has_its_own_line_however_quick():
    x = torch.ones(2)
    with truelap.profile(quiet=True, lines=True) as profile:
        for _ in range(50):
            x.sin()
            x.cos()
    sin, cos = here(-2), here(-1)
    ops = by_name(profile.to_dict()["op_sources"])
    assert (ops["aten::sin"]["source"], ops["aten::cos"]["source"]) == (sin, cos)
    assert by_name(profile.ops(by="line"))[sin]["text"] == "x.sin()"
    assert sys.gettrace() is None


def test_modules_have_their_paths_and_their_backward_time(tmp_path):
    source = """
        import time, torch
        class SlowBackward(torch.autograd.Function):
            forward = staticmethod(lambda _, x: x.clone())
            backward = staticmethod(lambda _, grad: (time.sleep(1), grad)[1])
        class Head(torch.nn.Module):
            def forward(self, x):
                return SlowBackward.apply(x)
        class Net(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.body = torch.nn.Sequential(torch.nn.Linear(2, 2), Head())
            def forward(self, x):
                return self.body(x)
        Net()(torch.ones(2)).sum().backward()
    """
    data, _ = profiled(tmp_path, source, "--by", "module", "-o", "run.truelap")
    modules = by_name(data["modules"])
    assert modules.keys() >= {"Net", "Net.body", "Net.body.0"}
    assert modules["Net.body.1"]["true_ns"] > 1e9
    lines = truelap.load(tmp_path / "run.truelap").ops(by="line")
    in_forward = lines["text"].str.contains("SlowBackward.apply|^forward =")
    assert lines.filter(in_forward)["true_ns"].sum() > 1e9
    assert lines["true_ns"].sum() == sum(op["true_ns"] for op in data["ops"])


def test_tracing_lines_leaves_torch_compile_whole():
    graphs = []

    def backend(graph, _):
        graphs.append(graph)
        return graph.forward

    compiled = torch.compile(torch.nn.Sequential(torch.nn.ReLU()), backend=backend, fullgraph=True)
    with truelap.profile(quiet=True, lines=True):
        results = [compiled(torch.tensor([-1.0, 2.0])).tolist() for _ in range(2)]
    assert (results, len(graphs)) == ([[0, 2], [0, 2]], 1)


@pytest.mark.parametrize("lines", [False, True])
def test_locals_are_freed_when_their_function_returns(lines):
    def use_a_temporary():
        temporary = torch.ones(250_000)
        temporary.mul_(2)
        return weakref.ref(temporary)

    late, deadline = 0, time.monotonic() + 1
    with truelap.profile(quiet=True, lines=lines) as profile:
        while time.monotonic() < deadline:
            late += use_a_temporary()() is not None
    assert late == 0
    assert by_name(profile.to_dict()["op_sources"])["aten::mul_"]["source"] == here(-8)


@pytest.mark.parametrize("lines", [False, True])
def test_the_function_that_opens_a_profile_needs_no_collection_to_be_freed(lines):
    def profile_with_a_local():
        local = torch.ones(2)
        with truelap.profile(quiet=True, lines=lines):
            time.sleep(0.05)
        return weakref.ref(local)

    profile_with_a_local()  # The first report imports libraries, which leave cycles of their own.
    gc.disable()
    try:
        assert profile_with_a_local()() is None
    finally:
        gc.enable()
