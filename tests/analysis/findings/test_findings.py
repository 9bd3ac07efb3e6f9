"""Each rule both ways: on traces built here, and on real ones."""

import polars as pl
import pytest

import truelap
from support.traces import US, Trace, micros
from truelap.analysis.core.analysis import Analysis
from truelap.analysis.findings import FINDINGS
from truelap.analysis.tables.steps import PHASES
from truelap.model.fallbacks import CALLS, Calls, Outcome
from truelap.model.recording import Recording

MS = 1000
LOADER = "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"


def findings(trace):
    return {it["kind"]: it for it in trace.load().findings().to_dicts()}


def busy(until=100 * MS):
    """A healthy run: the device works all the time, and the host waits for it on purpose."""
    trace = Trace().launch("mm", 0, (10, until))
    trace.call("cudaDeviceSynchronize", until - 50 * MS, until + 2)
    return trace


def test_a_healthy_profile_has_no_finding():
    assert findings(busy()) == {}
    assert "Findings" not in str(busy().load())


def test_a_hidden_wait_promises_only_the_devices_idle_time():
    trace = Trace().launch("mm", 0, (10, 30 * MS)).op("one_hot", 10, 32 * MS)
    found = findings(trace.sync("item", 20, 30 * MS))["hidden-wait"]
    assert found["cost_ns"] == (2 * MS + 10) * US
    assert found["message"].startswith("one_hot only looks slow: in 1 call it waited 30.0 ms")
    assert "for mm." in found["message"]


@pytest.mark.parametrize(("loads_until", "expected"), [(40, {}), (200, {"input-bound": 100})])
def test_loading_costs_only_while_the_device_idles(loads_until, expected):
    trace = Trace().launch("mm", 0, (10, 100 * MS)).scope(LOADER, 10, loads_until * MS)
    assert {kind: it["cost_ns"] / 1e6 for kind, it in findings(trace).items()} == expected


def launching(kernel_us, period=100):
    trace = Trace()
    for at in range(0, 100 * period, period):
        trace.launch("add", at, (at + 10, at + 10 + kernel_us))
    return trace


@pytest.mark.parametrize("kernel_us", [5, 20, 21, 60, 80, 95])
def test_any_device_that_starves_between_launches_gets_a_finding(kernel_us):
    assert list(findings(launching(kernel_us))) == (["launch-bound"] if kernel_us < 90 else [])


def test_a_long_gap_names_what_the_host_was_doing():
    trace = launching(1000, period=5000)
    for at in range(0, 500 * MS, 5 * MS):
        trace.scope("tokenise", at + 500, at + 4900)
    message = findings(trace)["host-bound"]["message"]
    assert "The host was in Python outside operators (>99%, mostly in tokenise)." in message


@pytest.mark.parametrize(
    ("sign", "advised", "not_advised"),
    [
        ("add", "torch.compile or CUDA graphs", "into the graph"),
        ("Torch-Compiled Region", "reduce-overhead", "into the graph"),
        ("cudaGraphLaunch", "into the graph", "CUDA graphs"),
    ],
)
def test_advice_fits_what_is_already_in_use(sign, advised, not_advised):
    trace = launching(5)
    (trace.call if sign.startswith("cuda") else trace.op)(sign, 20, 25)
    message = findings(trace)["launch-bound"]["message"]
    assert advised in message
    assert not_advised not in message


def test_gaps_inside_a_graph_call_for_fusing_and_not_for_graphs():
    trace = Trace()
    graph = trace.call("cudaGraphLaunch", 0, 5)
    for at in range(10, 7000, 7):
        trace.work(graph, at, at + 2)
    trace.call("cudaDeviceSynchronize", 10, 7002)
    [(kind, found)] = findings(trace).items()
    assert (kind, "fusing" in found["message"], "graph" in found["message"]) == (
        "kernel-gaps",
        True,
        False,
    )


def test_a_launch_that_meets_a_full_queue_is_no_hidden_sync():
    trace = Trace().launch("mm", 0, (10, 9000)).op("add", 10, 9010)
    trace.work(trace.call("cudaLaunchKernel", 12, 9005), 9005, 9100)
    assert micros(trace.load(), "waited_ns") == {"add": 8988}
    assert findings(trace) == {}
    assert "waiting" not in trace.load().to_dict()["summary"]


def test_a_function_that_waits_for_its_own_earlier_call_does_not_only_look_slow():
    trace = Trace().launch("f", 0, (10, 9000)).sync("f", 10, 9000)
    assert findings(trace) == {}
    assert "waiting" not in trace.load().to_dict()["summary"]


def test_the_overhead_of_many_quick_reads_is_no_unexplained_wait():
    trace = launching(2)
    for at in range(0, 10 * MS, 100):
        trace.sync("item", at + 20, at + 60)
    assert list(findings(trace)) == ["launch-bound"]
    assert "Read results back less often" in findings(trace)["launch-bound"]["message"]


@pytest.mark.parametrize(("memory", "expected"), [("Pageable", ["pageable-copy"]), ("Pinned", [])])
def test_copies_from_pageable_memory(memory, expected):
    trace = busy().work(
        None, 0, 20 * MS, cat="gpu_memcpy", name=f"Memcpy HtoD ({memory} -> Device)"
    )
    assert list(findings(trace)) == expected


@pytest.mark.parametrize(("times", "expected"), [(0, set()), (1, {"compile"}), (6, {"recompile"})])
def test_compiling_once_and_again(times, expected):
    trace = Trace().op("f", 900 * MS, 920 * MS)
    for at in range(900 - 100 * times, 900, 100):
        trace.op("f", at * MS, (at + 100) * MS).op("dynamo", at * MS + 1, (at + 90) * MS)
    assert findings(trace).keys() == expected


@pytest.mark.parametrize("around", ["CompiledFunctionBackward", "Torch-Compiled Region: 0/0"])
def test_graphs_that_are_each_compiled_once_inside_one_operator_are_no_recompile(around):
    trace = Trace()
    for at in range(0, 400 * MS, 100 * MS):
        trace.op(around, at, at + 100 * MS).op("entire_backward_compile", at + 1, at + 90 * MS)
    assert findings(trace).keys() == {"compile"}


def test_start_up_is_a_long_runtime_call_that_waits_for_nothing():
    trace = Trace().op("conv", 0, 900 * MS)
    trace.call("cudaFree", 0, 800 * MS)
    assert findings(trace)["start-up"]["cost_ns"] == 800e6


def test_an_unexplained_wait():
    assert findings(Trace().sync("copy_", 0, 50 * MS))["unexplained-wait"]["cost_ns"] == 50e6


@pytest.mark.parametrize(
    ("outcome", "expected"),
    [
        ("ACCELERATED", []),
        ("ON_PURPOSE", []),
        ("FALLBACK", ["fallback"]),
        ("RECOMPILE", ["recompile"]),
    ],
)
def test_fallbacks_and_recompiles(outcome, expected):
    calls = Calls(
        system="s", name="fit", outcome=Outcome[outcome], ns=7, reason="why", source="a.py:3"
    )
    recording = Recording(tables={CALLS: pl.DataFrame([calls.row()])})
    found = Analysis(recording)[FINDINGS]
    assert found.select("kind", "cost_ns", "source").rows() == [
        (it, 7, "a.py:3") for it in expected
    ]
    assert all("why" in message for message in found["message"])


def stepping(*lengths):
    trace, at = Trace(), 0
    for number, length in enumerate(lengths):
        trace.scope(f"ProfilerStep#{number}", at * MS, (at + length) * MS)
        trace.scope("Optimizer.step#SGD.step", (at + 9) * MS, (at + length) * MS)
        at += length
    return trace


def test_a_slow_phase_is_blamed_only_on_its_own_operators():
    trace, at = Trace(), 0
    for number, (forward, backward) in enumerate([(5, 5), (5, 5), (25, 26), (5, 5), (5, 5)]):
        middle, end = at + forward * MS, at + (forward + backward) * MS
        trace.scope(f"ProfilerStep#{number}", at, end).op("aten::conv2d", at, middle)
        trace.scope("backward", middle, end)
        for part in range(3):
            trace.op(f"part{part}", *(middle + (end - middle) * it // 3 for it in (part, part + 1)))
        at = end
    assert "lost most of that in its backward phase." in findings(trace)["uneven-steps"]["message"]


def test_uneven_steps_name_the_slowest_and_its_phase():
    assert findings(stepping(10, 11, 10, 12, 10)) == {}
    found = findings(stepping(10, 10, 40, 10, 10))["uneven-steps"]
    assert found["cost_ns"] == 30e6
    assert "step 2, took 40.0 ms, and lost most of that in its optimiser" in found["message"]


@pytest.mark.parametrize(
    ("name", "is_uneven"), [("Optimizer.step#Adam.step", False), ("log", True)]
)
def test_steps_that_also_run_a_second_optimiser_are_meant_to_be_longer(name, is_uneven):
    trace = stepping(*3 * [10, 10, 10, 40])
    for at in (31, 101, 171):
        trace.scope(name, at * MS, (at + 5) * MS)
    assert ("uneven-steps" in findings(trace)) == is_uneven


def test_a_custom_operator_has_its_own_time_and_its_forward_pass_is_forward():
    trace = Trace().scope("ProfilerStep#1", 0, 1000).op("lib::scan", 0, 300)
    trace.op("GeneratedBackwardFor_lib_scan_default", 1, 299).op("ScaleBackward", 300, 400)
    node = "GeneratedBackwardFor_lib_scan_defaultBackward"
    trace.op(f"autograd::engine::evaluate_function: {node}", 400, 1000).op(node, 401, 999)
    profile = trace.load()
    assert profile.steps().select("forward_ns", "backward_ns").row(0) == (400 * US, 600 * US)
    assert profile.ops().filter(name="lib::scan")["true_ns"].item() == 300 * US
    assert "lib_scan backward took the most" in profile.render()


@pytest.mark.parametrize(("fifth_ms", "expected"), [(10, None), (50, 40e6)])
def test_a_step_that_only_waits_for_earlier_steps_is_not_uneven(fifth_ms, expected):
    trace, done = Trace(), 10
    for step, ms in enumerate([10, 10, 10, 10, fifth_ms]):
        trace.launch("mm", 100 * step, (done, done := done + ms * MS))
        trace.scope(f"ProfilerStep#{step}", 100 * step, 100 * step + 100 if step < 4 else done)
    found = findings(trace.sync("item", 420, done))
    assert found.get("uneven-steps", {}).get("cost_ns") == expected


def test_an_optimisers_closure_and_a_wait_for_gloo_are_phases_of_their_own():
    trace = Trace().scope("ProfilerStep#1", 0, 1000).scope("Optimizer.step#SGD.step", 0, 1000)
    trace.op("mm", 10, 200).op("autograd::engine::evaluate_function: X", 200, 500)
    trace.op("add_", 900, 1000).scope("gloo:all_reduce", 450, 900, tid=2)
    assert trace.load().steps().select(f"{it}_ns" for it in PHASES).row(0) == tuple(
        us * US for us in (0, 200, 300, 100, 400, 0, 0, 0, 0, 0)
    )


@pytest.mark.parametrize("has_steps", [False, True])
def test_reading_the_result_once_after_a_loop_is_no_hidden_wait(has_steps):
    trace = Trace()
    for step in range(4):
        trace.launch("mm", 100 * step, (20 + 5000 * step, 5020 + 5000 * step))
        if has_steps:
            trace.scope(f"ProfilerStep#{step}", 100 * step, 100 * step + 100)
    assert ("hidden-wait" in findings(trace.sync("item", 500, 20_020))) != has_steps


def test_a_steps_phases_add_up():
    trace = Trace().scope("ProfilerStep#1", 0, 1000).scope(LOADER, 0, 100)
    trace.launch("mm", 100, (200, 900)).scope("Optimizer.step#SGD.step", 600, 950)
    for start in (300, 450):
        trace.op("autograd::engine::evaluate_function: X", start, start + 100, tid=2)
    [step] = trace.sync("item", 700, 900).load().steps().drop("rank", "name", "items").to_dicts()
    assert {key.removesuffix("_ns"): ns / US for key, ns in step.items() if ns} == {
        "time": 1000,
        "input": 100,
        "forward": 300,
        "backward": 250,
        "optimiser": 150,
        "waiting": 200,
        "device_idle": 300,
        "device_work": 700,
        "device_forward": 700,
        "elapsed": 1000,
    }


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("kineto/resnet50_2021_06_workers0", ["input-bound"]),
        ("kineto/resnet50_2021_06_workers4", ["launch-bound"]),
        ("tracelens/h100_bert_small", ["launch-bound"]),
        ("tracelens/h100_qwen", ["inefficient"]),
        ("tracelens/sglang_decode", ["unexplained-wait"]),
        ("hta/alexnet_sync", ["start-up"]),
        ("param/resnet", ["input-bound", "host-bound", "start-up", "hidden-wait", "pageable-copy"]),
    ],
)
def test_real_traces(shared, name, expected):
    assert truelap.load(shared / f"traces/{name}.json.gz").findings()["kind"].to_list() == expected
