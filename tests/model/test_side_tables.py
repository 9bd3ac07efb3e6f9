"""Whatever cuts, shifts, merges, saves or exports a recording treats its side tables alike."""

import polars as pl
import pytest

import truelap
from support.traces import US, Trace
from truelap.model.excerpt import TimeRange, excerpt, without_pauses
from truelap.model.recording import by_rank, overlaid, side_by_side
from truelap.readers.trace import read_trace


def waiting(rank=0, tid=100):
    """A thread that records an event and waits for it, and a counter on a thread of its own."""
    trace = Trace(distributedInfo={"rank": rank}).launch("mm", 0, (20, 300), tid=tid)
    record = trace.call("cudaEventRecord", 20, 25, tid=tid)
    wait = trace.call("cudaEventSynchronize", 100, 300, tid=tid)
    waited_on = {"wait_on_stream": 7, "wait_on_cuda_event_record_corr_id": record}
    trace.add("cuda_sync", "Event Sync", 100, 300, pid=0, tid=-1, correlation=wait, **waited_on)
    counter = {"ph": "C", "name": "queue", "pid": 100, "tid": tid + 1}
    trace.events += [counter | {"ts": ts, "args": {"depth": rank}} for ts in (50, 250)]
    return trace


@pytest.fixture
def read(tmp_path):
    return lambda trace: read_trace(trace.write(tmp_path / "trace.json"))


def placed(recording, table, *columns):
    """Some columns of the track of each row."""
    return recording.tracks[recording.tables[table]["track"]].select(columns).rows()


def calls(recording, column):
    """The name and thread of the call that a column of each dependency points to."""
    part = recording.tracks["part"]
    spans, rows = (
        table.with_columns(part=part.gather(table["track"]))
        for table in (recording.spans, recording.tables["dependencies"])
    )
    found = rows.select("part", link=column).join(spans, on=["part", "link"])
    return sorted(zip(found["name"], recording.tracks["tid"].gather(found["track"]), strict=True))


def micros(table):
    return table.select(pl.col("^(start|end)_ns$") // US).rows()


def test_a_cut_trims_rows_and_drops_those_outside(read):
    cut = excerpt(read(waiting()), TimeRange(200 * US, 280 * US), 0)
    assert micros(cut.tables["dependencies"]) == [(200, 280)] == micros(cut.spans)[:1]
    assert micros(cut.tables["counters"]) == [(250,)]


def test_removing_a_pause_shifts_rows_with_the_spans(read):
    closed = without_pauses(read(waiting()), [(60 * US, 70 * US), (150 * US, 180 * US)])
    call = closed.spans.filter(name="cudaEventSynchronize")
    assert micros(closed.tables["dependencies"]) == [(90, 260)] == micros(call)
    assert micros(closed.tables["counters"]) == [(50,), (210,)]


def test_side_by_side_rows_follow_their_tracks(read):
    both = side_by_side([read(waiting(0, 100)), read(waiting(1, 200))])
    assert placed(both, "counters", "rank", "tid") == [(0, "101")] * 2 + [(1, "201")] * 2
    assert calls(both, "link") == [("cudaEventSynchronize", tid) for tid in ("100", "200")]


def test_overlaid_rows_follow_their_tracks_and_links(read):
    both = overlaid([read(waiting(tid=100)), read(waiting(tid=101))])
    assert placed(both, "counters", "tid") == [("101",)] * 2 + [("102",)] * 2
    assert both.tracks.filter(tid="101").height == 1
    assert calls(both, "link") == [("cudaEventSynchronize", tid) for tid in ("100", "101")]
    assert calls(both, "wait_link") == [("cudaEventRecord", tid) for tid in ("100", "101")]


def test_each_rank_gets_its_own_rows_and_only_the_first_the_totals(read):
    ranks = [read(waiting(1, 200)), read(waiting(0, 100))]
    ranks[0].tables["totals"] = pl.DataFrame({"calls": [3]})
    shares = dict(by_rank(side_by_side(ranks)))
    for share, alone in zip((shares[1], shares[0]), ranks, strict=True):
        assert share.spans.equals(alone.spans)
        for name in ("counters", "dependencies"):
            assert share.tables[name].equals(alone.tables[name])
    assert ["totals" in shares[rank].tables for rank in (0, 1)] == [True, False]


@pytest.mark.parametrize("name", ["saved.truelap", "exported.trace.json"])
def test_they_are_saved_and_exported(read, tmp_path, name):
    before = read(waiting())
    waiting().load().save(tmp_path / name)
    after = read_trace(tmp_path / name)
    assert after.tracks.equals(before.tracks)
    for table in ("counters", "dependencies"):
        assert after.tables[table].equals(before.tables[table])
    assert truelap.load(tmp_path / name).to_dict()["notes"] == []
