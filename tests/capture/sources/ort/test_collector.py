"""The ONNX Runtime source in a long run, with the test opening and closing the windows."""

import threading

import numpy as np
import onnxruntime as ort
import pytest

import truelap
from support.onnx_models import CPU, balances, by_name, mlp, notes_of
from truelap.capture.folder import new_run
from truelap.capture.options import Options
from truelap.capture.session import Session
from truelap.capture.sources.ort import OrtSource, collector
from truelap.capture.windows.plans import Plan
from truelap.model.onnx import sessions

FEED = {"x": np.ones((2, 64), np.float32)}
UNPROFILED = "[in unprofiled runs of an ONNX model]"


class Run:
    """A real session, whose windows open and close when the test says."""

    def __init__(self, folder):
        self.folder = folder
        self.session = Session(folder, Options(delay=3600))
        self.session.start()
        self.home = self.session.journal.folder

    def open(self, reason="asked"):
        self.session.windows.machine.schedule(Plan(reason))
        self.session.windows.resume()

    def close(self):
        self.session.windows.close()

    def finish(self):
        self.session.finish()
        profile = truelap.load(self.folder)
        assert "source-failed" not in notes_of(profile.to_dict())
        return profile


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setattr("truelap.capture.session.SOURCES", [OrtSource])
    with new_run(tmp_path, Options()) as folder:
        run = Run(folder)
        yield run
        run.session.finish()


def made(**options):
    return ort.InferenceSession(mlp().SerializeToString(), **options)


def ran(session, times):
    for _ in range(times):
        session.run(None, FEED)


def calls(profile):
    data = profile.to_dict()
    assert balances(data)
    return {name: op["calls"] for name, op in by_name(data["ops"]).items()}


def test_a_delayed_window_has_only_its_own_runs(run):
    session = made()
    ran(session, 4)
    run.session.flush()
    run.open()
    ran(session, 3)
    run.close()
    ran(session, 5)
    profile = run.finish()
    assert calls(profile)["Softmax"] == profile.to_dict()["sessions"][0]["runs"] == 3
    assert profile.to_dict()["sessions"][0]["first_run_ns"] is None


def test_a_session_that_is_idle_through_one_window_is_profiled_in_the_next(run):
    run.open()
    session = made()
    run.close()
    run.open()
    ran(session, 3)
    run.close()
    found = calls(run.finish())
    assert (found["Softmax"], found["[in session_initialization]"]) == (3, 1)


@pytest.mark.parametrize("keep_first", [True, False])
def test_a_later_window_times_whole_runs_and_the_first_runs_give_the_nodes(run, keep_first):
    # A window that was asked for is reported in place of those that were not.
    run.open("asked" if keep_first else "start")
    session = made()
    ran(session, 4)
    run.close()
    ran(session, 10)
    run.open()
    ran(session, 3)
    run.close()
    profile = run.finish()
    assert (calls(profile)[UNPROFILED], calls(profile).get("Softmax", 0)) == (3, 4 * keep_first)
    first_runs = {(it["op"], it["runs"]) for it in profile.to_dict()["first_runs"]}
    assert first_runs == (set() if keep_first else {("Softmax", 4), ("FusedGemm", 4)})
    assert ("The first 4 runs of an ONNX model" in profile.render()) != keep_first


def test_a_later_window_with_nothing_else_leaves_the_first_as_the_report(run):
    run.open("start")
    session = made()
    ran(session, 4)
    run.close()
    run.open("later")
    ran(session, 200)
    run.close()
    found = calls(run.finish())
    assert (found["Softmax"], UNPROFILED in found) == (4, False)


def test_the_cost_of_a_missing_provider_reaches_the_journal_at_each_flush(run):
    with pytest.warns(UserWarning, match="Tensorrt"):
        session = made(providers=["TensorrtExecutionProvider", CPU])
    costs = [0]
    for _ in range(2):
        ran(session, 2)
        run.session.flush()
        [row] = truelap.load(run.folder).to_dict()["fallbacks"]
        assert (row["fallback_calls"], row["fallback_ns"] > costs[-1]) == (1, True)
        costs.append(row["fallback_ns"])


def test_a_server_that_makes_sessions_between_windows_keeps_nothing_of_them(run):
    run.open()
    run.close()
    for _ in range(5):
        ran(made(), 2)
    run.session.flush()
    assert not list(run.home.rglob("profile*.json"))


def test_windows_and_flushes_beside_running_threads(run, monkeypatch):
    monkeypatch.setattr(sessions, "EVENT_BUDGET", 600)
    monkeypatch.setattr(collector, "MAX_SPANS", 20)
    done = threading.Event()

    def serve():
        while not done.is_set():
            ran(shared, 5)
            ran(made(), 2)

    def flush():
        while not done.wait(0.001):
            run.session.flush()

    run.open()
    shared = made()
    ran(shared, 1)
    threads = [threading.Thread(target=it) for it in (serve, serve, flush)]
    for thread in threads:
        thread.start()
    for place in range(100):
        done.wait(0.002)
        run.close()
        run.open("asked" if place < 2 else "start")
    done.set()
    for thread in threads:
        thread.join()
    found = calls(run.finish())
    assert found["Softmax"] > 0
    assert found.get(UNPROFILED, 0) <= 3 * 20
    assert not list(run.home.glob("onnxruntime-*"))
