"""A live session's fallbacks, from profiles written as the runtime writes them."""

import json
from collections import Counter

import pytest

import truelap
from support.onnx_models import CPU, CUDA, WEBGPU, event, node, run
from truelap.capture.sources.ort.sample import Sample, Tally
from truelap.model.onnx.sessions import SessionInfo

US = 1000


@pytest.fixture
def written(tmp_path):
    def written(events):
        path = tmp_path / "profile.json"
        path.write_text("[\n" + ",\n".join(map(json.dumps, events)) + "\n]\n")
        return path

    return written


def runs(count, first_conv=100):
    for place in range(count):
        start, conv = place * 100_000, 100 if place else first_conv
        yield node("conv", "Conv", start, conv, CUDA)
        yield node("Memcpy", "MemcpyToHost", start + conv, 20, CUDA)
        yield node("nms", "NonMaxSuppression", start + conv + 20, 30)
        yield run(start, conv + 100)


def sums(rows, column):
    total = Counter()
    for row in rows:
        total[row["name"], row["outcome"]] += row[column]
    return total


def tally_of(path, profiled, later=0, later_ns=0):
    tally = Tally(SessionInfo(providers=[CUDA, CPU]))
    for _ in range(profiled):
        tally.add(200 * US, was_profiled=True)
    for _ in range(later):
        tally.add(later_ns, was_profiled=False)
    tally.set_sample(Sample(path), {})
    return tally


def test_profiled_runs_give_the_readers_figures(written):
    path = written(runs(3))
    ns = sums(tally_of(path, 3).new_rows(), "ns")
    fell, conv = truelap.load(path).to_dict()["fallbacks"]
    assert ns == {
        ("Conv", "accelerated"): conv["accelerated_ns"],
        ("NonMaxSuppression", "copy"): fell["copy_ns"],
        ("NonMaxSuppression", "fallback"): fell["fallback_ns"] - fell["copy_ns"],
    }


def test_later_runs_are_divided_as_the_warm_ones_were_and_handed_over_once(written):
    tally = tally_of(written(runs(3, first_conv=50_000)), 3, later=7, later_ns=400 * US)
    rows = tally.new_rows()
    assert tally.new_rows() == []
    tally.add(400 * US, was_profiled=False)
    rows += tally.new_rows()
    assert set(sums(rows, "calls").values()) == {11}
    assert sums(rows, "ns")["NonMaxSuppression", "fallback"] == (3 * 30 + 8 * 60) * US


def test_a_run_that_the_profile_cut_counts_once(written):
    path = written([*runs(2), node("conv", "Conv", 900_000, 100, CUDA)])
    assert set(sums(tally_of(path, 2, later=1).new_rows(), "calls").values()) == {3}


def test_a_parents_runs_are_skipped(written):
    assert {it.calls for it in Sample(written(runs(5)), skip=2).nodes()} == {3}


def test_a_body_counts_once(written):
    events = [
        node("before", "Relu", 0, 5),
        node("inner", "MatMul", 11, 20),
        node("branch", "If", 10, 25),
        node("loop", "Loop", 8, 40),
        run(0, 50),
    ]
    times = {it.name: it.ns // US for it in Sample(written(events)).nodes()}
    assert times == {"before": 5, "inner": 20, "branch": 5, "loop": 15}


@pytest.mark.parametrize(
    ("provider", "work"),
    [
        (CUDA, event("Kernel", "gemm", 5, 900, op_name="MatMul")),
        (WEBGPU, event("Api", "mm&MatMul&Program", 5, 900)),
    ],
)
def test_a_devices_time_replaces_the_enqueue_time(written, provider, work):
    sample = Sample(written([node("mm", "MatMul", 0, 10, provider), work, run(0, 1000)]))
    assert (sample.has_device_events, sample.nodes()[0].ns) == (True, 900 * US)
