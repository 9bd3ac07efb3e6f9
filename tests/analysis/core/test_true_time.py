"""The rule for true time, on traces whose answers can be worked out on paper."""

import pytest

from support.traces import US, Trace, assert_balanced, by_name, hidden_wait, micros, note_kinds


def only_wait(profile):
    [wait] = profile.waits().to_dicts()
    return wait


def test_a_wait_moves_to_the_operator_that_queued_the_work():
    profile = hidden_wait().load()
    assert micros(profile) == {
        "aten::mm": 10 + 890,
        "aten::one_hot": 105,
        "[outside operators]": 90,
        "aten::item": 5,
    }
    assert micros(profile, "host_ns")["aten::one_hot"] == 1000
    assert micros(profile, "device_ns") == {"aten::mm": 980}
    assert only_wait(profile) == {
        "rank": 0,
        "stack": ["aten::one_hot", "aten::item"],
        "call": "cudaStreamSynchronize",
        "source": None,
        "count": 1,
        "blocked_ns": 895 * US,
        "waited_ns": 890 * US,
        "unexplained_ns": 5 * US,
        "on": [{"op": "aten::mm", "ns": 890 * US}],
    }
    assert_balanced(profile.to_dict())


def test_a_wait_goes_to_the_work_that_released_it_and_not_to_what_overlapped():
    trace = Trace().launch("late", 0, (20, 400), stream=8).launch("early", 10, (15, 300))
    assert only_wait(trace.sync("item", 100, 400).load())["on"] == [{"op": "late", "ns": 300 * US}]


def test_the_chain_runs_back_through_an_event_on_another_stream():
    trace = Trace().launch("mm", 0, (10, 200)).launch("all_reduce", 10, (20, 700), stream=8)
    trace.launch("add", 20, (703, 800)).launch("side", 30, (40, 600), stream=9)
    waits = only_wait(trace.sync("item", 100, 800).load())["on"]
    assert waits == [{"op": "all_reduce", "ns": 600 * US}, {"op": "add", "ns": 100 * US}]


@pytest.mark.parametrize(("device", "cause"), [(0, "mm"), (1, "conv")])
def test_a_record_says_which_stream_was_synchronized(device, cause):
    trace = Trace().launch("mm", 0, (10, 990)).launch("conv", 10, (20, 995), device=1)
    link = trace.op("item", 100, 1000).call("cudaStreamSynchronize", 100, 1000)
    trace.record("Stream Sync", link, 101, device=device)
    assert [it["op"] for it in only_wait(trace.load())["on"]] == [cause]


def test_without_a_record_a_thread_waits_for_its_own_stream():
    trace = Trace().launch("mm", 0, (10, 990)).launch("other", 0, (10, 999), tid=2, device=1)
    assert [it["op"] for it in only_wait(trace.sync("item", 100, 1000).load())["on"]] == ["mm"]


@pytest.mark.parametrize(("gap", "unexplained"), [(5, 0), (900, 0), (1100, 1100)])
def test_a_short_gap_between_queued_kernels_belongs_to_them(gap, unexplained):
    trace = Trace().launch("a", 0, (10, 100)).launch("b", 10, (100 + gap, 2000))
    wait = only_wait(trace.sync("item", 50, 2000).load())
    assert (wait["waited_ns"], wait["unexplained_ns"]) == (
        (1950 - unexplained) * US,
        unexplained * US,
    )


def test_work_that_waits_for_room_on_the_device_waits_for_what_has_it():
    trace = Trace().launch("big", 0, (10, 9000)).launch("small", 10, (8500, 8600), stream=8)
    link = trace.op("item", 100, 8600).call("cudaStreamSynchronize", 100, 8600)
    waits = only_wait(trace.record("Stream Sync", link, 101, stream=8).load())["on"]
    assert waits == [{"op": "big", "ns": 8400 * US}, {"op": "small", "ns": 100 * US}]


@pytest.mark.parametrize(("tid", "waited"), [(100, 4900), (2, 0)])
def test_a_loop_of_event_queries_is_a_wait_unless_an_idle_helper_makes_it(tid, waited):
    trace = Trace().launch("mm", 0, (10, 5000))
    for at in range(100, 5200, 100):
        trace.call("cudaEventQuery", at, at + 2, tid=tid)
    profile = trace.load()
    assert micros(profile)["mm"] == 10 + waited
    assert_balanced(profile.to_dict())


def test_xpus_wait_is_a_blocking_call():
    trace = Trace().launch("mm", 0, (10, 1000)).op("item", 100, 1000)
    trace.add("xpu_runtime", "urEnqueueEventsWait", 100, 1000)
    assert micros(trace.load(), "waited_ns") == {"item": 900}


@pytest.mark.parametrize("offset", [-5000, -200, -15, 0, 15, 200, 5000])
def test_a_devices_clock_offset_is_corrected_with_a_note(offset):
    trace = Trace()
    for at in range(10_000, 70_000, 20_000):
        trace.launch("mm", at, (at + 6 + offset, at + 19_000 + offset))
        trace.sync("item", at + 10, at + 19_004)
    profile = trace.load()
    assert micros(profile)["mm"] == pytest.approx(3 * 19_000, abs=10)
    assert note_kinds(profile) == (["device-clock"] if offset else [])
    assert_balanced(profile.to_dict())


def test_each_device_has_its_own_offset():
    trace = Trace()
    for device, at, offset in ((0, 1000, 0), (1, 9000, -300)):
        trace.launch("mm", at, (at + 6 + offset, at + 5000 + offset), device=device)
    [note] = trace.load().to_dict()["notes"]
    assert note["message"].startswith("Device 1's clock was about 296 µs early")


@pytest.mark.parametrize(("work_ends", "waited"), [(500, 400), (503, 400), (600, 0)])
def test_only_work_that_ended_by_the_return_counts_allowing_for_skew(work_ends, waited):
    wait = only_wait(Trace().launch("mm", 0, (20, work_ends)).sync("item", 100, 500).load())
    assert (wait["waited_ns"], wait["unexplained_ns"]) == (waited * US, (400 - waited) * US)


def test_work_that_another_thread_launches_later_is_not_waited_for():
    trace = Trace().sync("item", 0, 500).launch("mm", 100, (120, 400), tid=2)
    assert only_wait(trace.load())["waited_ns"] == 0


def test_waiting_for_ones_own_work_is_neither_waited_nor_unexplained():
    trace = Trace().op("nonzero", 0, 300)
    trace.work(trace.call("cudaLaunchKernel", 5, 10), 20, 290)
    trace.call("cudaStreamSynchronize", 20, 290)
    wait = only_wait(trace.load())
    assert (wait["blocked_ns"], wait["waited_ns"], wait["unexplained_ns"]) == (270 * US, 0, 0)


def test_an_earlier_call_of_the_same_name_is_another_call():
    profile = Trace().launch("copy_", 0, (10, 200)).sync("copy_", 10, 200).load()
    assert micros(profile, "waited_ns") == {"copy_": 190}
    assert micros(profile) == {"copy_": 200}


@pytest.mark.parametrize(("transfer_starts", "waited"), [(500, {"to": 400}), (520, {})])
def test_a_copy_blocks_only_if_its_transfer_starts_before_it_returns(transfer_starts, waited):
    trace = Trace().launch("mm", 0, (20, 500)).op("to", 100, 510)
    returns = 510 if waited else 105
    link = trace.call("cudaMemcpyAsync", 100, returns)
    trace.work(link, transfer_starts, transfer_starts + 30, cat="gpu_memcpy")
    profile = trace.load()
    assert micros(profile, "waited_ns") == waited
    assert profile.waits()["unexplained_ns"].sum() == 0


@pytest.mark.parametrize("call", ["cudaFree", "cudaMalloc", "cudaLaunchKernel", "hipFree"])
def test_a_call_released_by_the_end_of_earlier_work_was_held_up(call):
    trace = Trace().launch("mm", 0, (20, 9000)).op("victim", 100, 9010)
    trace.call(call, 100, 9005)
    assert micros(trace.load(), "waited_ns") == {"victim": 8900}


def test_a_launch_that_is_slow_while_the_device_happens_to_work_was_not_held_up():
    trace = Trace()
    for i in range(9):
        trace.launch("mm", 10 * i, (100 + 100 * i, 200 + 100 * i))
    trace.op("slow", 100, 560).call("cudaLaunchKernel", 100, 560)
    assert trace.load().waits().is_empty()


def test_a_driver_call_inside_a_runtime_call_blocks_once():
    trace = Trace().launch("mm", 0, (20, 500)).sync("item", 100, 505)
    trace.add("cuda_driver", "cuStreamSynchronize", 101, 504)
    wait = only_wait(trace.load())
    assert (wait["call"], wait["waited_ns"]) == ("cudaStreamSynchronize", 400 * US)


def test_an_operator_nested_in_itself_counts_once():
    row = by_name(Trace().op("sum", 0, 100).op("sum", 10, 60).op("sum", 200, 230).load().ops())[
        "sum"
    ]
    assert (row["calls"], row["host_ns"], row["self_ns"]) == (3, 130 * US, 130 * US)
    assert (row["median_ns"], row["max_ns"]) == (50 * US, 100 * US)


def test_bracketed_rows_hold_what_belongs_to_no_operator():
    trace = Trace().scope("ProfilerStep#1", 0, 100).scope("ProfilerStep#2", 100, 400)
    trace.scope("load", 110, 150).op("relu", 500, 510)
    graph = trace.call("cudaGraphLaunch", 200, 210)
    trace.work(graph, 220, 250).work(graph, 250, 300).work(999, 300, 330)
    trace.call("cudaDeviceSynchronize", 230, 335)
    profile = trace.load()
    assert micros(profile) == {
        "[in ProfilerStep]": 400 - 40 - 10 - 105,
        "[outside operators]": 100,
        "[cudaGraphLaunch]": 10 + 70,
        "[in load]": 40,
        "[launch not recorded]": 30,
        "relu": 10,
        "[cudaDeviceSynchronize]": 5,
    }
    assert micros(profile, "device_ns") == {"[cudaGraphLaunch]": 80, "[launch not recorded]": 30}
    assert note_kinds(profile) == ["launch-not-recorded"]


def training_step():
    trace = Trace().op("forward", 0, 100).scope("backward", 100, 900).sync("item", 900, 1000)
    trace.op("autograd::engine::evaluate_function: MmBackward0", 120, 820, tid=2)
    return trace.launch("mm", 200, (300, 990), tid=2)


def test_the_main_thread_waits_for_backward_and_that_never_leads():
    profile = training_step().load()
    assert micros(profile)["[waiting for backward]"] == 700
    assert micros(profile)["[in backward]"] == 100
    data = profile.to_dict()
    assert "[waiting for backward]" not in profile.render()
    assert "690 µs    69%" in profile.render(by="op")
    assert_balanced(data)


def test_backward_work_belongs_to_the_main_threads_scope():
    assert micros(training_step().load(), by="scope") == {
        "backward": 800 + 90,
        "[waiting for backward]": 700,
        "[outside scopes]": 110,
    }


def test_idle_helper_threads_add_nothing():
    trace = Trace().op("a", 0, 10).op("a", 90, 100)
    trace.op("poll", 0, 1, tid=5).op("poll", 5000, 5001, tid=5)
    trace.add("python_function", "threading.py(1): wait", 0, 9000, tid=6)
    trace.add("Trace", "PyTorch Profiler (0)", 0, 9000, pid="Spans", tid="PyTorch Profiler")
    assert trace.load().to_dict()["threads"] == [
        {"rank": 0, "pid": 100, "tid": 100, "span_ns": 100 * US},
        {"rank": 0, "pid": 100, "tid": 5, "span_ns": 2 * US},
    ]


def test_busy_time_is_the_union_of_a_devices_work():
    trace = Trace().launch("a", 0, (10, 60)).launch("b", 10, (40, 100), stream=8)
    devices = trace.launch("c", 20, (30, 40), device=1).load().to_dict()["devices"]
    assert [(it["device"], it["busy_ns"], it["idle_ns"]) for it in devices] == [
        (0, 90 * US, 10 * US),
        (1, 10 * US, 90 * US),
    ]


def test_unwaited_work_adds_no_true_time_but_a_busy_device_is_named():
    profile = Trace().launch("conv", 0, (10, 1000)).op("python_heavy", 10, 900).load()
    assert micros(profile) == {"python_heavy": 890, "conv": 10}
    assert "computes in 99% of it. Device time: conv launched 100%." in profile.to_dict()["summary"]


def test_an_unexplained_wait_stays_with_the_caller_and_is_said():
    profile = Trace().sync("copy_", 0, 50_000).load()
    assert micros(profile) == {"copy_": 50_000}
    assert "50.0 ms of that is an unexplained wait" in profile.to_dict()["summary"]
    assert note_kinds(profile) == ["unexplained"]


def test_views_by_kernel_and_shape():
    trace = hidden_wait().op("add", 2000, 2010, **{"Input Dims": [[2, 3], []]})
    profile = trace.op("add", 2010, 2040, **{"Input dims": [[9], []]}).load()
    [kernel] = profile.ops(by="kernel").to_dicts()
    assert kernel["ops"] == [{"op": "aten::mm", "ns": 980 * US}]
    assert (kernel["name"], kernel["op"], kernel["true_ns"]) == ("gemm", "aten::mm", 890 * US)
    shapes = profile.ops(by="shape").filter(name="add").select("shape", "true_ns").rows()
    assert shapes == [("[[9], []]", 30 * US), ("[[2, 3], []]", 10 * US)]
