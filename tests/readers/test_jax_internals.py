"""What XLA names for itself is no scope of the program's."""

import json

from support.traces import load_bytes


def test_only_the_programs_own_annotations_are_scopes():
    spans = [
        ("Handle inputs", 0, 1),  # A window can open in the middle of an execution.
        ("Handle my data", 2, 100),
        ("PjitFunction(f)", 3, 9),
        # A first pmap, or a compiled executable, runs outside any PjitFunction.
        ("CommonPjRtLoadedExecutable::ExecuteHelperOnSingleDevice", 10, 50),
        ("AllocateOutputBuffersWithInputReuse", 11, 12),
        ("Whatever the next XLA calls it", 13, 14),
    ]
    host = {"ph": "M", "pid": 1, "name": "process_name", "args": {"name": "/host:CPU"}}
    events = [
        {"ph": "X", "pid": 1, "tid": 1, "name": name, "ts": start, "dur": end - start}
        for name, start, end in spans
    ]
    trace = json.dumps({"traceEvents": [host, *events, {}]})
    rows = load_bytes(trace.encode()).spans().to_dicts()
    assert [row["name"] for row in rows if row["kind"] == "annotation"] == ["Handle my data"]
