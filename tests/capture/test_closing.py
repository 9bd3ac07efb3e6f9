"""truelap's own closing is not billed to the program, and no signal leaves it half done."""

import os
import platform
import signal
import sys
import time

import pytest
import torch

import truelap
from support.programs import execute, script
from support.traces import by_name
from truelap.capture.process.ctrl_c import ctrl_c_held
from truelap.capture.session import current_session
from truelap.capture.sources.kineto import Kineto


@pytest.fixture(autouse=True)
def usual_ctrl_c():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def before_first(monkeypatch, owner, name, action):
    original = getattr(owner, name)

    def once(*args, **kwargs):
        monkeypatch.setattr(owner, name, original)
        action()
        return original(*args, **kwargs)

    monkeypatch.setattr(owner, name, once)


def ctrl_c():
    signal.raise_signal(signal.SIGINT)


def calls(profile, name):
    return by_name(profile.to_dict()["ops"])[name]["calls"]


def test_ctrl_c_while_a_block_closes_comes_after_its_report(monkeypatch):
    before_first(monkeypatch, Kineto, "stop", ctrl_c)
    with pytest.raises(KeyboardInterrupt), truelap.profile(quiet=True) as interrupted:
        torch.ones(3).sin()
    assert current_session() is None
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    with truelap.profile(quiet=True) as later:
        torch.ones(3).cos()
    assert (calls(interrupted, "aten::sin"), calls(later, "aten::cos")) == (1, 1)


def test_ctrl_c_while_a_block_opens_leaves_no_session(monkeypatch):
    before_first(monkeypatch, Kineto, "__init__", ctrl_c)
    with pytest.raises(KeyboardInterrupt), truelap.profile(quiet=True):
        pytest.fail("the block ran")
    assert current_session() is None
    assert not torch.autograd._profiler_enabled()


def test_ctrl_c_while_a_window_closes_keeps_the_window(monkeypatch):
    before_first(monkeypatch, Kineto, "stop", ctrl_c)
    with pytest.raises(KeyboardInterrupt), truelap.profile(quiet=True, steps="1:3") as profile:  # noqa: PT012
        for _ in range(10):
            torch.ones(3).sin()
            truelap.step()
    assert calls(profile, "aten::sin") == 2


def test_a_second_ctrl_c_is_not_held():
    reached = []
    with pytest.raises(KeyboardInterrupt), ctrl_c_held(), ctrl_c_held():  # noqa: PT012
        for press in range(3):
            ctrl_c()
            reached.append(press)
    assert reached == [0]


def test_holding_ctrl_c_keeps_a_librarys_own_handler(tmp_path):
    source = """
        import faulthandler, signal
        from truelap.capture.process.ctrl_c import ctrl_c_held
        from truelap.capture.process.signal_handlers import _native_handler
        signal.signal(signal.SIGINT, signal.default_int_handler)
        faulthandler.register(signal.SIGINT, chain=True)
        before = _native_handler(signal.SIGINT)
        with ctrl_c_held():
            pass
        assert _native_handler(signal.SIGINT) == before
    """
    assert execute(sys.executable, script(tmp_path, source)).returncode == 0


def test_a_block_that_sigterm_ends_leaves_no_folder(tmp_path):
    source = """
        import signal, truelap
        with truelap.profile(), truelap.lap("work"):
            signal.raise_signal(signal.SIGTERM)
    """
    (temporary := tmp_path / "temporary").mkdir()
    environment = os.environ | {"TMPDIR": str(temporary)}
    done = execute(sys.executable, script(tmp_path, source), env=environment)
    assert done.returncode == -signal.SIGTERM
    assert not list(temporary.glob("truelap*"))


@pytest.mark.parametrize(("owner", "name"), [(Kineto, "stop"), (truelap.Profile, "report")])
def test_a_lap_around_a_block_does_not_pay_for_its_ending(monkeypatch, owner, name):
    with truelap.profile(quiet=True) as outer, truelap.lap("all"), truelap.profile():
        torch.ones(3).sin()
        before_first(monkeypatch, owner, name, lambda: time.sleep(2))
    data = outer.to_dict()
    assert by_name(data["laps"])["all"]["time_ns"] < 1e9
    assert data["wall_ns"] < 1e9


@pytest.mark.parametrize(("outer", "inner"), [({"delay": 1000}, {}), ({}, {"delay": 1000})])
def test_a_lap_around_a_block_keeps_the_wait_for_its_device(monkeypatch, outer, inner):
    queued = []

    def drain(*_):
        time.sleep(queued.pop() if queued else 0)

    monkeypatch.setattr("truelap.capture.windows.driver.drain", drain)
    with truelap.profile(quiet=True, **outer) as profile, truelap.lap("all"):
        queued.append(0.5)
        with truelap.profile(quiet=True, **inner):
            queued.append(0.5)
        drain(), drain()
    assert by_name(profile.to_dict()["laps"])["all"]["time_ns"] > 0.99e9


def test_sigterm_during_an_inner_blocks_report_keeps_the_outer_profile(tmp_path):
    source = """
        import signal, truelap
        truelap.Profile.report = lambda *_, **__: signal.raise_signal(signal.SIGTERM)
        with truelap.profile(quiet=True, output="outer.truelap"):
            with truelap.lap("work"):
                pass
            with truelap.profile():
                pass
    """
    done = execute(sys.executable, script(tmp_path, source), cwd=tmp_path)
    assert done.returncode == -signal.SIGTERM
    assert "work" in by_name(truelap.load(tmp_path / "outer.truelap").to_dict()["laps"])


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc's on_exit")
def test_a_forked_child_exits_as_it_would_have(tmp_path):
    source = """
        import atexit, ctypes, os, signal, sys, torch, truelap

        def fork(name):
            if not (child := os.fork()):
                signal.alarm(60)
                atexit.register(print, name, "left")
                libc = ctypes.CDLL(None)
                libc.fopen.restype = ctypes.c_void_p
                libc.fputs(b"unflushed", ctypes.c_void_p(libc.fopen(name.encode(), b"w")))
                sys.exit(3)
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)

        with truelap.profile(quiet=True):
            torch.ones(3).sin()
            fork("inside")
        fork("after")
    """
    done = execute(sys.executable, script(tmp_path, source), cwd=tmp_path)
    assert done.stdout.splitlines() == ["inside left", "3", "after left", "3"]
    assert (tmp_path / "inside").read_text() == (tmp_path / "after").read_text() == "unflushed"
