"""A block's large recording is reported by a second process, exactly as it would be without one."""

import signal
import weakref
from functools import partial

import pytest
import torch

import truelap
from truelap.api import run_reader
from truelap.readers.formats import run
from truelap.readers.workers import Worker


@pytest.fixture
def read_here(monkeypatch):
    """Treat any recording as large, and list the runs that this process reads."""
    runs, read_run = [], run.read_run
    monkeypatch.setattr(run_reader, "_MIN_EVENTS", 0)
    monkeypatch.setattr(run_reader, "usable_cores", lambda: 2)
    monkeypatch.setattr(run, "read_run", lambda folder: runs.append(folder) or read_run(folder))
    return runs


def work():
    x = torch.ones(8)
    for _ in range(5):
        with truelap.lap("adding"):
            for _ in range(400):
                x.add(x)
        truelap.step()


@pytest.mark.parametrize("options", [{}, {"by": "scope", "details": True}, {"quiet": True}])
def test_the_worker_gives_the_report_of_the_run_folder(tmp_path, read_here, options):
    with truelap.profile(run_dir=tmp_path, **options) as profile:
        work()
    assert not read_here
    assert profile.ops().filter(name="aten::add")["calls"].item() == 2000
    assert profile.render("json") == truelap.load(tmp_path).render("json")


def test_a_worker_that_dies_costs_only_time(read_here, monkeypatch, capsys):
    send, die = Worker.send, partial(signal.raise_signal, signal.SIGKILL)
    monkeypatch.setattr(Worker, "send", lambda self, _: send(self, die))
    with truelap.profile():
        work()
    assert len(read_here) == 1
    assert "aten::add" in "".join(capsys.readouterr())


def test_a_program_that_has_failed_gets_no_second_process(read_here):
    with pytest.raises(MemoryError), truelap.profile(quiet=True):
        raise MemoryError(work())
    assert len(read_here) == 1


@pytest.mark.parametrize("cores", [1, 2])
def test_the_profilers_events_are_freed_before_the_report(read_here, monkeypatch, cores):
    made, alive, enter = [], [], torch.autograd.profiler.profile.__enter__
    monkeypatch.setattr(run_reader, "usable_cores", lambda: cores)
    monkeypatch.setattr(
        torch.autograd.profiler.profile,
        "__enter__",
        lambda self: made.append(weakref.ref(self)) or enter(self),
    )
    monkeypatch.setattr(truelap.Profile, "report", lambda *_, **__: alive.append(made[0]()))
    with truelap.profile():
        work()
    assert alive == [None]
