"""Operator capture is bounded, and windows open and close without harm."""

import json
import signal
import subprocess
import sys
import threading
import time

import pytest
import torch

import truelap
from support.programs import TRUELAP, execute, profiled, script
from support.traces import assert_balanced, by_name, note_kinds
from truelap.capture.process import memory
from truelap.capture.session import current_session
from truelap.capture.sources.kineto import Kineto
from truelap.capture.windows import plans
from truelap.capture.windows.steps import StepTimes


def calls(profile, name):
    return by_name(profile.ops()).get(name, {"calls": 0})["calls"]


def repeat(action, until):
    deadline = time.monotonic() + 120
    while not until():
        assert time.monotonic() < deadline
        action()


def machine():
    return current_session().windows.machine


@pytest.fixture
def brief(monkeypatch):
    for name in ("FIRST_S", "LATER_S", "GAP_S"):
        monkeypatch.setattr(plans, name, 0.3)


@pytest.mark.parametrize("explicit", [False, True], ids=["optimiser", "truelap.step"])
def test_a_window_of_steps_holds_just_those(explicit):
    model = torch.nn.Linear(4, 4)
    optimisers = [torch.optim.SGD([it], 0.1) for it in model.parameters()]
    with truelap.profile(quiet=True, steps="10:15") as profile:
        for number in range(20):
            with truelap.lap("forward"):
                loss = model(torch.ones(1, 4)).sum()
            for _ in range(number):
                loss.sin()
            loss.backward()
            for optimiser in optimisers:
                optimiser.step()
            if explicit:
                truelap.step()
    assert (calls(profile, "aten::addmm"), calls(profile, "aten::sin")) == (5, sum(range(10, 15)))
    assert profile.steps()["name"].to_list() == [f"ProfilerStep#{it}" for it in range(10, 15)]
    assert profile.laps()["calls"].item() == 20
    assert "(steps 10:15)" in profile.to_dict()["notes"][0]["message"]
    assert_balanced(profile.to_dict())


def test_a_window_that_never_opens_says_why():
    with truelap.profile(quiet=True, steps=range(10, 15)) as profile:
        truelap.step()
    assert "took 1 step." in profile.to_dict()["notes"][0]["message"]


@pytest.mark.parametrize(
    "options",
    [
        {"steps": "5:5"},
        {"steps": "x"},
        {"steps": 3},
        {"delay": -1},
        {"duration": 0},
        {"steps": "1:2", "delay": 1},
        {"only": "fallbacks", "delay": 1},
    ],
)
def test_a_window_that_makes_no_sense_is_refused(options):
    with pytest.raises(truelap.TruelapError), truelap.profile(**options):
        pytest.fail("the block ran")


def test_delay_and_duration_need_no_step_lap_or_module():
    x = torch.ones(3)
    with truelap.profile(quiet=True, delay=1.5, duration=0.3) as profile:
        x.cos()
        repeat(lambda: (x.sin(), time.sleep(0.001)), until=lambda: machine().finished)
        x.tan()
    assert [calls(profile, f"aten::{it}") > 0 for it in ("cos", "sin", "tan")] == [0, 1, 0]


@pytest.mark.usefixtures("brief")
def test_a_long_run_ranks_a_later_window_and_counts_every_lap():
    x, laps = torch.ones(3), []

    def step():
        with truelap.lap("step"):
            laps.append([x.sin() for _ in range(100)] and time.sleep(0.005))
        truelap.step()

    with truelap.profile(quiet=True) as profile:
        x.cos()
        repeat(step, until=lambda: len(machine().finished) == 2)
    assert (calls(profile, "aten::cos"), calls(profile, "aten::sin") > 0) == (0, True)
    assert profile.laps()["calls"].item() == len(laps) > profile.steps().height
    assert "leaving out its start" in profile.to_dict()["notes"][0]["message"]


def next_window():
    driver = current_session().windows
    driver.close("time")
    driver.machine.schedule(plans.Plan("later"))
    driver.resume()


def test_later_windows_without_operators_are_not_listed():
    x = torch.ones(3)
    with truelap.profile(quiet=True) as profile:
        for operators in (1, 0, 1):
            [x.sin() for _ in range(operators)]
            next_window()
    assert calls(profile, "aten::sin") == 2
    assert profile.to_dict()["notes"][0]["message"].count(" s to ") == 2


def test_a_window_with_steps_is_preferred_and_only_its_notes_are_given():
    x = torch.ones(3)
    with truelap.profile(quiet=True) as profile:
        for work in (x.cos, lambda: (x.sin(), truelap.step()), x.tan):
            [work() for _ in range(200)]
            current_session().journal.note("mine", work.__name__, machine().window.folder)
            next_window()
    assert [calls(profile, f"aten::{it}") for it in ("cos", "sin", "tan")] == [0, 200, 0]
    assert [it["message"] for it in profile.to_dict()["notes"][1:]] == ["<lambda>"]


def test_modules_keep_their_names_in_a_window_that_opens_inside_one():
    model = torch.nn.Sequential(torch.nn.Tanh(), torch.nn.Sigmoid())
    model[0].register_forward_hook(lambda *_: next_window())
    with truelap.profile(quiet=True, lines=True) as profile:
        model(torch.ones(3))
    names = {it for it in profile.ops(by="module")["name"] if not it.startswith("[")}
    assert names == {"Sequential", "Sequential.0", "Sequential.1"}


@pytest.mark.parametrize("framework", ["torch", "jax"])
def test_a_bare_loop_is_bounded_by_its_events(tmp_path, framework):
    source = f"""
        import time, truelap.capture.windows.plans, truelap.capture.session
        truelap.capture.windows.plans.MAX_EVENTS = 50_000
        import {"torch" if framework == "torch" else "jax.numpy"} as library
        x, machine = library.ones(3), truelap.capture.session.current_session().windows.machine
        while not machine.finished:
            x + x
    """
    data, _ = profiled(tmp_path, source)
    assert 1_000 < max(row["calls"] for row in data["ops"]) < 500_000
    assert "because it was full" in data["notes"][0]["message"]


def test_closing_a_window_does_not_end_a_pause(tmp_path):
    source = """
        import signal, time, truelap, truelap.capture.session
        signal.signal(signal.SIGALRM, lambda *_: print("alarm"))
        with truelap.profile(quiet=True, duration=0.1):
            signal.setitimer(signal.ITIMER_REAL, 2)
            signal.pause()
            print("awake", len(truelap.capture.session.current_session().windows.machine.finished))
    """
    assert execute(sys.executable, script(tmp_path, source)).stdout == "alarm\nawake 1\n"


def test_memory_that_is_not_events_does_not_close_a_window(monkeypatch):
    grown = iter(range(0, 10**12, 10**7))
    monkeypatch.setattr(memory, "resident_bytes", lambda: next(grown))
    monkeypatch.setattr(plans, "MAX_EVENTS", 25_000)
    idle = threading.Event()
    threading.Thread(
        target=lambda: [time.sleep(0.2) for _ in iter(idle.is_set, True)], daemon=True
    ).start()
    monkeypatch.setattr("truelap.capture.windows.driver.release_memory", lambda: time.sleep(1))
    x, done = torch.ones(3), []
    with truelap.profile(quiet=True) as profile, truelap.lap("all"):
        began = time.time_ns()
        repeat(
            lambda: done.append((x.sin(), time.sleep(0.01))), lambda: machine().window.pauses[1:]
        )
        unpaused = time.time_ns() - began - 2 * 10**9
    idle.set()
    assert (calls(profile, "aten::sin"), note_kinds(profile)) == (len(done), [])
    assert max(profile.laps()["time_ns"].item(), profile.to_dict()["wall_ns"]) < unpaused + 5e8


@pytest.mark.parametrize("handled", [False, True])
def test_sigusr2_opens_a_window_unless_the_program_handles_it(tmp_path, handled):
    source = f"""
        import signal, sys, time, torch, truelap.capture.session
        machine, own = truelap.capture.session.current_session().windows.machine, []
        if {handled}:
            signal.signal(signal.SIGUSR2, lambda *_: own.append(print("own handler")))
        print("ready", file=sys.stderr, flush=True)
        while not (own or machine.finished):
            torch.ones(3).sin(), time.sleep(0.001)
    """
    flags = ["--format", "json", "--delay", "999", "--duration", "0.3"]
    process = subprocess.Popen(
        [*TRUELAP, "run", *flags, script(tmp_path, source)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )
    assert process.stderr.readline() == "ready\n"
    process.send_signal(signal.SIGUSR2)
    out, errors = process.communicate(timeout=120)
    assert ("aten::sin" in by_name(json.loads(out)["ops"])) != handled
    assert (process.returncode, errors) == (0, "own handler\n" * handled)


def test_hundreds_of_windows_wherever_the_program_is(tmp_path, monkeypatch):
    monkeypatch.setenv("MALLOC_PERTURB_", "165")  # makes a write to freed memory crash
    source = """
        import threading, time, torch, truelap
        from truelap.capture import monitor, session
        from truelap.capture.windows import driver, machine, plans, safe_points
        monitor._TICK_S = machine._WAIT_FOR_A_LAP_S = safe_points._BLOCKED_AFTER_S = 0.002
        driver.release_memory = lambda: None
        plans.FIRST_S = 0.002
        plans.watch_plan = lambda *_: None
        plans.next_plan = lambda *_: plans.Plan("later", time.time() + 0.01, 0.002)
        torch.set_num_threads(1)

        class Slow(torch.autograd.Function):
            forward = staticmethod(lambda _, x: x.sin())
            @staticmethod
            def backward(_, grad):
                with truelap.lap("inside backward"):
                    return time.sleep(0.001) or grad.cos()

        model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.ReLU())
        optimiser = torch.optim.Adam(model.parameters())
        compiled = torch.compile(lambda x: x.sin() + x.cos(), backend="eager", fullgraph=True)
        x = torch.ones(8, 8)
        compiled(x)

        def train():
            with torch.profiler.record_function("step"):
                Slow.apply(model(x)).sum().backward()
                optimiser.step()

        def go_on(action, until):
            while len(finished) < until:
                action()

        import gc; gc.freeze(), gc.set_threshold(10)
        with truelap.profile(quiet=True) as profile:
            finished = session.current_session().windows.machine.finished
            go_on(train, 60)
            go_on(lambda: compiled(x), 160)
            go_on(lambda: Slow.apply(model(x)).sum().backward(), 210)
            threads = [threading.Thread(target=go_on, args=[lambda: x @ x, 240]) for _ in "ab"]
            [it.start() for it in threads], [it.join() for it in threads]
        print(len(finished) >= 240, {note["kind"] for note in profile.to_dict()["notes"]})
    """
    done = execute(sys.executable, script(tmp_path, source))
    assert (done.returncode, done.stdout, done.stderr) == (0, "True {'window'}\n", "")


@pytest.mark.parametrize("sign", ["loss.backward()", "truelap.step()"])
def test_the_loop_is_found_after_a_set_up_that_fills_the_first_window(tmp_path, sign):
    source = f"""
        import torch, truelap, truelap.capture.session, truelap.capture.windows.plans as plans
        plans.MAX_EVENTS, plans.GAP_S = 10_000, 600
        machine = truelap.capture.session.current_session().windows.machine
        x = torch.ones(3, requires_grad=True)
        while not machine.finished:
            x.neg()
        for _ in range(50):
            loss = x.sin().sum()
            {sign}
    """
    data, _ = profiled(tmp_path, source)
    ops = by_name(data["ops"])
    assert (ops["aten::sin"]["calls"], "aten::neg" in ops) == (49, False)
    assert "miss the set-up" in data["notes"][0]["message"]


@pytest.mark.usefixtures("brief")
def test_a_loop_with_no_steps_is_found_after_an_idle_set_up(monkeypatch):
    x = torch.ones(3)
    with truelap.profile(quiet=True) as profile:
        monkeypatch.setattr(plans, "GAP_S", 600)
        repeat(lambda: time.sleep(0.01), until=lambda: len(machine().finished) == 2)
        [x.sin() for _ in range(200)]
    assert calls(profile, "aten::sin") == 200


def test_closing_a_window_is_not_billed_to_the_optimiser(monkeypatch):
    stop = Kineto.stop
    monkeypatch.setattr(Kineto, "stop", lambda *arguments: time.sleep(1) or stop(*arguments))
    optimiser = torch.optim.SGD([torch.ones(3, requires_grad=True)], 0.1)
    with truelap.profile(quiet=True, steps="1:3") as profile:
        for _ in range(4):
            optimiser.step()
    assert profile.to_dict()["wall_ns"] < 0.5e9


@pytest.mark.parametrize("slowed", [False, True])
def test_a_note_compares_the_recorded_steps_with_the_others(monkeypatch, slowed):
    add, ns = StepTimes.add, {False: 10**7, True: 13 * 10**6 if slowed else 10**7}

    def with_planted_time(self, step, is_recorded):
        add(self, step._replace(end_ns=step.start_ns + ns[is_recorded]), is_recorded=is_recorded)

    monkeypatch.setattr(StepTimes, "add", with_planted_time)
    with truelap.profile(quiet=True, steps="10:20") as profile:
        for _ in range(30):
            torch.ones(3), truelap.step()
    notes = [it["message"] for it in profile.to_dict()["notes"] if it["kind"] == "overhead"]
    expected = "Recorded steps ran 1.3x slower than the others: 13.0 ms against 10.0 ms"
    assert [note.split(". That")[0] for note in notes] == ([expected] if slowed else [])


def test_a_window_that_lost_its_kernels_is_not_preferred():
    x = torch.ones(3)
    with truelap.profile(quiet=True) as profile:
        [x.cos() for _ in range(200)]
        next_window()
        [(x.sin(), truelap.step()) for _ in range(200)]
        current_session().windows.mark_lost_work()
    assert [calls(profile, f"aten::{it}") for it in ("cos", "sin")] == [200, 0]
    assert profile.to_dict()["notes"][0]["message"].endswith("It is left out.")


def test_laps_between_windows_are_counted_and_one_that_runs_into_a_window_is_drawn():
    with truelap.profile(quiet=True, steps="2:3") as profile, truelap.lap("epoch"):
        for _ in range(5):
            with truelap.lap("step"):
                torch.ones(3)
            truelap.step()
        with truelap.lap("twice"), truelap.lap("twice"):
            pass
    assert profile.laps()["calls"].to_list() == [1, 5, 2]
    assert sorted(profile.spans().filter(kind="lap")["name"]) == ["epoch", "step"]
