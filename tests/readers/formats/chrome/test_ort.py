import json

import polars as pl
import pytest

import truelap
from support.onnx_models import (
    CPU,
    CUDA,
    WEBGPU,
    balances,
    by_name,
    event,
    node,
    notes_of,
    profile_file,
    run,
)

US = 1000


def read(folder, events):
    data = truelap.load(profile_file(folder, events)).to_dict()
    assert balances(data)
    return data


def steady(count, stalls=None, takes=None):
    """Runs in which MatMul takes 500 µs and Relu 10, but for some stalls in Relu."""
    for place in range(count):
        start, relu = 1000 + place * 100_000, (stalls or {}).get(place, 10)
        shape = [("float", [(takes or {}).get(place, 4), 8])]
        yield node("mm", "MatMul", start + 5, 500, takes=shape)
        yield node("relu", "Relu", start + 510, relu, takes=shape)
        yield run(start, 520 + relu)


def test_operators_are_node_types_and_creation_is_apart(tmp_path):
    data = read(tmp_path, steady(3))
    assert [(op["name"], op["calls"], op["true_ns"]) for op in data["ops"]] == [
        ("MatMul", 3, 1500 * US),
        ("Relu", 3, 30 * US),
    ]
    expected = {"op": "MatMul", "provider": CPU, "calls": 3, "self_ns": 1500 * US}
    assert data["nodes"][0].items() >= (expected | {"name": "mm", "inputs": "float[4,8]"}).items()
    assert data["sessions"][0].items() >= {"creation_ns": 90 * US, "runs": 3}.items()
    assert data["fallbacks"] == data["notes"] == []
    assert "onnx" not in data


def test_the_fences_of_old_versions_are_no_calls(tmp_path):
    events = [
        event("Node", "mm_fence_before", 100, 0, op_name="MatMul"),
        event("Node", "mm_kernel_time", 101, 40, op_name="MatMul", graph_index="3", provider=CPU),
        event("Node", "mm_fence_after", 142, 1, op_name="MatMul"),
        run(99, 50),
    ]
    [op] = read(tmp_path, events)["ops"]
    assert (op["name"], op["calls"], op["true_ns"]) == ("MatMul", 1, 40 * US)


def test_a_body_counts_once_and_its_names_stay_apart(tmp_path):
    events = [
        node("MatMul_0", "MatMul", 100, 10),
        node("MatMul_0", "MatMul", 121, 20),
        node("MatMul_0", "MatMul", 152, 20),
        node("If_0", "If", 150, 25),
        node("Loop_1", "Loop", 120, 60),
        run(99, 90),
    ]
    data = read(tmp_path, events)
    assert {it["name"]: it["self_ns"] // US for it in data["nodes"]} == {
        "MatMul_0": 10,
        "Loop_1/MatMul_0": 20,
        "Loop_1/If_0/MatMul_0": 20,
        "If_0": 5,
        "Loop_1": 15,
    }
    assert data["node_counts"]["MatMul"] == 3


@pytest.mark.parametrize("stalled", [0, 4])
def test_a_stalled_run_does_not_reorder_the_ranking(tmp_path, stalled):
    data = read(tmp_path, steady(8, {stalled: 50_000}))
    assert [(op["name"], op["calls"]) for op in data["ops"]] == [("MatMul", 7), ("Relu", 7)]
    assert "50.5 ms" in notes_of(data)["stalled"]


def test_a_slow_run_on_larger_inputs_is_no_stall(tmp_path):
    data = read(tmp_path, steady(8, {4: 50_000}, takes={4: 4000}))
    assert (data["ops"][0]["name"], data["ops"][0]["calls"]) == ("Relu", 8)


def test_too_few_runs_to_judge_keep_the_first_with_a_note(tmp_path):
    data = read(tmp_path, steady(3, {0: 50_000}))
    assert data["ops"][0]["calls"] == 3
    assert "MatMul took longest" in notes_of(data)["first-run"]


def test_cuda_kernels_take_the_wait_from_the_copy(tmp_path):
    def kernel(name, ts, dur, op):
        return event("Kernel", name, ts, dur, pid=-1, tid=-1, op_name=op, stream="7")

    events = [
        node("conv", "Conv", 100, 10, CUDA),
        kernel("winograd", 108, 900, "Conv"),
        node("Memcpy", "MemcpyToHost", 110, 910, CUDA),
        kernel("MemcpyDeviceToHost", 1010, 5, "MemcpyToHost"),
        node("nms", "NonMaxSuppression", 1020, 30),
        run(100, 950),
    ]
    data = read(tmp_path, events)
    ops, fallbacks = by_name(data["ops"]), by_name(data["fallbacks"])
    assert (ops["Conv"]["true_ns"], ops["Conv"]["device_ns"]) == (908 * US, 900 * US)
    assert ops["MemcpyToHost"]["waited_ns"] == 898 * US
    assert data["device_work"]["memcpy"] == {"count": 1, "ns": 5 * US}
    assert fallbacks.keys() == {"Conv", "NonMaxSuppression"}
    assert fallbacks["Conv"]["accelerated_ns"] == 900 * US
    fell = fallbacks["NonMaxSuppression"]
    assert (fell["fallback_calls"], fell["fallback_ns"]) == (1, (30 + 12) * US)


def test_webgpu_work_is_found_by_name_and_moved_to_the_hosts_clock(tmp_path):
    events = []
    for start in (5000, 6000):
        events += [
            node("mm", "MatMul", start, 10, WEBGPU),
            node("Relu_1", "Relu", start + 10, 5, WEBGPU),
        ]
        events.append(run(start, 500))
    for start in (0, 1000):
        programs = [
            ("mm&MatMul&Pack", 0, 100),
            ("mm&MatMul&MatMul", 100, 300),
            ("&Relu&Relu", 400, 20),
        ]
        events += [event("Api", it, start + ts, dur, pid=-1, tid=-1) for it, ts, dur in programs]
    data = read(tmp_path, events)
    ops = by_name(data["ops"])
    assert (ops["MatMul"]["device_ns"], ops["Relu"]["device_ns"]) == (800 * US, 40 * US)
    assert ops["MatMul"]["true_ns"] == 2 * (10 + 385) * US
    assert "5.00 ms" in notes_of(data)["device-clock"]


def test_without_device_events_times_are_called_enqueue_times(tmp_path):
    data = read(tmp_path, [node("mm", "MatMul", 100, 10, CUDA), run(100, 5000)])
    assert "only enqueue times" in notes_of(data)["enqueue-only"]
    assert by_name(data["ops"])["[wait for outputs]"]["true_ns"] == 4990 * US


def test_a_synchronous_provider_needs_no_such_note(tmp_path):
    events = [node("all", "Fused", 100, 10, "OpenVINOExecutionProvider"), run(100, 20)]
    assert read(tmp_path, events)["notes"] == []


def test_shape_bookkeeping_is_marked_and_is_no_fallback(tmp_path):
    sizes, ids = [("int64", [2])], [("int64", [4, 128])]
    events = [
        node("shape", "Shape", 100, 1, gives=sizes),
        node("rows", "Gather", 102, 1, takes=sizes),
        node("mask", "Cast", 104, 1, takes=ids),
        node("mm", "MatMul", 106, 1, CUDA),
        run(99, 10),
    ]
    rows = by_name(read(tmp_path, events)["fallbacks"])
    assert {name: row["fallback_calls"] for name, row in rows.items()} == {
        **dict.fromkeys(["Shape", "Gather", "MatMul"], 0),
        "Cast": 1,
    }
    assert "shape bookkeeping" in rows["Gather"]["reasons"][0]


def test_the_runtimes_cap_is_noted(tmp_path):
    events = [
        *steady(1),
        node("mm", "MatMul", 9000, 5),
        event("Session", "profile_truncated", 9005, 0),
    ]
    assert "cap on events" in notes_of(read(tmp_path, events))["cut-off"]


def test_a_session_that_never_ran_says_so(tmp_path):
    assert "never run" in truelap.load(profile_file(tmp_path, [])).render()


def test_odd_arguments_cost_no_node(tmp_path):
    odd = event("Node", "x_kernel_time", 100, 5, input_type_shape=7, output_size="many")
    data = read(tmp_path, [odd, node("mm", "MatMul", 110, 9, CUDA)])
    assert [it["name"] for it in data["nodes"]] == ["mm", "x"]


def test_events_are_flat_and_survive_saving(tmp_path):
    profile = truelap.load(profile_file(tmp_path, steady(8, {4: 50_000})))
    events = profile.events()
    assert events.height == 2 + 8 * 3
    relu = events.filter(op_name="Relu")
    assert relu["output_size"].to_list() == [128] * 8
    assert relu.filter(~pl.col("counted"))["run"].to_list() == [4]
    profile.save(tmp_path / "saved.truelap")
    again = truelap.load(tmp_path / "saved.truelap")
    assert again.events().equals(events)
    assert again.to_dict() == json.loads(profile.render("json"))


def test_two_files_add_up(tmp_path):
    files = [profile_file(tmp_path, steady(2), name) for name in ("a.json", "b.json")]
    data = truelap.load(files).to_dict()
    assert (data["nodes"][0]["calls"], len(data["sessions"])) == (4, 2)


def test_real_profiles_from_webgpu(shared):
    data = truelap.load(shared / "traces/ort/minilm_webgpu_device_events.json.gz").to_dict()
    assert balances(data)
    assert data["device_work"]["kernel"]["count"] == 876
    assert max(data["ops"], key=lambda op: op["device_ns"])["name"] == "MatMul"
    assert "[launch not recorded]" not in by_name(data["ops"])

    data = truelap.load(shared / "traces/ort/split_webgpu.json.gz").to_dict()
    fell = [
        (row["name"], row["fallback_calls"]) for row in data["fallbacks"] if row["fallback_calls"]
    ]
    assert fell == [("Normalizer", 3)]
