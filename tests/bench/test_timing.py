"""Sampling and verdicts, on a fake clock."""

import random
from collections import Counter
from itertools import count

import pytest

import truelap
from support.machine import MS, Machine, compared, rows
from support.traces import note_kinds
from truelap import devices

ROUGH = {"noise": 0.05, "drift": 0.3, "outliers": 0.03}


@pytest.fixture
def machine(monkeypatch):
    return Machine(monkeypatch)


def verdicts(machine, times, trials, **options):
    found = []
    for _ in range(trials):
        variants = {at: machine.function(ms, slow_calls=10) for at, ms in enumerate(times)}
        found.append([row["verdict"] for row in compared(variants, **options).values()][1:])
    return found


@pytest.mark.parametrize("variants", [2, 6])
def test_stopping_early_does_not_inflate_false_alarms(monkeypatch, variants):
    # With next to no threshold, only the interval stands between noise and an alarm.
    options = {"seconds_per_variant": 0.3, "threshold": 1e-6, "confidence": 0.95}
    found = verdicts(Machine(monkeypatch, **ROUGH), [1] * variants, 100, **options)
    assert sum(bool({"faster", "slower"} & set(each)) for each in found) <= 5


def test_a_rough_machine_meets_the_calibration_targets(monkeypatch):
    machine = Machine(monkeypatch, **ROUGH)
    itself, changed = (
        Counter(word for [word] in verdicts(machine, [1, ms], 100, seconds_per_variant=1))
        for ms in (1, 1.05)
    )
    assert itself["faster"] + itself["slower"] <= 2
    assert changed["slower"] >= 95


def test_samples_that_another_process_interrupts_are_taken_again(monkeypatch):
    machine = Machine(monkeypatch, noise=0.02, busy=True)
    result = truelap.compare({"a": machine.function(1), "b": machine.function(1.05)})
    assert (rows(result)["b"]["verdict"], note_kinds(result)) == ("slower", ["busy"])
    assert rows(result)["b"]["median_ns"] == pytest.approx(1.05 * MS, rel=0.02)


def test_each_variant_gets_its_ratio_and_verdict(monkeypatch):
    machine = Machine(monkeypatch, **ROUGH)
    times = {"base": 4, "twin": 4, "half": 2, "double": 8}
    found = compared({name: machine.function(ms) for name, ms in times.items()})
    assert [row["verdict"] for row in found.values()] == ["baseline", "same", "faster", "slower"]
    for name, row in found.items():
        assert row["ratio_low"] <= times[name] / 4 <= row["ratio_high"]


def test_the_first_call_and_a_slow_start_stay_out_of_the_time(machine):
    slow_start = machine.function(2, first_ms=60_000, slow_calls=150)
    row = truelap.measure(slow_start, quiet=True).best()
    assert row["first_call_ns"] == pytest.approx(60_000 * MS)
    assert row["median_ns"] == pytest.approx(2 * MS, rel=1e-3)
    assert row["warmup_calls"] >= 149
    assert row["samples"] >= 30


def test_a_warm_up_that_never_settles_is_noted(machine):
    result = truelap.measure(machine.function(1, slow_calls=100), seconds_per_variant=0.3)
    assert note_kinds(result) == ["warm-up"]


def test_compiling_in_the_second_call_does_not_spoil_the_batch(machine):
    times = iter([MS, 60_000 * MS])
    row = truelap.measure(lambda: machine.spend(next(times, 10_000)), quiet=True).best()
    assert row["calls_per_sample"] > 50
    assert row["samples"] >= 30


def test_short_calls_are_batched_and_alike_variants_share_a_batch(machine):
    found = compared(
        {"a": machine.function(0.01), "b": machine.function(0.012)}, seconds_per_variant=1
    )
    assert found["a"]["calls_per_sample"] == found["b"]["calls_per_sample"] == 100
    assert found["b"]["median_ns"] == pytest.approx(12_000, abs=2)


def test_each_sample_waits_for_the_device(machine):
    found = compared({"big": machine.launcher(50), "tiny": machine.launcher(2)})
    assert found["big"]["median_ns"] == pytest.approx(50 * MS, rel=1e-3)
    assert found["tiny"]["median_ns"] == pytest.approx(2 * MS, rel=1e-3)


def test_a_costly_wait_of_the_users_own_is_called_and_noted(machine):
    result = truelap.measure(machine.function(1), sync=lambda: machine.spend(5 * MS), quiet=True)
    assert note_kinds(result) == ["overhead"]


def test_rounds_are_shuffled_without_touching_the_programs_seed(machine):
    state = random.getstate()
    compared({name: machine.function(5, name=name) for name in "abc"})
    last = machine.calls[-90:]
    orders = {"".join(last[at : at + 3]) for at in range(0, 90, 3)}
    assert len(orders) == 6
    assert all(sorted(order) == list("abc") for order in orders)
    assert random.getstate() == state


def test_a_clear_answer_stops_long_before_the_budget(machine):
    compared({"a": machine.function(1), "b": machine.function(2)}, seconds_per_variant=600)
    assert machine.ns < 1000 * MS


def test_slow_calls_get_just_the_samples_that_a_verdict_needs(machine):
    found = compared({"a": machine.function(9000), "b": machine.function(3000)})
    assert (found["b"]["verdict"], found["b"]["samples"]) == ("faster", 10)


def test_one_stall_does_not_cost_slow_calls_their_verdict(machine):
    times = iter([3000] * 6 + [50_000])
    found = compared(
        {"a": machine.function(9000), "b": lambda: machine.spend(next(times, 3000) * MS)}
    )
    assert (found["b"]["verdict"], found["b"]["samples"]) == ("faster", 15)


def test_unsure_keeps_to_the_budget_and_its_advice_works(monkeypatch):
    machine = Machine(monkeypatch, noise=0.1)
    variants = {"a": machine.function(10), "b": machine.function(10)}
    row = compared(variants, seconds_per_variant=2)["b"]
    assert row["verdict"] == "unsure"
    assert 3900 * MS < machine.ns < 4100 * MS
    threshold = int(row["advice"].partition("threshold of ")[2].partition("%")[0]) / 100
    assert 1 / (1 + threshold) <= row["ratio_low"] < row["ratio_high"] <= 1 + threshold
    assert compared(variants, seconds_per_variant=200)["b"]["verdict"] == "same"


def test_the_two_fastest_are_told_apart_without_more_calls_of_a_slow_baseline(monkeypatch):
    machine = Machine(monkeypatch, noise=0.1)
    times = {"slow": 1000, "near": 1.08, "best": 1}
    result = truelap.compare({name: machine.function(ms) for name, ms in times.items()})
    assert result.to_dict()["groups"] == [
        {"group": None, "baseline": "slow", "recommended": "best", "tied": []}
    ]
    assert rows(result)["slow"]["samples"] == 11 < rows(result)["best"]["samples"]


def test_setup_runs_before_every_call_and_outside_the_timing(machine):
    fresh, seen = count(), []

    def setup():
        machine.spend(20 * MS)
        machine.launcher(20)()
        return next(fresh)

    def takes_it(number):
        seen.append(number)
        machine.spend(MS / 10)

    found = compared({"takes": takes_it, "ignores": machine.function(0.1)}, setup=setup)
    assert [row["median_ns"] for row in found.values()] == pytest.approx([MS / 10] * 2, rel=1e-3)
    assert len(set(seen)) == len(seen) == next(fresh) - len(machine.calls)


def failing_at(machine, call_number, error):
    calls = count()

    def call():
        machine.spend(MS)
        if next(calls) == call_number:
            raise error

    return call


@pytest.mark.parametrize("call_number", [0, 5, 260], ids=["first", "warm-up", "sampling"])
def test_a_failure_costs_one_row(machine, call_number):
    bad = failing_at(machine, call_number, MemoryError("no room\nat all"))
    found = compared({"base": machine.function(2), "bad": bad, "good": machine.function(1)})
    assert [row["verdict"] for row in found.values()] == ["baseline", "failed", "faster"]
    assert (found["bad"]["failure"], found["bad"]["ratio"]) == ("MemoryError: no room", None)


def test_a_call_that_only_promises_its_work_gets_no_time(machine):
    async def fetch():
        pass

    lazy = {"coroutine": lambda: fetch(), "generator": lambda: (n for n in range(9))}
    found = compared({"base": machine.function(2), **lazy})
    assert [row["verdict"] for row in found.values()] == ["baseline", "failed", "failed"]
    assert found["coroutine"]["failure"].startswith("it does no work when called; give lambda")


def test_a_variant_named_none_is_not_taken_for_the_baseline(machine):
    found = compared({"max": machine.function(1), None: machine.function(2)})
    assert (found["max"]["verdict"], found["None"]["verdict"]) == ("baseline", "slower")


def test_the_next_variant_stands_in_for_a_failed_baseline(machine):
    bad = failing_at(machine, 0, SystemExit())
    result = truelap.compare({"bad": bad, "a": machine.function(1), "b": machine.function(2)})
    assert [row["verdict"] for row in rows(result).values()] == ["failed", "baseline", "slower"]
    assert note_kinds(result) == ["baseline-failed"]


@pytest.mark.parametrize(("call_number", "word"), [(0, "unsure"), (253, "unsure"), (270, "faster")])
def test_ctrl_c_keeps_what_was_measured(machine, tmp_path, call_number, word):
    stopped = failing_at(machine, call_number, KeyboardInterrupt())
    result = truelap.compare({"a": machine.function(2), "b": stopped})
    assert (rows(result)["b"]["verdict"], note_kinds(result)) == (word, ["interrupted"])
    for name in ("kept.truelap", "kept.png", "kept.csv"):
        result.save(tmp_path / name)
    assert truelap.load(tmp_path / "kept.truelap").to_dict() == result.to_dict()


def test_peak_memory_is_what_a_call_adds_to_what_is_held(machine, monkeypatch, capsys):
    memory = {}
    monkeypatch.setattr(devices, "reset_peak_memory", lambda: memory.update(peak=7_000_000))
    monkeypatch.setattr(devices, "peak_memory", lambda: memory["peak"])

    def make(megabytes):
        return lambda: (machine.spend(MS), memory.update(peak=(7 + megabytes) * 1_000_000))

    found = rows(truelap.sweep(make, {"megabytes": [30, 2]}))
    assert [row["peak_memory_bytes"] for row in found.values()] == [30_000_000, 2_000_000]
    assert "30.0 MB" in capsys.readouterr().out
