"""What Kineto's traces hold besides plain spans: synchronisation records and collectives."""

import pytest

import truelap
from support.traces import Trace
from truelap.readers.trace import read_trace

COLUMNS = ("kind", "link", "device", "stream", "wait_stream", "wait_link")


def test_sync_records_become_dependencies_on_the_wall_clock(tmp_path):
    trace = Trace(baseTimeNanoseconds=10**18).launch("mm", 0, (20, 90), device=1)
    event = {"wait_on_stream": 7, "wait_on_cuda_event_record_corr_id": 3}
    unknown = dict.fromkeys(event, -1)
    for link, (name, stream, args) in enumerate(
        [
            ("Stream Sync", 7, {}),
            ("Context Sync", 2**32 - 1, {}),
            ("Event Sync", -1, unknown),
            ("Stream Wait Event", 20, event),
        ],
        start=10,
    ):
        trace.add("cuda_sync", name, 30, 90, pid=1, tid=stream, device=1, correlation=link, **args)
    recording = read_trace(trace.write(tmp_path / "trace.json"))
    table = recording.tables["dependencies"]
    assert table.select(COLUMNS).rows() == [
        ("stream", 10, 1, 7, None, None),
        ("context", 11, 1, None, None, None),
        ("event", 12, 1, None, None, None),
        ("stream_wait_event", 13, 1, 20, 7, 3),
    ]
    kernel = recording.spans.filter(kind="kernel")
    assert table.select("track", "end_ns").row(0) == kernel.select("track", "end_ns").row(0)
    assert set(recording.tracks["role"].gather(table["track"])) == {"device"}


def test_real_sync_records_point_to_their_calls(shared):
    recording = read_trace(shared / "traces/hta/event_sync.json.gz")
    table, calls = recording.tables["dependencies"], recording.spans.select("link", "name")
    named = set(table.join(calls, on="link").select("kind", "name").rows())
    assert {("event", "cudaEventSynchronize"), ("context", "cudaDeviceSynchronize")} <= named
    assert set(table.join(calls, left_on="wait_link", right_on="link")["name"]) == {
        "cudaEventRecord"
    }


@pytest.mark.parametrize(
    ("dtype", "size"), [("Float", 320), ("Float8_e4m3fn", 80), ("NotYetInvented", None)]
)
def test_a_collective_has_its_name_group_size_and_the_larger_buffers_bytes(dtype, size):
    args = {"Collective name": "allgather", "Group size": 8, "dtype": dtype}
    args |= {"In msg nelems": 10, "Out msg nelems": 80}
    trace = Trace().op("record_param_comms", 0, 10, **args).op("aten::mm", 20, 30)
    spans = trace.add("kernel", "nccl", 5, 50, pid=0, tid=7, **args).load().spans()
    assert spans.select("name", "collective", "group_size", "bytes").rows() == [
        ("record_param_comms", "allgather", 8, size),
        ("aten::mm", None, None, None),
        ("nccl", "allgather", 8, size),
    ]


def test_a_real_collectives_bytes(shared):
    spans = truelap.load(shared / "traces/tracelens/b200_eager.json.gz").spans()
    gathers = spans.filter(collective="_allgather_base", kind="kernel")
    assert gathers.select("bytes", "group_size").row(0) == (201_088 * 2, 8)


def test_a_trace_without_them_gets_no_such_columns_or_tables(tmp_path):
    recording = read_trace(Trace().launch("mm", 0, (20, 90)).write(tmp_path / "trace.json"))
    assert not recording.tables
    assert not {"bytes", "collective", "group_size"} & set(recording.spans.columns)
