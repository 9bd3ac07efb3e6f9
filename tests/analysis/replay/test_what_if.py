"""Each change on small traces whose right answer can be worked out by hand."""

import json

import pytest

import truelap
from support.traces import PID, US, Trace, note_kinds
from truelap import TruelapError

STEPS = 5
LOADER = "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"


def training(load=3000, kernel=4000, sync=True):
    """Each step loads, launches one matmul in `forward`, and reads its result."""
    trace, now = Trace(), 0
    for number in range(STEPS):
        at = now + load
        trace.scope(LOADER, now, at).scope("forward", at, at + 10)
        trace.launch("aten::mm", at, (at + 10, at + 10 + kernel), name="void ampere_sgemm<4>(int)")
        end = at + 10 + (kernel if sync else 0)
        if sync:
            trace.sync("aten::item", at + 10, end)
        trace.scope(f"ProfilerStep#{number}", now, end)
        now = end
    return trace


def predicted(trace, **change):
    return trace.load().what_if(**change).to_dict()["predicted_ns"] / US


@pytest.mark.parametrize(
    ("change", "us"),
    [
        ({"remove": ["input"]}, 4010),
        ({"remove": "input"}, 4010),
        ({"remove": ["waits"]}, 4000),
        ({"remove": ["communication"]}, 7010),
        ({"scale": {"aten::mm": 1}}, 7010),
        ({"scale": {"aten::mm": 2}}, 11010),
        ({"scale": {"aten::mm": 0.5}, "remove": ["waits"]}, 3010),
        ({"scale": {"aten::mm": 0.5, "forward": 0.5}}, 4010),
        ({"scale": {"enumerate(DataLoader)*": 0.5}}, 5510),
    ],
)
def test_changes_alone_and_together(change, us):
    assert predicted(training(), **change) == us


@pytest.mark.parametrize(
    "name", ["aten::mm", "aten::m?", "matmul", "forward", "ampere_sgemm", "*sgemm*"]
)
def test_an_operator_class_scope_or_kernel_names_the_same_work(name):
    assert predicted(training(), scale={name: 0.5}) == 5010


def test_the_json_has_the_contracts_keys_and_the_new_bound():
    data = training().load().what_if(remove=["input"]).to_dict()
    assert (data["per"], data["measured_ns"], data["replayed_ns"]) == ("step", 7010_000, 7010_000)
    assert (data["ratio"], data["bound"]) == (4010 / 7010, "compute")
    assert [note["kind"] for note in data["notes"]] == ["profiled"]


def test_a_change_of_nothing_keeps_the_bound_where_a_synchronize_launches():
    """As JAX's dispatch does when it blocks. Its work must not lose its launch in the replay."""
    trace = Trace().op("first", 0, 10).scope("data", 10, 9000).op("f", 9000, 10_000)
    trace.work(trace.call("cudaStreamSynchronize", 9000, 10_000), 9010, 9990)
    assert trace.load().what_if(scale={"f": 1}).to_dict()["bound"] == "input"


def test_hidden_work_gains_nothing():
    assert predicted(training(kernel=2000, sync=False), scale={"matmul": 0.5}) == 3010


def test_with_no_change_the_usual_ones_are_ranked():
    assert training(load=6000).load().what_if().render().splitlines()[:9] == [
        "A step takes 10.0 ms. Without input waits, it would take 4.01 ms (-60%), then",
        "compute-bound.",
        "",
        "Each change alone",
        "change                predicted    by               limit",
        "without input waits     4.01 ms  -60%  then compute-bound",
        "without waits           6.01 ms  -40%   still input-bound",
        "matmul 2x faster        8.01 ms  -20%   still input-bound",
        "without launch costs    10.0 ms    0%   still input-bound",
    ]


def test_launches_go_but_the_hosts_own_work_stays():
    trace = Trace().op("aten::sort", 0, 2000)
    for at in range(3000, 8000, 50):
        trace.launch("aten::add", at, (at + 8, at + 18))
    result = trace.load().what_if(remove=["launches"]).to_dict()
    assert result["per"] == "recording"
    assert result["predicted_ns"] == pytest.approx((3000 + 100 * 10) * US, rel=0.005)


def test_a_synchronize_that_found_the_device_idle_holds_a_faster_host():
    trace = Trace()
    for at in range(0, 50_000, 10_000):
        trace.launch("aten::mm", at, (at + 8, at + 3008)).scope("data", at + 10, at + 5000)
        trace.sync("aten::item", at + 5000, at + 5001).op("log", at + 5001, at + 10_000)
    assert predicted(trace, remove=["input"]) == pytest.approx(5 * 8008, rel=0.001)


def test_so_does_a_wait_for_an_event_but_only_for_the_work_before_that():
    trace = Trace()
    for at in range(0, 50_000, 10_000):
        trace.launch("aten::mm", at, (at + 8, at + 3008)).call("cudaEventRecord", at + 10, at + 11)
        trace.launch("aten::mm", at + 20, (at + 3008, at + 4008)).scope("data", at + 30, at + 5000)
        trace.call("cudaEventSynchronize", at + 5000, at + 5001)
        trace.op("log", at + 5001, at + 10_000)
    assert predicted(trace, remove=["input"]) == pytest.approx(5 * 8008, rel=0.001)


def test_the_main_thread_waits_for_the_autograd_thread():
    trace = Trace().op("forward", 0, 1000).op("optimiser", 5000, 6000)
    trace.op("autograd::engine::evaluate_function: MmBackward0", 1000, 5000, tid=PID + 1)
    assert predicted(trace, scale={"*MmBackward0": 0.25}) == 3000
    assert predicted(trace, scale={"forward": 0}) == 5000


def test_with_no_device_a_class_is_its_operators():
    assert (
        predicted(Trace().op("aten::mm", 0, 800).op("x", 800, 1000), scale={"matmul": 0.5}) == 600
    )


def test_ranks_meet_at_collectives_on_the_host(tmp_path):
    """Rank 1 computes 3 ms longer, so speeding up rank 0 gains nothing. Their clocks disagree."""
    for rank, (work, clock) in enumerate([(2000, 0), (5000, 700)]):
        trace = Trace(distributedInfo={"rank": rank})
        for at in range(clock, 30_000, 6000):
            trace.scope(f"ProfilerStep#{at // 6000}", at, at + 6000).op(
                f"work{rank}", at, at + work
            )
            trace.scope("gloo:all_reduce", at + work, at + 5900, tid=PID + 1)
        trace.write(tmp_path / f"{rank}.json")
    job = truelap.load(tmp_path)
    steps = [
        job.what_if(**change).to_dict()["predicted_ns"] / US
        for change in (
            {"scale": {"work0": 0}},
            {"scale": {"work1": 0}},
            {"remove": "communication"},
        )
    ]
    assert steps == pytest.approx([6000, 3000, 5100], abs=1)
    assert job.critical_path()["name"][0] == "work1"
    straggler = job.findings().filter(kind="straggler").row(0, named=True)
    assert straggler["gain_ns"] == pytest.approx(5 * 3000 * US, rel=0.01)
    assert "a step would go from 6.00 ms to 3.00 ms" in straggler["message"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"scale": {"aten::nm": 0.5}}, "matches 'aten::nm'; the nearest are aten::mm"),
        ({"scale": {"zzz*": 0.5}}, "matches 'zzz\\*'"),
        ({"scale": {"convolution": 0.5}}, "matches 'convolution'"),
        ({"scale": {"aten::mm": -1}}, "cannot scale 'aten::mm' by -1"),
        ({"scale": {"aten::mm": float("nan")}}, "cannot scale"),
        ({"scale": {"aten::mm": "half"}}, "cannot scale"),
        ({"scale": "aten::mm"}, "give names and factors"),
        ({"remove": ["syncs"]}, "choose from waits, input, launches, communication"),
    ],
)
def test_a_bad_change_is_a_clear_error(change, message):
    with pytest.raises(TruelapError, match=message):
        training().load().what_if(**change)


def test_removing_what_is_not_there_says_so():
    assert note_kinds(training().load().what_if(remove=["communication"]))[0] == "no-change"


def backlog():
    return Trace().launch("aten::mm", 0, (9000, 10_000)).sync("aten::item", 10, 10_000)


def lost_kernels():
    trace = Trace()
    for at in range(0, 1000, 100):
        trace.call("cudaLaunchKernel", at, at + 5)
    return trace.launch("aten::mm", 1000, (1010, 9000))


def no_kernels():
    trace = Trace().op("aten::mm", 0, 10)
    trace.call("cudaLaunchKernel", 2, 8)
    return trace


@pytest.mark.parametrize(
    ("trace", "reason"),
    [
        (backlog, "the device ran work that is not in it"),
        (lost_kernels, "the work of 91% of its launches was not recorded"),
        (no_kernels, "none of its work was recorded"),
    ],
)
def test_no_figure_is_given_where_much_is_unrecorded(trace, reason):
    profile = trace().load()
    result = profile.what_if(remove=["launches"])
    assert [result.to_dict()[key] for key in ("predicted_ns", "ratio", "bound")] == [None] * 3
    assert reason in " ".join(result.render().split())
    assert profile.findings()["gain_ns"].is_null().all()


def test_no_figure_is_given_where_the_replay_is_off(monkeypatch):
    """The replay does depend on its edges: without the waits it is far too short."""
    from truelap.analysis.replay import graph, links

    solve = graph.Graph.solve

    def without_waits(self, step, delay):
        delay[self.why == links.Why.WAIT] = float("-inf")
        return solve(self, step, delay)

    monkeypatch.setattr(graph.Graph, "solve", without_waits)
    profile = training().load()
    data = profile.what_if(remove=["input"]).to_dict()
    assert (data["replayed_ns"], data["predicted_ns"]) == (4000 * US, None)
    assert "over 5% from the measured 7.01 ms" in data["summary"]
    assert "No gain can be predicted" in profile.render()


def test_findings_come_by_gain_and_say_what_a_step_would_take():
    findings = training(load=6000).load().findings()
    assert findings["kind"].to_list() == ["input-bound", "hidden-wait"]
    assert findings["gain_ns"].to_list() == [5 * 6000 * US, 4 * 4000 * US]
    assert "a step would go from 10.0 ms to 4.01 ms." in findings["message"][0]


def test_a_hidden_wait_that_gains_nothing_explains_but_gives_no_advice():
    [message] = training(load=10, kernel=30_000).load().findings()["message"]
    assert message.startswith("aten::item only looks slow")
    assert message.endswith("Fixing it would save under 1%.")


def test_the_critical_path_leaves_out_what_overlaps():
    def path(trace):
        return {(name, side): ns / US for name, side, ns in trace.load().critical_path().rows()}

    serial = path(training())
    assert list(serial)[:2] == [("void ampere_sgemm<4>(int)", "device"), (f"[in {LOADER}]", "host")]
    assert sum(serial.values()) == 5 * 7010
    assert path(training(kernel=2000, sync=False))["void ampere_sgemm<4>(int)", "device"] == 2000


def test_a_path_of_many_slices_is_named_by_samples(monkeypatch):
    exact = training().load().critical_path()
    monkeypatch.setattr("truelap.analysis.replay.critical_path._MAX_SLICES", 0)
    sampled = training().load().critical_path()
    assert sampled["ns"].sum() == exact["ns"].sum()
    assert sampled["ns"].to_list()[:2] == pytest.approx(exact["ns"].to_list()[:2], rel=0.001)


def test_the_export_draws_the_path_and_reads_back_without_it(tmp_path):
    profile, file = training().load(), tmp_path / "out.trace.json"
    profile.save(file)
    events = json.loads(file.read_text())["traceEvents"]
    drawn = [event for event in events if event.get("cat") == "critical_path"]
    assert sum(event["dur"] for event in drawn) == 5 * 7010
    assert {event["args"]["side"] for event in drawn} == {"host", "device"}
    assert truelap.load(file).to_dict() == profile.to_dict()


@pytest.mark.parametrize("suffix", [".json", ".csv", ".md", ".html"])
def test_a_prediction_saves_like_any_result(tmp_path, suffix):
    training().load().what_if().save(tmp_path / f"out{suffix}")
    assert "without input waits" in (tmp_path / f"out{suffix}").read_text()
