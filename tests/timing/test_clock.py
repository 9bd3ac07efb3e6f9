import asyncio
import re
import sys
from types import SimpleNamespace

import pytest
import torch_simple_timing

import truelap
from truelap import Clock, Timer, TruelapError, timeit
from truelap.errors import TruelapWarning


def test_stores_and_repr(sim):
    clock = Clock(store=[])
    for ms in (100, 303):
        with clock:
            sim.host(ms)
    assert clock.store == pytest.approx([0.1, 0.303])
    assert repr(clock) == (
        "Clock(store=<list[2]>, name=None, gpu=False, ignore=False | duration=0.303)"
    )


def test_misuse_says_what_to_do(sim):
    with pytest.raises(TruelapError, match=re.escape("call start()")):
        Clock().stop()
    with pytest.raises(TruelapError, match="'events'"):
        Timer(mode="later")
    with pytest.raises(TruelapError, match="synchronize"):
        Clock(device="cuda")
    with pytest.raises(TypeError, match="no option 'modes'; choose from gpu, device, mode"):
        Clock(modes="events")
    with pytest.raises(TypeError, match="hashable"):
        Clock([], {})
    with pytest.raises(TypeError, match="must be a list"):
        Clock("a", {"a": 1}).start().stop()
    clock = Clock("a", {}).start()
    clock.store.clear()
    with pytest.raises(KeyError):
        clock.stop()


def test_a_gpu_clock_stops_with_its_own_work_and_keeps_earlier_work_apart(sim):
    sim.queue(30)
    with Clock(gpu=True) as clock:
        sim.queue(5)
        sim.host(1)
    assert (clock.waited, clock.duration, clock.host_duration) == (0.03, 0.005, 0.001)


@pytest.mark.parametrize(("gpu", "seconds"), [(True, 0.02), (False, 0)])
def test_a_device_first_used_inside_the_block(sim, gpu, seconds):
    with Clock(gpu=gpu) as clock:
        sim.queue(20)
    assert clock.duration == seconds


def test_timestamps_never_stall(sim):
    sim.queue(30)
    timer = Timer(gpu=True, mode="events")
    for ms in (5, 7):
        with timer.clock("a") as clock:
            sim.queue(ms)
            sim.host(1)
    assert (sim.now, sim.syncs) == (2_000_000, 0)
    assert timer.times == {"a": [0.005, 0.007]}
    assert (clock.host_duration, clock.device_duration) == (0.001, 0.007)


def test_a_clocks_own_options_stay_with_it_and_add_to_the_timers(sim):
    sim.awake = True
    timer = Timer(gpu=True, memory=True)
    timer.clock("a", mode="events")
    with timer.clock("a") as clock:
        sim.queue(5)
        sim.hold(64)
    assert (sim.syncs, clock.device_duration, clock.peak_bytes) == (0, 0.005, 64)


def test_a_device_without_timestamps_says_so_once(sim):
    clock = Clock(device=SimpleNamespace(synchronize=sim.synchronize), mode="events", store=[])

    def twice():
        for _ in range(2):
            with clock:
                sim.queue(5)

    with pytest.warns(TruelapWarning, match="no timestamps") as said:
        twice()
    assert (len(said), clock.store) == (1, [0.005, 0.005])


def test_nothing_waits_during_graph_capture(sim):
    sim.awake = sim.capturing = True
    with Clock(gpu=True), truelap.lap("a"):
        sim.queue(5)
    assert sim.syncs == 0


def test_an_ignoring_timer_never_records_and_disable_lasts(sim):
    ignoring, disabled = Timer(ignore=True), Timer()
    disabled.clock("a")
    disabled.disable()
    for timer in (ignoring, disabled) * 2:
        with timer.clock("a"):
            pass
        assert timer.times == {"a": []}


def test_a_name_inside_itself(sim):
    timer = Timer()
    with timer.clock("a"):
        sim.host(50)
        with timer.clock("a"):
            sim.host(10)
    assert timer.times["a"] == [0.01, 0.06]


def test_coroutines_keep_their_names_and_their_own_times(sim):
    timer = Timer()

    @timeit(timer=timer)
    async def fetch(ms):
        sim.host(ms)
        await asyncio.sleep(0)

    async def main():
        await asyncio.gather(fetch(50), fetch(10))

    asyncio.run(main())
    assert (fetch.__name__, timer.times) == ("fetch", {"fetch": [0.06, 0.01]})


def test_stats_convert_and_reset_forgets(sim):
    timer = Timer()
    for name, ms in (("a", 250), ("a", 500), ("b", 1)):
        with timer.clock(name):
            sim.host(ms)
    rates = timer.stats(["a"], map_funcs={"a": lambda seconds: 1 / seconds})
    assert rates == {"a": pytest.approx({"mean": 3, "std": 2**0.5, "n": 2})}
    timer.reset("a")
    assert (list(timer.times), list(timer.clocks)) == (["b"], ["b"])
    timer.reset()
    assert timer.times == timer.clocks == {}


def test_the_global_timer(sim):
    work = timeit("work")(sim.host)
    truelap.reset_global_timer()
    work(2)
    assert truelap.get_global_timer().times == truelap.TIMER.times == {"work": [0.002]}


def test_display_agrees_with_the_original_and_may_be_empty():
    ours, theirs = Timer(), torch_simple_timing.Timer()
    assert ours.display() == ""
    ours.times = theirs.times = {"epoch": [12.5, 10.25, 11.0], "io": [0.5] * 12}
    assert ours.display(precision=2) == theirs.display(precision=2)
    assert repr(ours) == repr(theirs)


def test_a_barrier_only_on_request(sim, monkeypatch):
    group = SimpleNamespace(
        is_available=lambda: True,
        is_initialized=lambda: True,
        get_world_size=lambda: 2,
        barrier=lambda: sim.host(9),
    )
    monkeypatch.setitem(sys.modules, "torch.distributed", group)
    assert (truelap.utils.initialized(), truelap.utils.get_world_size()) == (True, 2)
    sim.awake = True
    with Clock(gpu=True):
        truelap.utils.synchronize()
    assert sim.now == 0
    with Clock(barrier=True) as clock:
        pass
    assert (clock.waited, clock.duration) == (0.009, 0)


def test_only_a_timer_can_be_the_global_one():
    with pytest.raises(TypeError, match="timer must be a Timer"):
        truelap.set_global_timer(3)
