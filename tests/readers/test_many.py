import pytest

import truelap
from support.traces import Trace, assert_balanced, hidden_wait, micros, note_kinds


def ranks(profile):
    return [thread["rank"] for thread in profile.to_dict()["threads"]]


def test_ranks_come_from_metadata_then_names_then_order(tmp_path):
    Trace(distributedInfo={"rank": 5}).op("a", 0, 1).write(tmp_path / "rank-9.json")
    Trace().op("a", 0, 1).write(tmp_path / "rank-0.json")
    Trace().op("a", 0, 1).write(tmp_path / "other.json")
    assert ranks(truelap.load(tmp_path)) == [0, 1, 5]
    assert ranks(truelap.load(tmp_path / "rank-*.json")) == [0, 5]


def test_a_wait_is_never_explained_by_another_files_work(tmp_path):
    Trace().launch("mm", 0, (10, 500)).write(tmp_path / "a.json")
    Trace().sync("item", 100, 500).write(tmp_path / "b.json")
    assert micros(truelap.load(tmp_path), "waited_ns") == {}


def test_two_files_of_one_rank_are_both_kept(tmp_path):
    trace = hidden_wait().op("autograd::engine::evaluate_function: X", 20, 50, tid=2)
    trace.header["distributedInfo"] = {"rank": 3}
    both = truelap.load([trace.write(tmp_path / name) for name in ("a.json", "b.json")])
    assert micros(both) == {name: 2 * us for name, us in micros(trace.load()).items()}
    assert_balanced(both.to_dict())


def test_one_unreadable_file_is_a_note(tmp_path):
    hidden_wait().write(tmp_path / "rank-0.json")
    (tmp_path / "rank-1.json").touch()
    assert note_kinds(truelap.load(tmp_path)) == ["unreadable"]


def test_a_folder_without_traces_is_refused(tmp_path):
    with pytest.raises(truelap.TruelapError, match="holds no file"):
        truelap.load(tmp_path)
