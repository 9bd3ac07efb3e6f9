"""JAX is asynchronous even on a CPU, so these are tests on a real device."""

import json
import time

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import truelap
from support.programs import ROOT, cli, profiled
from support.traces import assert_balanced, by_name
from truelap.capture.sources.kineto import Kineto


@jax.jit
def heavy(x):
    return jnp.tanh(x @ x) @ x


READ_BACKS = {
    "float": lambda y: float(y[0, 0]),
    "method": lambda y: y.block_until_ready(),
    "function": lambda y: jax.block_until_ready([y, y]),
    "item": lambda y: y[0, 0].item(),
    "numpy": np.asarray,
    "never": lambda y: None,
}


@pytest.fixture(scope="module")
def x():
    x = jnp.ones((1500, 1500))
    float(heavy(x)[0, 0])
    return x


def assert_heavy_is_blamed(data):
    assert data["ops"][0]["name"] == "heavy"
    assert data["waits"][0]["on"][0]["op"] == "heavy"
    assert data["waits"][0]["waited_ns"] > data["waits"][0]["blocked_ns"] / 2
    assert_balanced(data)


@pytest.mark.parametrize("read", READ_BACKS.values(), ids=READ_BACKS)
def test_the_jitted_function_leads_however_its_result_is_read(x, read):
    with truelap.profile(quiet=True) as profile:
        for _ in range(4):
            read(heavy(x))
    data = profile.to_dict()
    assert_heavy_is_blamed(data)
    assert data["ops"][0]["calls"] == 4
    assert not {"[compile]", "truelap_sentinel"} & by_name(data["ops"]).keys()
    assert len(data["threads"]) == 1


def test_jaxs_own_files_agree_with_each_other(x, tmp_path):
    with jax.profiler.trace(tmp_path):
        float(heavy(x)[0, 0])
        heavy(x).block_until_ready()
    [as_json], [as_protobuf] = tmp_path.rglob("*.json.gz"), tmp_path.rglob("*.pb")
    first, second, folder = (truelap.load(it).to_dict() for it in (as_json, as_protobuf, tmp_path))
    assert_heavy_is_blamed(first)
    assert first["ops"][0]["true_ns"] == pytest.approx(second["ops"][0]["true_ns"], rel=0.001)
    assert folder["ops"] == second["ops"]


def test_two_frameworks_on_one_thread_share_its_time(x):
    with truelap.profile(quiet=True) as profile:
        torch.ones(3) + 1
        heavy(x).block_until_ready()
        torch.ones(3) + 1
    data = profile.to_dict()
    assert_heavy_is_blamed(data)
    assert by_name(data["ops"])["aten::add"]["calls"] == 2
    assert len(data["threads"]) == 1


def test_a_slow_stop_of_pytorchs_profiler_is_not_the_programs_time(x, monkeypatch):
    monkeypatch.setattr(Kineto, "_end_open_annotations", lambda _: time.sleep(1))
    with truelap.profile(quiet=True) as profile:
        torch.ones(3) + 1
        heavy(x)
    assert by_name(profile.ops())["[outside operators]"]["true_ns"] < 0.7e9


def test_flags_set_after_the_import_and_the_programs_own_profiler(tmp_path):
    source = """
        import os, jax, numpy
        os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=3"
        @jax.jit
        def first(x):
            return x @ x
        first(numpy.ones((500, 500))).block_until_ready()
        with jax.profiler.trace("own"):
            jax.numpy.ones(3).block_until_ready()
        print(jax.device_count())
    """
    data, output = profiled(tmp_path, source)
    assert output == "3\n"
    ops = by_name(data["ops"])
    assert ops["first"]["device_ns"] > 0
    assert ops["[compile]"]["true_ns"] > 0
    from_timing = {"unexplained", "unrecorded"}  # A pool thread that wakes 1 ms late gives these.
    assert {note["kind"] for note in data["notes"]} - from_timing == {"own-profiler"}
    assert list(tmp_path.rglob("own/**/*.xplane.pb"))


def test_the_demo_clears_the_innocent_call():
    data = json.loads(cli("run", "--format", "json", ROOT / "examples/hidden_wait.py").stdout)
    assert data["waits"][0]["stack"] == ["np.asarray(jax.Array)"]
    assert data["waits"][0]["on"][0]["op"] == "heavy_layers"


def test_named_scopes_hold_their_forward_and_backward_work():
    @jax.jit
    @jax.grad
    def model(x):
        with jax.named_scope("encoder"):
            x = jax.lax.fori_loop(0, 8, lambda _, x: jnp.tanh(x @ x), x)
        with jax.named_scope("decoder"):
            return jnp.tanh(x @ x).sum()

    small = jnp.ones((300, 300))
    model(small).block_until_ready()
    with truelap.profile(quiet=True) as profile:
        for _ in range(3):
            model(small).block_until_ready()
    scopes = by_name(profile.ops(by="scope"))
    assert scopes.keys() == {"encoder", "decoder", "[outside scopes]"}
    assert scopes["encoder"]["device_ns"] > 2 * scopes["decoder"]["device_ns"] > 0
    assert scopes["encoder"]["calls"] == 3


def test_a_numpy_argument_that_jax_has_to_copy_is_a_transfer():
    total, unaligned = jax.jit(lambda x: x.sum()), np.ones(4_000_001, np.float32)[1:]
    total(unaligned).block_until_ready()
    with truelap.profile(quiet=True) as profile:
        for _ in range(3):
            total(unaligned).block_until_ready()
    data = profile.to_dict()
    assert data["device_work"]["memcpy"]["count"] == 3
    assert by_name(data["ops"])["<lambda>"]["device_ns"] > data["device_work"]["memcpy"]["ns"]


def test_a_jitted_function_is_the_forward_pass_only_if_it_is_marked_so(x):
    with truelap.profile(quiet=True) as profile:
        for name in ("train", "forward") * 2:
            with truelap.lap(name):
                heavy(x).block_until_ready()
            truelap.step()
    unmarked, marked = profile.to_dict()["steps"][-2:]
    assert unmarked["device_work_ns"] > unmarked["device_forward_ns"] == 0
    assert marked["device_work_ns"] == marked["device_forward_ns"] > 0
