"""Small Kineto traces, built in code. Times are in microseconds."""

import json
import tempfile
from itertools import count
from pathlib import Path

import truelap

US = 1000
PID = 100


class Trace:
    def __init__(self, **header):
        self.header = {"schemaVersion": 1, **header}
        self.events = []
        self._ids = count(1)

    def add(self, cat, name, start, end, *, pid=PID, tid=PID, **args):
        event = {"ph": "X", "cat": cat, "name": name, "pid": pid, "tid": tid}
        self.events.append(event | {"ts": start, "dur": end - start, "args": args})
        return self

    def op(self, name, start, end, **more):
        return self.add("cpu_op", name, start, end, **more)

    def scope(self, name, start, end, **more):
        return self.add("user_annotation", name, start, end, **more)

    def call(self, name, start, end, **more):
        """A runtime call. Returns its correlation id."""
        link = next(self._ids)
        self.add("cuda_runtime", name, start, end, correlation=link, **more)
        return link

    def work(self, link, start, end, *, name="k", cat="kernel", stream=7, device=0):
        args = {"device": device, "stream": stream, "correlation": link}
        return self.add(cat, name, start, end, pid=device, tid=stream, **args)

    def record(self, kind, link, at, stream=7, event=(-1, -1), device=0):
        """A `cuda_sync` record. An `event` is its stream and the id of its recording call."""
        waits_on = dict(
            zip(("wait_on_stream", "wait_on_cuda_event_record_corr_id"), event, strict=True)
        )
        args = {"device": device, "stream": stream, "correlation": link, **waits_on}
        return self.add("cuda_sync", kind, at, at + 1, pid=device, tid=stream, **args)

    def launch(self, op, at, runs, *, tid=PID, **work):
        """An operator of 10 µs, whose kernel `runs` from one time to another."""
        self.op(op, at, at + 10, tid=tid)
        return self.work(self.call("cudaLaunchKernel", at + 2, at + 8, tid=tid), *runs, **work)

    def sync(self, op, start, end, *, tid=PID):
        """An operator that is one synchronize from end to end."""
        self.op(op, start, end, tid=tid)
        self.call("cudaStreamSynchronize", start, end, tid=tid)
        return self

    def text(self, **layout):
        return json.dumps({**self.header, "traceEvents": self.events}, **layout).encode()

    def write(self, path):
        path.write_bytes(self.text())
        return path

    def load(self):
        return load_bytes(self.text())


def hidden_wait():
    """`one_hot` waits 890 µs for `mm`."""
    trace = Trace().launch("aten::mm", 0, (20, 1000), name="gemm").op("aten::one_hot", 100, 1100)
    return trace.sync("aten::item", 110, 1005)


def replayed_graphs(*, is_lost):
    """Each step launches one small kernel and a graph, and waits."""
    trace = Trace()
    for at in range(0, 50_000, 10_000):
        trace.launch("aten::copy_", at, (at + 10, at + 30), name="f({lambda()#1})")
        graph = trace.call("cudaGraphLaunch", at + 20, at + 30)
        if not is_lost:
            trace.work(graph, at + 40, at + 9900)
        trace.sync("aten::item", at + 40, at + 9910)
    return trace


def load_bytes(data, name="trace.json"):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, name)
        path.write_bytes(data)
        return truelap.load(path)


def by_name(rows):
    return {row["name"]: row for row in (rows if isinstance(rows, list) else rows.to_dicts())}


def micros(profile, column="true_ns", by="op"):
    """The rows in which a column is not zero, in microseconds."""
    rows = profile.ops(by=by).select("name", column).iter_rows()
    return {name: ns / US for name, ns in rows if ns}


def note_kinds(result):
    return [note["kind"] for note in result.to_dict()["notes"]]


def assert_balanced(data):
    """Takes a profile's `to_dict()`."""
    ops = data["ops"]
    assert sum(op["true_ns"] for op in ops) == sum(it["span_ns"] for it in data["threads"])
    assert sum(op["device_ns"] for op in ops) == sum(
        it["ns"] for it in data["device_work"].values()
    )
    assert sum(op["waited_ns"] for op in ops) == sum(it["waited_ns"] for it in data["waits"])
    for op in ops:
        assert 0 <= op["waited_ns"] <= op["self_ns"] <= op["host_ns"], op
        assert op["true_ns"] >= 0, op
    walls = {it["rank"]: it["wall_ns"] for it in data["ranks"]}
    for row in data["budget"]:
        parts = [ns for key, ns in row.items() if key.endswith("_ns")]
        assert min(parts) >= 0
        assert sum(parts) == walls.get(row["rank"], data["wall_ns"]), row
    assert sum(it["device_ns"] for it in data["classes"]) == sum(op["device_ns"] for op in ops)
    for wait in data["waits"]:
        assert sum(cause["ns"] for cause in wait["on"]) == wait["waited_ns"]
        assert 0 <= wait["unexplained_ns"] <= wait["blocked_ns"] - wait["waited_ns"]
