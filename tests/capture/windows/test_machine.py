"""The window states, with the test giving the time and the counts."""

from pathlib import Path

import pytest

from truelap.capture.windows.machine import Action, Now, State, WindowMachine
from truelap.capture.windows.plans import GAP_S, MAX_EVENTS, Plan

FOLDER = Path("window-1")


def at(seconds, *, steps=0, step_s=0, held=0):
    return Now(round(seconds * 1e9), seconds, steps, round(step_s * 1e9), round(held * MAX_EVENTS))


def recording(plan):
    machine = WindowMachine(plan)
    machine.open(FOLDER, at(100))
    return machine


def test_a_window_waits_for_its_time_and_closes_after_its_duration():
    machine = WindowMachine(Plan("later", opens_at=100, seconds=10))
    assert (machine.state, machine.next_action(at(99))) == (State.WAITING, None)
    assert machine.next_action(at(100)) is Action.OPEN
    machine.open(FOLDER, at(102, steps=4))
    assert (machine.state, machine.next_action(at(111))) == (State.RECORDING, None)
    assert machine.next_action(at(112)) is Action.CLOSE
    assert machine.window.planned_ending(at(112)) == "time"
    window = machine.close("time", at(112).unix_ns, at(115, steps=9))
    assert (window.start_ns, window.end_ns) == (102e9, 112e9)
    assert (window.folder, window.first_step, window.end_step) == ("window-1", 4, 9)
    assert (machine.state, machine.next_action(at(999))) == (State.IDLE, None)
    assert machine.finished == [window]


def test_a_window_of_steps_goes_by_the_count_alone():
    machine = WindowMachine(Plan("asked", steps=range(10, 15)))
    actions = [machine.next_action(at(100, steps=count)) for count in (9, 10, 14, 15)]
    assert actions == [None, Action.OPEN, Action.OPEN, None]
    machine.open(FOLDER, at(100, steps=10))
    assert machine.next_action(at(9999, steps=14)) is None
    assert machine.window.planned_ending(at(101, steps=15)) == "steps"


def test_the_first_window_is_timed_from_its_first_profiler():
    machine = recording(Plan("start", seconds=30))
    assert machine.next_action(at(500)) is None
    machine.profiler_started(at(500))
    machine.profiler_started(at(520))
    assert [machine.next_action(at(seconds)) for seconds in (529, 530)] == [None, Action.CLOSE]


def test_polling_marks_an_action_as_due_and_changes_no_state():
    machine = WindowMachine(Plan("later", opens_at=100))
    machine.poll(at(99))
    assert (machine.due_since_s, machine.may_act_at_lap(at(999))) == (None, False)
    machine.poll(at(100))
    machine.poll(at(101))
    assert (machine.due_since_s, machine.state) == (100, State.WAITING)
    machine.clear_due()
    assert not machine.must_interrupt(at(999))


@pytest.mark.parametrize(
    ("plan", "step_s", "held", "wait_s"),
    [
        pytest.param(Plan("later", seconds=1), 0, 0, 0, id="no steps"),
        pytest.param(Plan("later", seconds=1), 1, 0, 2, id="two steps"),
        pytest.param(Plan("later", seconds=1), 60, 0, 5, id="slow steps"),
        pytest.param(Plan("later"), 1, 1.2, 2, id="full"),
        pytest.param(Plan("later"), 1, 1.6, 0, id="far too full"),
        pytest.param(Plan("asked", steps=range(3)), 1, 0, 0, id="chosen steps"),
    ],
)
def test_a_step_is_awaited_then_a_lap_and_then_the_program_is_interrupted(
    plan, step_s, held, wait_s
):
    def allowed(after_s):
        now = at(200 + wait_s + after_s, steps=3, step_s=step_s, held=held)
        return machine.may_act_at_lap(now), machine.must_interrupt(now)

    machine = recording(plan)
    machine.poll(at(200, steps=3, held=held))
    assert allowed(-0.01) == (False, False)
    assert allowed(0.05) == (True, held > 1.5)
    assert allowed(0.15) == (True, True)


@pytest.mark.parametrize(
    ("counted", "others_are_busy", "goes_on"),
    [(0.5, False, True), (0.7, False, False), (0.1, True, False)],
)
def test_a_window_that_seems_full_is_counted_first(counted, others_are_busy, goes_on):
    machine = recording(Plan("later"))
    assert [machine.next_action(at(101, held=held)) for held in (0.9, 1)] == [None, Action.COUNT]
    machine.begin_count()
    machine.window.written_events += round(counted * MAX_EVENTS)
    assert machine.state is State.COUNTING
    assert machine.has_room(others_are_busy=others_are_busy) == goes_on


def test_a_count_is_a_pause_and_its_events_stay_counted():
    machine = recording(Plan("later"))
    machine.begin_count()
    machine.window.written_events += MAX_EVENTS // 2
    machine.end_count(at(101).unix_ns, at(103))
    assert machine.state is State.RECORDING
    assert [machine.next_action(at(104, held=held)) for held in (0.4, 0.5)] == [None, Action.COUNT]
    assert machine.close("events", 0, at(104)).pauses == [(101e9, 103e9)]


def test_a_rank_ends_its_window_at_a_long_count_since_its_peers_have_waited():
    machine = recording(Plan("later"))
    machine.window.steps += ["a step"] * 3
    machine.window.written_events = 40_000
    rooms = [machine.has_room(others_are_busy=False, has_peers=it) for it in (False, True)]
    assert rooms == [True, False]


def test_an_overflow_is_reported_once():
    machine = recording(Plan("later"))
    machine.poll(at(101, held=5))
    assert machine.detect_overflow(at(101.1, held=5)) is None  # A safe point may yet come.
    found = [machine.detect_overflow(at(102, held=held)) for held in (3.9, 4.1, 5)]
    assert found == [None, machine.window, None]


def test_the_pieces_of_an_interrupted_window_share_its_number_and_reason():
    machine = recording(Plan("asked", steps=range(10, 15)))
    machine.close("interrupted", 0, at(101))
    assert (machine.state, machine.next_action(at(101))) == (State.SUSPENDED, Action.OPEN)
    inner = recording(Plan("start"))
    machine.adopt(inner.close("interrupted", 0, at(102)))
    machine.open(FOLDER, at(103))
    machine.close("steps", 0, at(104))
    machine.schedule(Plan("later"))
    machine.open(FOLDER, at(105))
    machine.close("time", 0, at(106))
    pieces = [(window.number, window.reason) for window in machine.finished]
    assert pieces == [(0, "asked"), (0, "asked"), (0, "asked"), (1, "later")]


@pytest.mark.parametrize("others_are_busy", [False, True])
def test_a_request_replaces_the_open_window_after_a_gap_if_threads_are_busy(others_are_busy):
    machine = recording(Plan("start"))
    machine.request()
    machine.poll(at(101))
    assert machine.due_since_s == 101
    machine.close("interrupted", at(101).unix_ns, at(101))
    machine.schedule_requested(Plan("asked"), others_are_busy=others_are_busy)
    assert (machine.state, machine.is_requested) == (State.WAITING, False)
    assert machine.next_action(at(101)) is (None if others_are_busy else Action.OPEN)
    assert machine.next_action(at(101 + GAP_S)) is Action.OPEN
    machine.open(FOLDER, at(110))
    assert machine.close("time", 0, at(120)).number == 1


def test_a_request_is_ignored_only_while_an_asked_window_is_open():
    machine = recording(Plan("asked"))
    machine.request()
    assert not machine.is_requested
    machine.close("time", 0, at(101))
    machine.request()
    machine.poll(at(102))
    assert (machine.state, machine.due_since_s) == (State.IDLE, 102)


def test_a_window_grows_until_it_holds_two_steps_of_a_program_that_takes_steps():
    machine = WindowMachine(Plan("later"))
    machine.open(FOLDER, at(100, steps=9))
    assert [machine.next_action(at(101, held=held)) for held in (3.9, 4)] == [None, Action.COUNT]
    machine.window.steps += ["one", "two"]
    assert machine.next_action(at(101, held=1)) is Action.COUNT


@pytest.mark.parametrize(("reason", "then"), [("later", "loop"), ("asked", "asked")])
def test_the_start_of_the_loop_replaces_only_a_window_that_nobody_asked_for(reason, then):
    machine = WindowMachine(Plan(reason, opens_at=500))
    machine.begin_loop(at(100), others_are_busy=False)
    assert machine.plan.reason == then
    assert (machine.next_action(at(100)) is Action.OPEN) == (then == "loop")


def test_ranks_number_their_windows_alike_from_the_start_of_the_loop():
    early, late = recording(Plan("start", seconds=30)), recording(Plan("start", seconds=30))
    early.close("events", 0, at(101))
    for machine in (early, late):
        machine.profiler_started(at(100))
        machine.begin_loop(at(120), others_are_busy=False)
    early.open(FOLDER, at(120))
    assert late.next_action(at(140)) is None
    assert early.close("time", 0, at(150)).number == late.close("time", 0, at(150)).number


def test_the_timer_may_rest_only_while_the_program_can_make_nothing_due():
    machine = WindowMachine(Plan("asked", opens_at=100, seconds=10))
    assert machine.quiet_until_s() == 0
    machine.begin_loop(at(50), others_are_busy=False)
    assert machine.quiet_until_s() == 100
    machine.request()
    machine.poll(at(60))
    assert machine.quiet_until_s() == 0
    machine.clear_due()
    machine.open(FOLDER, at(100))
    assert machine.quiet_until_s() == 0
    machine.close("time", at(110).unix_ns, at(110))
    assert machine.quiet_until_s() == float("inf")
    machine.schedule(Plan("asked", opens_at=200, steps=range(10, 15)))
    assert machine.quiet_until_s() == 0
