"""Real traces from real devices. They are not ours to ship, so these skip without them."""

import json

import pytest

import truelap
from support.traces import assert_balanced, by_name, note_kinds

MS = 1_000_000


def files(folder, pattern):
    found = sorted(folder.glob(pattern))
    assert found, f"no {pattern} in {folder}"
    return found


def test_every_kineto_trace_gives_the_expected_figures(shared):
    figures = json.loads((shared / "traces/expected.json").read_text())
    assert figures
    for name, expected in figures.items():
        data = truelap.load(shared / "traces" / name).to_dict()
        ops = by_name(data["ops"])
        assert data["device_work"].items() >= expected["device_work"].items(), name
        assert {str(it["device"]): it["busy_ns"] for it in data["devices"]} == expected["busy_ns"]
        for op, ns in expected["top_device_ns"].items():
            assert ops[op]["device_ns"] == pytest.approx(ns, rel=0.001), (name, op)
        for op, ns in expected["top_waited_ns"].items():
            assert ops[op]["waited_ns"] == pytest.approx(ns, rel=0.05, abs=MS), (name, op)


def test_the_totals_add_up_on_every_trace(shared):
    for path in [*files(shared, "traces/**/*.gz"), *files(shared, "traces/**/*.pb")]:
        assert_balanced(truelap.load(path).to_dict())


def test_resnets_copy_was_waiting_for_backward(shared):
    summary = truelap.load(shared / "traces/param/resnet.json.gz").to_dict()["summary"]
    assert (
        "aten::copy_ shows 2,013 ms on the host, but 1,374 ms of that was waiting, "
        "885 ms of it for aten::convolution_backward."
    ) in summary


def test_sglangs_copy_is_unexplained(shared):
    waits = truelap.load(shared / "traces/tracelens/sglang_decode.json.gz").waits()
    assert waits["unexplained_ns"].max() == pytest.approx(463 * MS, abs=MS)


def test_jax_on_gpus_ties_every_kernel_to_the_jitted_function(shared):
    data = truelap.load(shared / "traces/tracelens/jax_mi300_conv.xplane.pb").to_dict()
    assert (
        by_name(data["ops"])["forward_3d_conv"]["device_ns"] == data["device_work"]["kernel"]["ns"]
    )
    assert (len(data["devices"]), len(data["threads"])) == (8, 1)


def test_ranks_together_are_the_sum_of_the_ranks_apart(shared):
    folder = shared / "traces/param/dlrm_8rank"
    together = by_name(truelap.load(folder).ops())
    apart = [by_name(truelap.load(path).ops()) for path in files(folder, "rank-*")]
    assert len(apart) == 8
    for name, row in together.items():
        assert row["true_ns"] == sum(rank[name]["true_ns"] for rank in apart if name in rank), name


def operator_figures(path):
    rows = truelap.load(path).to_dict()["ops"]
    return {name: row for name, row in by_name(rows).items() if name.startswith("aten::")}


def test_damaged_files(shared):
    damaged = shared / "damaged"
    clean = operator_figures(damaged / "clean.json")
    assert (clean["aten::item"]["waited_ns"], clean["aten::mm"]["true_ns"]) == (29.93e6, 29.97e6)
    for path in files(damaged, "same/*"):
        assert operator_figures(path) == clean, path.name
    for path in files(damaged, "repaired/*"):
        lost = {"aten::empty"} if path.name.startswith("cut_off") else set()
        assert operator_figures(path) == {k: v for k, v in clean.items() if k not in lost}
        assert {"repaired", "cut-off"} & set(note_kinds(truelap.load(path))), path.name
    for path in files(damaged, "refused/*"):
        with pytest.raises(truelap.TruelapError, match=path.name):
            truelap.load(path)
