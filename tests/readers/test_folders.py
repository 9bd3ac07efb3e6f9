"""Folders as users keep them."""

import gzip
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

import truelap
from support.traces import Trace, hidden_wait, micros, note_kinds


def step(at, number=0, pid=100, **header):
    trace = Trace(**header).scope(f"ProfilerStep#{number}", at, at + 100, pid=pid, tid=pid)
    return trace.op("aten::mm", at, at + 90, pid=pid, tid=pid)


@pytest.fixture(params=[False, True], ids=["at once", "one by one"])
def load(request):
    with ThreadPoolExecutor(1) as pool:
        yield lambda paths: truelap.load(paths, executor=pool if request.param else None)


def ranks(profile):
    return [thread["rank"] for thread in profile.to_dict()["threads"]]


@pytest.mark.parametrize(
    "names", [["a.json"], ["a.json", "b.json"], ["rank-0.json", "rank-1.json"]]
)
def test_what_was_saved_beside_its_traces_is_not_counted_again(tmp_path, load, names):
    for name in names:
        hidden_wait().write(tmp_path / name)
    alone = truelap.load(tmp_path)
    for name in ("all.truelap", "all.trace.json.gz"):
        alone.save(tmp_path / name)
    again = load(tmp_path)
    assert again.to_dict()["budget"] == alone.to_dict()["budget"]
    assert micros(again, by="kernel") == micros(alone, by="kernel")
    assert note_kinds(again).count("skipped") == 2
    for name in names:
        (tmp_path / name).unlink()
    assert load(tmp_path).to_dict()["budget"] == alone.to_dict()["budget"]


def test_nor_is_a_saved_memory_snapshot(tmp_path, load, shared):
    shutil.copy(shared / "samples/memory/cross_entropy.pickle.gz", tmp_path)
    (alone := truelap.load(tmp_path)).save(tmp_path / "all.truelap")
    assert load(tmp_path).to_dict()["memory"] == alone.to_dict()["memory"]


def test_a_saved_profile_of_another_time_or_process_is_kept(tmp_path, load):
    step(0).write(tmp_path / "now.json")
    step(5000).load().save(tmp_path / "later.truelap")
    step(0, pid=200).load().save(tmp_path / "beside.truelap")
    assert micros(load(tmp_path))["aten::mm"] == 270


def test_cycles_of_one_process_are_windows_of_one_rank(tmp_path, load):
    for pid in (100, 200):
        for cycle in range(3):
            path = tmp_path / f"node_{pid}.17000{cycle}.pt.trace.json"
            step(10_000 * cycle, cycle, pid).write(path)
    profile = load(tmp_path)
    assert ranks(profile) == [0, 1]
    assert profile.to_dict()["wall_ns"] == 300_000
    assert profile.steps()["rank"].to_list() == [0, 0, 0, 1, 1, 1]


def test_one_process_id_on_two_hosts_is_two_ranks(tmp_path, load):
    step(0, host_name="a").write(tmp_path / "a.json")
    step(5000, host_name="b").write(tmp_path / "b.json")
    assert ranks(load(tmp_path)) == [0, 1]


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("warm_rank0.json", "cudaStreamBeginCapture"),
        ("capture_traces/bs_8_rank0.json", "hipLaunchKernel"),
        ("graph_capture_rank_0.1.pt.trace.json", "hipLaunchKernel"),
    ],
)
def test_a_graph_capture_is_not_merged_with_the_run(tmp_path, load, name, call):
    run, capture = step(5000), Trace().op("aten::addmm", 0, 900)
    run.call("cudaGraphLaunch", 5010, 5020)
    capture.call(call, 1, 2)
    run.write(tmp_path / "rank0.json")
    (tmp_path / name).parent.mkdir(exist_ok=True)
    alone = load(capture.write(tmp_path / name))
    assert "aten::addmm" in micros(alone)
    assert micros(load(tmp_path)) == micros(run.load())
    assert "skipped" in note_kinds(load(tmp_path))


def test_brackets_in_a_folders_name_are_no_pattern(tmp_path):
    (folder := tmp_path / "run[lr=3]").mkdir()
    hidden_wait().write(folder / "a.json")
    for given in (folder, folder / "*.json", folder / "[ab].json"):
        assert ranks(truelap.load(given)) == [0]


def test_linked_folders_are_followed_once_and_never_upwards(tmp_path):
    for name in ("run", "elsewhere", "unrelated"):
        (tmp_path / name).mkdir()
        hidden_wait().write(tmp_path / name / "a.json")
    for name, target in {"b": "elsewhere", "c": "elsewhere", "loop": "run", "up": "."}.items():
        (tmp_path / "run" / name).symlink_to(tmp_path / target)
    assert ranks(truelap.load(tmp_path / "run")) == [0, 1]


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "xztar"])
def test_an_archive_is_to_be_unpacked(tmp_path, kind):
    (tmp_path / "in").mkdir()
    hidden_wait().write(tmp_path / "in/[0].json")
    archive = shutil.make_archive(tmp_path / "out/traces", kind, tmp_path / "in", "[0].json")
    for given in (archive, tmp_path / "out"):
        with pytest.raises(truelap.TruelapError, match="unpack it first"):
            truelap.load(given)


@pytest.mark.parametrize("name", ["a.json.gz", "a (1).json", "a copy.json", "a - Copy.json"])
@pytest.mark.parametrize("header", [{}, {"distributedInfo": {"rank": 3}}])
def test_a_copy_of_a_trace_is_read_once(tmp_path, load, name, header):
    text = step(0, **header).write(tmp_path / "a.json").read_bytes()
    (tmp_path / name).write_bytes(gzip.compress(text) if name.endswith(".gz") else text)
    profile = load(tmp_path)
    assert micros(profile)["aten::mm"] == 90
    assert f"Left out {name}: it is a copy of a.json." in str(profile.to_dict()["notes"])


def test_another_run_under_a_copys_name_is_kept(tmp_path, load):
    step(0).write(tmp_path / "a.json")
    step(1000).write(tmp_path / "a (1).json")
    assert micros(load(tmp_path))["aten::mm"] == 180


@pytest.mark.parametrize(("start", "is_noted"), [(50, False), (10**9, True)])
def test_processes_that_never_ran_together_are_said_to_be_separate_runs(tmp_path, start, is_noted):
    step(0).write(tmp_path / "report1.json")
    step(start, pid=200).write(tmp_path / "report2.json")
    assert ("separate-runs" in note_kinds(truelap.load(tmp_path))) == is_noted


def test_an_open_file_is_refused_by_the_arguments_name(tmp_path):
    path = step(0).write(tmp_path / "a.json")
    with path.open("rb") as file, pytest.raises(TypeError, match="paths must be a string or a"):
        truelap.load(file)
