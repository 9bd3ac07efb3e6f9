"""The Chrome trace: as JSON, read back by truelap, and in the real Perfetto UI."""

import gzip
import json
import sys
from collections import Counter
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import truelap
from support.browser import perfetto
from support.onnx_models import CUDA, node, profile_file, run
from support.programs import cli, script
from support.traces import Trace, by_name, hidden_wait, load_bytes, micros, note_kinds
from truelap.model.stored.exported import KEY
from truelap.render.formats import chrome

PROGRAM = """
    import jax, jax.numpy as jnp, truelap
    from sklearnex.linear_model import Ridge

    with truelap.lap("first"):
        float(jax.jit(lambda x: (x @ x).sum())(jnp.ones((300, 300))))
        Ridge(positive=True).fit([[0.0], [1.0]], [0.0, 1.0])
"""


def exported(profile, folder, name="out.trace.json", **view):
    profile.save(folder / name, **view)
    return folder / name


def events_of(path, phase="X"):
    return [it for it in json.loads(path.read_bytes())["traceEvents"] if it["ph"] == phase]


def figures(profile):
    return {key: value for key, value in profile.to_dict().items() if key != "metadata"}


def crossing():
    """Spans that partly overlap, on a thread and on a stream, and names that need escaping."""
    trace = hidden_wait().scope('say "hi"\\\n', 50, 500).scope("é\U0001f600", 400, 1200)
    return trace.launch("aten::add", 20, (900, 1050)).op("instant", 1100, 1100)


@pytest.fixture(scope="module")
def ui(browser):
    with perfetto(browser) as opened:
        yield opened


def spans_of(path):
    return [event for event in events_of(path) if event["cat"] != "critical_path"]


def open_whole(ui, path):
    """Perfetto must take every span and every arrow, and complain of nothing."""
    ui.open(path)
    assert ui.import_errors() == []
    counts = ui.query("select (select count(*) from slice), (select count(*) from flow)")
    assert counts == [(len(events_of(path)), len(events_of(path, "s")))]


def test_perfetto_shows_named_tracks_and_both_kinds_of_arrow(ui, tmp_path):
    profile = crossing().load()
    open_whole(ui, exported(profile, tmp_path))
    tracks = ui.query("""
        select slice.name, process.name, thread.name from slice
        join thread_track on track_id = thread_track.id
        join thread using (utid) join process using (upid)""")
    assert ("critical: gemm", "critical path", "critical path") in tracks
    tracks = [track for track in tracks if track[1] != "critical path"]
    assert Counter(name for name, *_ in tracks) == Counter(profile.spans()["name"])
    assert ("gemm", "device 0", "stream 7") in tracks
    assert ("k", "device 0", "stream 7, overlap 1") in tracks
    assert ("aten::mm", "process 100", "main thread 100") in tracks
    arrows = ui.query("""
        select tail.name, head.name from flow
        join slice tail on tail.id = slice_out join slice head on head.id = slice_in""")
    assert {("cudaLaunchKernel", "gemm"), ("gemm", "cudaStreamSynchronize")} <= set(arrows)


def test_live_laps_work_fallbacks_and_processes_share_one_timeline(ui, tmp_path):
    done = cli("run", "--quiet", "-o", "first.truelap", script(tmp_path, PROGRAM), cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    with truelap.profile(quiet=True) as here, truelap.lap("second"):
        pass
    here.save(tmp_path / "second.truelap")
    profile = truelap.load(tmp_path / "*.truelap")
    open_whole(ui, path := exported(profile, tmp_path))
    events = events_of(path)
    first, second, fit = (by_name(events)[name] for name in ("first", "second", "Ridge.fit"))
    kernel = next(event for event in events if event["cat"] == "kernel")
    assert first["ts"] < kernel["ts"] < fit["ts"] < first["ts"] + first["dur"] < second["ts"]
    assert (fit["cat"], fit["pid"]) == ("fallback", first["pid"])
    assert second["pid"] != first["pid"]
    assert figures(truelap.load(path)) == figures(profile)


def test_perfetto_takes_eight_real_ranks(ui, shared, tmp_path):
    open_whole(ui, exported(truelap.load(shared / "traces/param/dlrm_8rank"), tmp_path))


def test_every_public_trace_reads_back_the_same(shared, tmp_path):
    traces = shared / "traces"
    # The few largest add seconds, and nothing that the others lack.
    paths = [path for path in traces.glob("*/*.*") if path.stat().st_size < 500_000]
    assert paths
    for path in [*paths, traces / "param/dlrm_8rank"]:
        profile = truelap.load(path)
        assert figures(truelap.load(exported(profile, tmp_path))) == figures(profile), path


def test_gzip_holds_the_same_trace(tmp_path):
    profile = crossing().load()
    plain, packed = (exported(profile, tmp_path, it) for it in ("a.trace.json", "a.trace.json.gz"))
    assert gzip.decompress(packed.read_bytes()) == plain.read_bytes()
    assert figures(truelap.load(packed)) == figures(profile)


def test_ranks_with_the_same_ids_stay_apart(tmp_path):
    profile = truelap.load([crossing().write(tmp_path / f"rank-{it}.json") for it in range(2)])
    path = exported(profile, tmp_path)
    assert len({event["pid"] for event in spans_of(path)}) == 4
    assert figures(truelap.load(path)) == figures(profile)


def test_onnx_nodes_read_back(tmp_path):
    nodes = [node("first", "Conv", 100, 50, CUDA), node("second", "Relu", 160, 20)]
    profile = truelap.load(profile_file(tmp_path, [*nodes, run(99, 100)]))
    back = truelap.load(exported(profile, tmp_path))
    assert [row["name"] for row in back.to_dict()["nodes"]] == ["first", "second"]
    assert figures(back) == figures(profile)
    assert back.events().equals(profile.events())
    late = truelap.load(exported(profile, tmp_path, range=(55e-6, 1)))
    assert late.events()["node"].to_list() == ["second"]


def test_a_profile_of_nothing_is_valid_json(tmp_path):
    with truelap.profile(quiet=True, only="fallbacks") as profile:
        pass
    assert events_of(exported(profile, tmp_path)) == []


def test_times_since_the_epoch_keep_their_nanoseconds(tmp_path):
    trace = Trace(baseTimeNanoseconds=1_790_000_000_123_456_789)
    profile = trace.op("early", 0.001, 0.008).op("late", 9e9 + 0.125, 9e9 + 0.5).load()
    assert truelap.load(exported(profile, tmp_path)).spans().equals(profile.spans())


@settings(max_examples=25)
@given(st.lists(st.tuples(st.integers(0, 20), st.integers(0, 12)), min_size=1, max_size=25))
def test_no_span_is_lost_and_none_partly_overlaps_on_its_track(tmp_path, spans):
    trace = Trace()
    for start, length in spans:
        trace.scope("scope", start, start + length)
    events = events_of(exported(trace.load(), tmp_path))
    assert sorted(it["dur"] for it in events) == sorted(length for _, length in spans)
    for a in events:
        for b in (it for it in events if it["tid"] == a["tid"]):
            assert not a["ts"] < b["ts"] < a["ts"] + a["dur"] < b["ts"] + b["dur"]


def test_the_export_is_streamed(monkeypatch):
    monkeypatch.setattr(chrome, "_EVENTS_AT_ONCE", 10)
    trace, pieces = Trace(), []
    for start in range(1000):
        trace.op("op", start, start + 1)
    trace.load()._write(".trace.json", SimpleNamespace(write=pieces.append))
    assert max(piece.count(b'"ph":"X"') for piece in pieces) == 10
    assert micros(load_bytes(b"".join(pieces))) == {"op": 1000}


def test_a_range_exports_a_slice_and_says_so(tmp_path):
    trace = Trace().op("before", 0, 100).op("across", 150, 250).op("inside", 250, 300)
    trace.op("after", 400, 500).write(tmp_path / "in.json")
    cli("report", "in.json", "--range", "200us:0.4ms", "-o", "cut.trace.json", cwd=tmp_path)
    path = tmp_path / "cut.trace.json"
    assert [(it["name"], it["ts"]) for it in spans_of(path)] == [("across", 200), ("inside", 250)]
    assert micros(truelap.load(path)) == {"across": 50, "inside": 50}
    assert "range" in note_kinds(truelap.load(path))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--range", "5:6", "-o", "a.trace.json"], "nothing was recorded from 5 s to 6 s"),
        (["--range", "2:1", "-o", "a.trace.json"], "is empty; give a start, then a later end"),
        (["--range", "soon", "-o", "a.trace.json"], "give seconds from the start"),
        (["--range", "0:1", "-o", "a.html"], "--range only slices an export"),
    ],
)
def test_a_bad_range_writes_nothing(tmp_path, flags, message):
    trace = hidden_wait().write(tmp_path / "in.json")
    done = cli("report", trace, *flags, cwd=tmp_path)
    assert (done.returncode, list(tmp_path.iterdir())) == (2, [trace])
    assert message in done.stderr


@pytest.fixture
def document(tmp_path):
    profile = truelap.load(profile_file(tmp_path, [node("n", "Conv", 100, 50), run(99, 100)]))
    return json.loads(exported(profile, tmp_path).read_bytes())


def reread(document):
    return load_bytes(json.dumps(document).encode())


def test_a_damaged_header_is_refused(document):
    header = document[KEY]
    packed = header["packed"]
    flipped = (
        packed[:at] + "AB"[packed[at] == "A"] + packed[at + 1 :]
        for at in range(0, len(packed) - 4, 97)
    )
    for damaged in [
        *(None, 7, "text", [], {}, {"version": 1}, header | {"version": "one"}),
        *(header | {"packed": it} for it in (None, 7, {}, "", "é", packed[:-40], *flipped)),
    ]:
        with pytest.raises(truelap.TruelapError, match=f'damaged "{KEY}" entry; export it again'):
            reread(document | {KEY: damaged})
    with pytest.raises(truelap.TruelapError, match="newer truelap"):
        reread(document | {KEY: header | {"version": sys.maxsize}})


@pytest.mark.parametrize("more", ["{", 7, [1], {"output_bytes": "many"}, {"provider": [1]}])
def test_damaged_arguments_are_refused(document, more):
    by_name(document["traceEvents"])["Conv"]["args"]["more"] = more
    with pytest.raises(truelap.TruelapError, match='damaged "more" entry'):
        reread(document)


def test_what_another_tool_changed_costs_a_note_at_most(document):
    expected = reread(document).spans()
    document["traceEvents"] += Trace().op("added", 0, 5).events
    profile = reread(document | {"baseTimeNanoseconds": "soon"})
    assert profile.spans().equals(expected)
    assert "Left out 1 event that truelap did not write." in profile.render()


def test_a_cut_off_export_keeps_its_whole_events(tmp_path):
    text = exported(hidden_wait().load(), tmp_path).read_bytes()
    profile = load_bytes(text[: text.index(b'"name":"aten::item"')])
    assert "cut-off" in note_kinds(profile)
    assert "aten::mm" in micros(profile)
