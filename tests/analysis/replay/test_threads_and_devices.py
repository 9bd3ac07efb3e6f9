"""Predictions and verdicts where one process has several threads or devices."""

import pytest

import truelap
from support.onnx_models import node, profile_file, run
from support.traces import PID, US, Trace, note_kinds
from truelap.api.profile import Profile
from truelap.model.recording import side_by_side


def predicted(profile, **change):
    return profile.what_if(**change).to_dict()["predicted_ns"] / US


def workers(main_resumes=9100):
    """Two threads each run a kernel and read its result, while the main thread does nothing."""
    trace = Trace()
    for at in range(0, 100_000, 20_000):
        trace.scope(f"ProfilerStep#{at}", at, at + 20_000).op("scatter", at, at + 10)
        for tid, op, end in ((201, "aten::mm", 9000), (202, "aten::relu", 3000)):
            trace.launch(op, at + 100, (at + 110, at + end), tid=tid, stream=tid, name=op[6:])
            trace.sync("aten::item", at + 110, at + end, tid=tid)
        trace.op("gather", at + main_resumes, at + 20_000)
    return trace.load()


def test_the_main_thread_waits_for_the_slowest_thread_that_launches():
    profile = workers()
    assert predicted(profile, scale={"aten::mm": 0.5}) == 20_000 - 8890 / 2
    assert predicted(profile, scale={"aten::mm": 0}) == 20_000 - 6000
    assert predicted(profile, scale={"aten::relu": 0}) == 20_000
    assert profile.critical_path()["name"].to_list()[:2] == ["gather", "mm"]


def test_a_main_thread_that_resumes_much_later_was_not_waiting():
    assert predicted(workers(main_resumes=15_000), scale={"aten::mm": 0.5}) == 20_000


def test_a_bookkeeping_thread_does_not_hold_the_end_of_the_recording():
    trace = Trace().launch("aten::mm", 0, (10, 10_010)).sync("aten::item", 10, 10_010)
    trace.scope("poll", 9000, 9001, tid=PID + 1).scope("unmap", 10_100, 10_200, tid=PID + 2)
    profile = trace.load()
    assert predicted(profile, scale={"aten::mm": 0.5}) == 5200
    assert profile.critical_path()["name"][0] == "k"
    assert profile.critical_path()["ns"].sum() == profile.to_dict()["wall_ns"]


@pytest.mark.parametrize(
    ("stages", "words"),
    [
        (2, "That leaves out the 50% in which it waits for another device."),
        (5, "The devices take turns: the busiest waits for others in 80% of the time."),
    ],
)
def test_waiting_for_another_device_is_not_unrecorded_work(stages, words):
    trace, step = Trace(), 4000 * stages + 30
    for at in range(0, 4 * step, step):
        for device in range(stages):
            start, longer = at + 10 + 4000 * device, 20 * (device == stages - 1)
            runs = (start, start + 4000 + longer)
            trace.launch(f"stage{device}", at + 10 * device, runs, device=device)
        trace.scope(f"ProfilerStep#{at}", at, at + step).sync("aten::item", at + 100, at + step)
    profile = trace.load()
    assert predicted(profile, scale={"stage0": 0.5}) == step - 2000
    assert words in profile.to_dict()["summary"]
    assert "unrecorded" not in note_kinds(profile)


def test_a_busy_device_whose_host_sets_the_pace_gets_advice_about_the_host():
    trace = Trace()
    for at in range(0, 20_000, 100):
        trace.launch("aten::mm", at, (at + 8, at + 83), name="sgemm")
    profile = trace.load()
    assert predicted(profile, scale={"matmul": 0.5}) > 19_900
    assert profile.to_dict()["bound"] == "compute"
    assert "Try: launch fewer, larger kernels" in profile.to_dict()["summary"]


def test_events_of_no_length_blame_no_device():
    summary = Trace().op("aten::mm", 5, 5).load().to_dict()["summary"]
    assert summary == "This recording cannot tell what limits the program: its events take no time."


def test_a_models_runtime_is_not_python(tmp_path):
    events = [
        it for at in range(0, 500, 100) for it in (run(at, 90), node("n", "Gemm", at + 60, 20))
    ]
    profile = truelap.load(profile_file(tmp_path, events))
    assert profile.critical_path()["name"].to_list() == ["[between operators]", "Gemm"]
    assert profile.what_if().to_dict()["change"] == "Gemm 2x faster"


def test_each_window_is_replayed_and_the_time_between_them_is_not():
    def window(at):
        trace = Trace().launch("aten::mm", at, (at + 10, at + 4010))
        return trace.sync("aten::item", at + 10, at + 4010).load()._analysis.recording

    profile = Profile()._fill(side_by_side([window(0), window(1_000_000)]))
    assert profile.critical_path()["ns"].sum() == 8020 * US
    assert predicted(profile, scale={"aten::mm": 0.5}) == 4020
