"""The budget, the bound and steps' elapsed times: on paper, on the cases, and on real traces."""

import json
import re

import pytest

import truelap
from support.traces import US, Trace, assert_balanced, by_name, note_kinds, replayed_graphs

MS = 1000


def parts(profile, row=0):
    found = profile.budget().drop("rank", "device").row(row, named=True)
    return {key.removesuffix("_ns"): ns / US for key, ns in found.items() if ns}


def test_each_instant_goes_to_the_first_part_that_fits():
    trace = Trace().scope("load data", 0, 100).op("dynamo", 100, 300).launch("mm", 400, (420, 1000))
    trace.launch("c10d::allreduce_", 410, (900, 1200), name="ncclKernel", stream=8)
    trace.launch("to", 420, (1100, 1500), cat="gpu_memcpy", stream=9).launch(
        "mm", 430, (4000, 4100)
    )
    assert parts(trace.load()) == {
        "input": 100,
        "compile": 200,
        "host": 108,
        "queued": 12,
        "compute": 580 + 100,
        "communication": 200,
        "transfer": 300,
        "unrecorded": 2500,
    }


def test_each_device_has_a_row_and_the_busiest_gives_the_verdict():
    profile = Trace().launch("a", 0, (8, 20)).launch("b", 10, (18, 1000), device=1).load()
    assert (parts(profile, 0), parts(profile, 1)) == (
        {"compute": 12, "host": 988},
        {"compute": 982, "host": 18},
    )
    assert profile.to_dict()["bound"] == "compute"


def test_without_a_device_operators_are_the_compute():
    trace = Trace().scope("get_batch", 0, 100).op("stack", 50, 90).op("mm", 100, 400)
    profile = trace.scope("gloo:all_reduce", 300, 600, tid=2).op("add_", 900, 1000).load()
    assert profile.budget()["device"].to_list() == [None]
    assert parts(profile) == {"input": 100, "compute": 400, "communication": 200, "host": 300}


@pytest.mark.parametrize(("kernel_ends", "bound"), [(708, "compute"), (707, "host")])
def test_seventy_percent_is_compute_bound(kernel_ends, bound):
    trace = Trace().launch("mm", 0, (8, kernel_ends)).op("python", 990, 1000)
    assert trace.load().to_dict()["bound"] == bound


def no_kernels():
    trace = Trace().op("mm", 0, 100)
    trace.call("cudaLaunchKernel", 10, 20)
    return trace


@pytest.mark.parametrize(
    "trace",
    [
        no_kernels(),
        Trace().op("aten::cudnn_convolution", 0, 100),
        Trace().scope("no operators", 0, 100),
        Trace().launch("mm", 0, (9000, 10_000)),
        Trace().work(None, 0, 10).work(None, 500, 510),
    ],
)
def test_a_trace_that_cannot_tell_says_so(trace):
    data = trace.load().to_dict()
    assert (data["bound"], data["findings"]) == ("unknown", [])
    assert "-bound" not in data["summary"]
    assert_balanced(data)


def test_warm_up_steps_do_not_decide_the_bound():
    trace = Trace().scope("ProfilerStep#0", 0, 50 * MS).op("dynamo", 0, 50 * MS)
    for step, at in enumerate(range(50 * MS, 54 * MS, MS), start=1):
        trace.scope(f"ProfilerStep#{step}", at, at + MS).launch("mm", at, (at + 8, at + MS))
    data = trace.load().to_dict()
    assert (data["bound"], data["budget"][0]["compile_ns"]) == ("compute", 50e6)
    assert "a step takes 1.00 ms" in data["summary"]
    assert "the steady state, which is 7% of the recording's 54.0 ms" in data["summary"]


def test_a_step_lasts_until_its_work_is_done_and_the_first_starts_when_the_device_is_free():
    trace = Trace().work(None, 0, 500)
    for step, at in enumerate((0, 100, 200)):
        done = 500 + 1000 * step
        trace.scope(f"ProfilerStep#{step}", at, at + 100).launch("mm", at, (done, done + 300))
        trace.op("MmBackward0", at + 20, at + 40, tid=2)
        trace.launch("mm", at + 22, (done + 300, done + 900), tid=2)
        trace.scope("Optimizer.step#SGD.step", at + 50, at + 90)
        trace.launch("add_", at + 60, (done + 900, done + 1000))
    columns = ("elapsed", "time", "device_forward", "device_backward", "device_optimiser")
    steps = trace.load().steps().select(f"{name}_ns" for name in columns) / US
    assert steps.rows() == [(1000, 100, 300, 600, 100)] * 3


def test_every_kineto_trace_gives_the_expected_budget_and_steps(shared):
    expected = json.loads((shared / "traces/expected_budget.json").read_text())
    assert expected
    for name, want in expected.items():
        data = truelap.load(shared / "traces" / name).to_dict()
        assert [it["elapsed_ns"] for it in data["steps"][1:]] == want["elapsed_ns_after_first_step"]
        [row] = data["budget"]
        row["starved_ns"] = row["input_ns"] + row["compile_ns"] + row["host_ns"]
        for part, ns in want["budget"][str(row["device"])].items():
            assert row[part] == pytest.approx(ns, abs=0.03 * want["wall_ns"]), (name, part)


@pytest.fixture
def case(shared):
    return lambda name: truelap.load(next((shared / "cases/traces").glob(f"{name}*")))


@pytest.mark.parametrize(
    ("name", "bound", "step", "kinds"),
    [
        ("full_queue", "compute", "98.8 ms", []),
        ("backlog", "compute", "10.0 ms", []),
        ("starved_20us", "host", "20.0 ms", ["launch-bound"]),
        ("starved_21us", "host", "20.0 ms", ["launch-bound"]),
        ("graph_gaps", "compute", "2.81 ms", ["kernel-gaps"]),
        ("hidden_all_reduce", "compute", "10.0 ms", []),
        ("peer_wait", "communication", "10.0 ms", ["straggler", "communication"]),
    ],
)
def test_the_cases_verdicts(case, name, bound, step, kinds):
    data = case(name).to_dict()
    assert data["summary"].startswith(f"{bound.title()}-bound: a step takes {step}")
    assert (data["bound"], [it["kind"] for it in data["findings"]]) == (bound, kinds)


@pytest.mark.parametrize(
    "name",
    [
        "hidden_all",
        "other_gpu",
        "device_clock_early",
        "device_clock_late_15",
        "device_clock_late_2",
    ],
)
def test_the_cases_blame(case, name):
    profile = case(name)
    ops = profile.ops()
    assert by_name(ops)["aten::mm"]["true_ns"] > 0.98 * ops["true_ns"].sum()
    assert ("device-clock" in note_kinds(profile)) == name.startswith("device_clock")


def test_the_cases_figures(case, shared):
    assert case("backlog").budget()["unrecorded_ns"][0] == pytest.approx(59e6, rel=0.001)
    assert case("peer_wait").ranks()["peer_wait_ns"].to_list() == [20 * 8e6, 0]
    pair = shared / "cases/traces/host_runs_ahead"
    change = truelap.diff(pair / "before.json.gz", pair / "after.json.gz").to_dict()
    assert (change["verdict"], change["ratio"]) == ("slower", pytest.approx(2, rel=0.01))


def without_launches(busy_ms, *, with_steps):
    trace = Trace()
    for step in range(10):
        at = 10 * MS * step
        trace.work(step + 1, at, at + busy_ms * MS)
        if with_steps:
            trace.scope(f"ProfilerStep#{step}", at, at + 10 * MS)
    return trace.load()


@pytest.mark.parametrize("with_steps", [False, True])
def test_without_launches_the_verdict_must_hold_whatever_kept_the_device_idle(with_steps):
    idle, busy = (without_launches(ms, with_steps=with_steps) for ms in (6, 8))
    assert (idle.to_dict()["bound"], busy.to_dict()["bound"]) == ("unknown", "compute")
    assert re.search(r"the device is idle in 3[678]% of it", idle.to_dict()["summary"])
    assert re.search(r"the device computes in 8[02]% of it", busy.to_dict()["summary"])
    assert "Only less device work" not in busy.to_dict()["summary"]
    assert "Device work by device time" in idle.render()
    assert not idle.to_dict()["critical_path"]
    assert note_kinds(idle) == ["launch-not-recorded"]


def test_work_that_outlasts_the_host_is_noted():
    trace = Trace().launch("mm", 0, (20, 900 * MS)).op("add", 100, 100 * MS)
    [note] = trace.load().to_dict()["notes"][:1]
    assert "worked for 800 ms after the host's last event" in note["message"]


@pytest.mark.parametrize(("is_lost", "bound"), [(False, "compute"), (True, "unknown")])
def test_there_is_no_verdict_where_only_the_graphs_kernels_were_lost(is_lost, bound):
    profile = replayed_graphs(is_lost=is_lost).load()
    assert profile.to_dict()["bound"] == bound
    assert ("no-device-work" in note_kinds(profile)) == is_lost
