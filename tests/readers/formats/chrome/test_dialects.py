import json

import pytest

from support.traces import Trace, hidden_wait, load_bytes, micros, note_kinds


def load_events(events):
    return load_bytes(json.dumps(events).encode())


def test_the_categories_of_2021_read_like_todays():
    old = {"cpu_op": "Operator", "cuda_runtime": "Runtime", "kernel": "Kernel"}
    trace = hidden_wait()
    for event in trace.events:
        event["tid"] = "stream 7" if event["cat"] == "kernel" else str(event["tid"])
        event["cat"] = old[event["cat"]]
    assert trace.load().to_dict()["ops"] == hidden_wait().load().to_dict()["ops"]


def test_steps_optimisers_and_loaders_are_scopes_even_when_called_operators():
    trace = Trace().op("ProfilerStep#3", 0, 100).op("Optimizer.step#SGD.step", 10, 30)
    assert micros(trace.op("enumerate(DataLoader)#_Iter.__next__", 50, 80).load()) == {
        "[in ProfilerStep]": 50,
        "[in enumerate(DataLoader)#_Iter.__next__]": 30,
        "[in Optimizer.step#SGD.step]": 20,
    }


def test_device_side_markers_are_not_work_and_other_devices_have_their_own_key():
    trace = Trace().op("a", 0, 10, stream=0)
    for category in ("cuda_sync", "gpu_user_annotation", "mtia_ccp_events"):
        trace.add(category, "x", 0, 50, pid=0, tid=7)
    data = trace.load().to_dict()
    counts = {kind: total["count"] for kind, total in data["device_work"].items()}
    assert counts == {"kernel": 0, "memcpy": 0, "memset": 0, "mtia_ccp_events": 1}
    assert len(data["threads"]) == 1


def test_launches_without_kernels_get_a_note():
    trace = Trace()
    trace.call("cudaLaunchKernel", 0, 5)
    assert note_kinds(trace.load()) == ["no-device-work"]


def test_compiling_is_one_row_and_its_traced_operators_are_not_calls():
    trace = Trace().op("_compile.compile_inner (dynamo_timed)", 0, 900).op("aten::mm", 5, 800)
    trace.op("inner (dynamo_timed)", 810, 820).op("aten::mm", 900, 910)
    assert micros(trace.load()) == {"[compile]": 900, "aten::mm": 10}


def test_epoch_times_keep_their_nanoseconds():
    text = b"""[{"ph": "X", "name": "a", "ts": 1700000000000000.001, "dur": 0.002},
                {"ph": "X", "name": "b", "ts": 1700000000000000.004, "dur": 1}]"""
    assert load_bytes(text).spans().select("start_ns", "end_ns").rows() == [
        (1700000000000000001, 1700000000000000003),
        (1700000000000000004, 1700000000000001004),
    ]


def test_the_base_time_is_added_wherever_it_stands():
    event = {"ph": "X", "cat": "cpu_op", "name": "a", "pid": 1, "tid": 1, "ts": 2.5, "dur": 1}
    profile = load_events({"traceEvents": [event], "baseTimeNanoseconds": 10**18})
    assert profile.spans()["start_ns"].to_list() == [10**18 + 2500]


def test_begin_and_end_events_pair_up_by_thread_and_strays_are_counted():
    def mark(phase, time, name=None, tid=1):
        return {"ph": phase, "name": name, "pid": 1, "tid": tid, "ts": time}

    profile = load_events(
        [
            *(mark("E", 0), mark("B", 1, "outer"), mark("B", 2, "other", tid=2)),
            *(mark("B", 3, "inner"), mark("E", 5), mark("E", 6, tid=2), mark("E", 11)),
            mark("B", 20, "never ends"),
        ]
    )
    assert micros(profile) == {"outer": 8, "other": 4, "inner": 2}
    assert "Left out 2 events with a begin but no end" in str(profile)


@pytest.mark.parametrize("odd", [{"args": None}, {"args": []}, {"ts": "5"}, {"pid": None}])
def test_odd_but_harmless_values_are_read(odd):
    event = {"ph": "X", "name": "a", "pid": 1, "tid": 1, "ts": 5, "dur": 7}
    assert micros(load_events([event | odd])) == {"a": 7}


def test_a_legacy_trace_counts_nested_device_ranges_once():
    def pair(name, start, end):
        event = {"name": name, "ph": "X", "ts": start, "dur": end - start, "args": {}}
        return [
            event | {"pid": "CPU functions", "tid": 1},
            event | {"pid": "CUDA functions", "tid": 0},
        ]

    profile = load_events([*pair("aten::linear", 0, 100), *pair("aten::addmm", 10, 90)])
    assert micros(profile) == {"aten::addmm": 80, "aten::linear": 20}
    assert micros(profile, "device_ns") == {"aten::addmm": 80}
    assert note_kinds(profile) == ["legacy"]
