import asyncio
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import truelap
from support.programs import execute, profiled
from support.traces import assert_balanced, by_name
from truelap import lap
from truelap.timing.tally import Tally


def tree():
    rows = truelap.laps().to_dict()["tree"]
    return {"/".join(row["path"]): (row["calls"], row["time_ns"] / 1e6) for row in rows}


def test_the_printed_tree(sim):
    for ms in (50, 10, 10):
        with lap("step"):
            sim.queue(10)
            with lap("forward"):
                sim.queue(ms)
    assert str(truelap.laps()).splitlines()[1:] == [
        "lap        calls    total  share   median      p95   waited",
        "step           3   100 ms   100%  20.0 ms  60.0 ms        -",
        ". forward      3  70.0 ms    70%  10.0 ms  50.0 ms  30.0 ms",
        "  slow first call: 50.0 ms",
    ]


def test_recursion_counts_once_and_an_exception_is_recorded(sim):
    @lap("down")
    def down(depth):
        sim.host(1)
        return down(depth - 1) if depth else 1 / 0

    with pytest.raises(ZeroDivisionError):
        down(4)
    [row] = truelap.laps().to_dict()["laps"]
    assert (row["calls"], row["time_ns"]) == (5, 5_000_000)


def test_a_generator_is_one_call_without_its_consumers_time(sim):
    @lap("load")
    def load():
        for _ in range(3):
            sim.host(2)
            yield

    @lap("stream")
    async def stream():
        for _ in load():
            yield

    async def main():
        async for _ in stream():
            with lap("use"):
                sim.host(10)

    asyncio.run(main())
    assert tree() == {"stream": (1, 6), "stream/load": (1, 6), "use": (3, 30)}


def test_tasks_do_not_nest_in_each_other(sim):
    async def work(name):
        with lap(name):
            await asyncio.sleep(0)
            sim.host(1)

    async def main():
        with lap("all"):
            await asyncio.gather(work("a"), work("b"))

    asyncio.run(main())
    assert tree() == {"all": (1, 2), "all/a": (1, 1), "all/b": (1, 2)}


def test_no_call_is_lost_among_threads(sim):
    shared = lap("shared")

    def work(_):
        for _ in range(5000):
            with shared, lap("inner"):
                pass

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert tree() == {"shared": (20_000, 0), "shared/inner": (20_000, 0)}


def test_peak_memory_survives_an_inner_reset(sim):
    sim.awake = True
    with lap("outer", memory=True):
        sim.hold(900)
        sim.hold(-800)
        with lap("inner", memory=True):
            sim.hold(50)
    assert [row["peak_bytes"] for row in truelap.laps().to_dict()["tree"]] == [900, 150]


def test_nvtx_ranges(sim, monkeypatch):
    ended = []
    monkeypatch.setattr("truelap.devices.nvtx._package", lambda: None)
    monkeypatch.setattr(torch.cuda.nvtx, "range_start", str.upper)
    monkeypatch.setattr(torch.cuda.nvtx, "range_end", ended.append)
    with lap("a", nvtx=True), lap("b"):
        assert not ended
    assert ended == ["A"]


def test_a_tally_stays_small_and_its_total_exact():
    tally, times = Tally(), range(1, 10**9, 5003)
    for first in range(0, len(times), 2000):
        tally.add_times(list(times[first : first + 2000]))
    assert (tally.calls, tally.time_ns) == (len(times), sum(times))
    assert len(tally.row()["times"]) < 3000
    assert tally.ranked(tally.calls // 2)[0] == pytest.approx(5e8, rel=0.01)


def test_the_environment_switches_laps_off():
    code = "import truelap\nwith truelap.lap('a'): pass\nprint(truelap.laps())"
    done = execute(sys.executable, "-c", code, env=os.environ | {"TRUELAP_DISABLE": "1"})
    assert done.stdout.strip() == "No lap has ended."


def test_no_graph_break_under_compile():
    timer, graphs = truelap.Timer(gpu=True), []

    @lap("inner")
    @truelap.timeit(timer=timer)
    def inner(x):
        return x.sin()

    def function(x):
        with lap("a"), timer.clock("b"), truelap.Clock(gpu=True):
            clock = truelap.Clock("c", {}, mode="events").start()
            x = inner(x) + 1
            clock.stop()
        truelap.step()
        return x

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    compiled = torch.compile(lap("outer")(function), fullgraph=True, backend=backend)
    for _ in range(2):
        assert compiled(torch.zeros(2)).tolist() == [1, 1]
        function(torch.zeros(2))
    assert len(graphs) == 1


def test_overlapping_clocks_share_the_operators_timeline():
    with truelap.profile(quiet=True) as profile:
        first = truelap.Clock("first").start()
        with lap("second"):
            time.sleep(0.002)
            torch.ones(3).sin()
            time.sleep(0.002)
            first.stop()
    spans = by_name(profile.spans().to_dicts())
    first, second, sin = spans["first"], spans["second"], spans["aten::sin"]
    assert first["start_ns"] < second["start_ns"] < sin["start_ns"]
    assert sin["end_ns"] < first["end_ns"] < second["end_ns"]
    assert (first["kind"], first["tid"]) == ("lap", sin["tid"])
    assert_balanced(profile.to_dict())


def test_a_run_counts_each_lap_once_across_a_fork_and_an_inner_profile(tmp_path):
    source = """
        import os, sys, truelap
        with truelap.lap("before"):
            if (child := os.fork()) == 0:
                sys.exit()
        os.waitpid(child, 0)
        with truelap.lap("around"), truelap.profile(quiet=True), truelap.lap("inside"):
            pass
    """
    data, _ = profiled(tmp_path, source)
    calls = {row["name"]: row["calls"] for row in data["laps"]}
    assert calls == {"before": 1, "around": 1, "inside": 1}
