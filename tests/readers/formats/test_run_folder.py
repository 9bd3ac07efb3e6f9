"""A window's pauses and early end apply to everything with a time, wherever it was stored."""

import json

import polars as pl

from support.onnx_models import node, run
from support.traces import US, Trace
from truelap.readers.formats.run import read_run

WINDOW = {"folder": "window-1", "number": 0, "reason": "asked", "ended_by": "time", "events": 500}


def process(folder, rank, *, end, pauses=(), fallbacks=()):
    """Write a process whose window opens at 100 µs, with an operator for each fallback in it."""
    (folder / "run.json").write_text('{"started_ns": 0}')
    window = folder / f"process-{rank}/window-1"
    window.mkdir(parents=True)
    trace = Trace().op("first", 100, 110)
    for start, stop in fallbacks:
        if 100 <= start < end:
            trace.op("fit", start, stop)
    trace.write(window / "torch.json")
    call = {"tid": "100", "system": "lib", "name": "fit", "reason": None}
    rows = [call | {"start_ns": start * US, "end_ns": stop * US} for start, stop in fallbacks]
    times = {"start_ns": 100 * US, "end_ns": end * US, "first_step": 0, "end_step": 0}
    times["pauses"] = [(start * US, stop * US) for start, stop in pauses]
    records = [
        {"record": "start", "pid": 100, "rank": rank, "worker": False},
        {"record": "window", **WINDOW, **times},
        {"record": "end", "end_ns": 5000 * US, "steps": 0},
    ]
    if rows:
        records.append({"record": "rows", "table": "fallback_spans", "rows": rows})
    (window.parent / "journal.jsonl").write_text("\n".join(map(json.dumps, records)))
    return window


def micros(table):
    return sorted(table.select(pl.col("^(start|end)_ns$") // US).rows())


def test_a_pause_shifts_the_fallbacks_of_its_window_and_no_others(tmp_path):
    calls = [(10, 20), (150, 350), (400, 450), (2000, 2010)]
    process(tmp_path, 0, end=1000, pauses=[(200, 300)], fallbacks=calls)
    recording = read_run(tmp_path)
    inside = micros(recording.spans.filter(name="fit"))
    assert inside == [(150, 250), (300, 350)]
    table = recording.tables["fallback_spans"]
    assert micros(table) == [(10, 20), *inside, (2000, 2010)]
    assert set(table.columns) == {"pid", "tid", "system", "name", "reason", "start_ns", "end_ns"}


def test_a_peers_end_cuts_the_fallbacks_of_the_window_and_no_others(tmp_path):
    process(tmp_path, 0, end=1000, fallbacks=[(200, 250), (450, 600), (700, 800), (2000, 2010)])
    process(tmp_path, 1, end=500)
    recording = read_run(tmp_path)
    inside = micros(recording.spans.filter(name="fit"))
    assert inside == [(200, 250), (450, 500)]
    assert micros(recording.tables["fallback_spans"]) == [*inside, (2000, 2010)]


def test_onnx_events_are_cut_and_shifted_with_their_spans(tmp_path):
    window = process(tmp_path, 0, end=1000, pauses=[(200, 300)])
    process(tmp_path, 1, end=500)
    events = [node("mm", "MatMul", 400, 10), run(399, 20), node("mm", "MatMul", 700, 10)]
    (window / "ort.json").write_text(json.dumps([*events, run(699, 20)]))
    recording = read_run(tmp_path)
    assert micros(recording.spans.filter(name="MatMul")) == [(300, 310)]
    assert micros(recording.tables["onnx_events"].filter(op_name="MatMul")) == [(300,)]
