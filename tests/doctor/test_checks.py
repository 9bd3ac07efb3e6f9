"""Each check fails when the part of truelap that it is about is broken."""

import time
from functools import partial

import pytest

from truelap.doctor import checks
from truelap.doctor.worker import outcome
from truelap.doctor.workloads import jax, onnxruntime, torch


@pytest.fixture(autouse=True)
def _one_short_try(monkeypatch):
    monkeypatch.setattr(checks, "_TRIES", 1)
    monkeypatch.setattr(checks, "_PLANTED_NS", 50_000_000)


def warmed(module):
    work = module.Products("cpu")
    work.read(work.launch())
    return work


def failure(check, work):
    status, detail = outcome(partial(check, work))
    assert status == "failed", detail
    return detail


@pytest.mark.parametrize("module", [torch, jax, onnxruntime])
def test_a_window_that_records_nothing(module, monkeypatch):
    monkeypatch.setattr("truelap.capture.session.SOURCES", [])
    assert failure(checks.window, warmed(module)).startswith("recorded 0 of 3 calls")


def test_a_window_that_lost_its_kernels():
    work = warmed(torch)
    work.has_device_work = True
    assert failure(checks.window, work).endswith("none of their kernels")


def test_a_wait_that_is_charged_to_the_wrong_operator():
    work = warmed(jax)
    work.operator = "another"
    assert failure(checks.wait, work).startswith("charged 0")


class Queue(torch.Workload):
    """A device that truelap does not know, so laps do not wait for it."""

    def launch(self):
        return time.perf_counter() + 0.3

    def read(self, result):
        time.sleep(max(result - time.perf_counter(), 0))

    def capture(self, body):
        return body


@pytest.mark.parametrize("check", [checks.lap, checks.graph_replay])
def test_a_lap_that_does_not_wait(check):
    assert failure(check, Queue("queue")).startswith("a lap has ")


def test_a_replay_that_lost_its_kernels(monkeypatch):
    monkeypatch.setattr(checks, "_TRIES", 4)
    work = warmed(torch)
    work.has_device_work, work.capture = True, lambda body: body
    assert "recorded 0 kernels" in failure(checks.graph_replay, work)


def test_node_times_that_are_only_enqueue_times():
    work = warmed(onnxruntime)
    work.measure = lambda: {
        "notes": [],
        "onnx": {"median_ns": 9_000_000, "profiled_runs": 5},
        "ops": [{"name": "MatMul", "true_ns": 100_000}],
    }
    assert failure(work.own_checks()["nodes"], work).startswith("MatMul has 20.0 µs")


def test_a_stall_is_tried_again(monkeypatch):
    monkeypatch.setattr(checks, "_TRIES", 3)
    answers = [True, False, False]
    check = checks.retried(lambda work: checks.expect(answers.pop(), "wrong") or "right")
    assert check(None) == "right"
