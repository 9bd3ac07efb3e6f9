"""Grids, recommendations, refusals and what a result gives."""

import csv
import json
import weakref
import zipfile
from itertools import cycle

import jax
import numpy as np
import pytest
import torch

import truelap
from support.machine import MS, Machine, compared, rows
from support.traces import by_name, note_kinds

BACKENDS = {"exact": (4, 1.0), "close": (2, 1.001), "rough": (1, 1.08)}


@pytest.fixture
def machine(monkeypatch):
    return Machine(monkeypatch)


@pytest.fixture
def make(machine):
    def make(backend, n=1):
        ms, value = BACKENDS[backend]
        return machine.function(ms * n, output=value * n)

    return make


def swept(make, grid=None, **options):
    return truelap.sweep(make, grid or {"backend": list(BACKENDS)}, quiet=True, **options)


def test_the_report_opens_with_the_winner_and_its_error(make):
    assert str(swept(make)) == (
        "backend=rough is the fastest: 4.00 times as fast as backend=exact. But its\n"
        "output differs by 8.0%.\n"
        "\n"
        "Variants\n"
        "variant           time  ratio     interval   verdict    error  value\n"
        "backend=exact  4.00 ms  1.000            -  baseline        0      1\n"
        "backend=close  2.00 ms  0.500  0.500-0.500    faster  1.0e-03  1.001\n"
        "backend=rough  1.00 ms  0.250  0.250-0.250    faster     8.0%   1.08\n"
        "First calls, in that order: 4.00 ms, 2.00 ms, 1.00 ms.\n"
        "\n"
        "A ratio is a time over the baseline's in the same rounds. All intervals hold\n"
        "together with 99% confidence, and same means within 2%.\n"
    )


def test_nothing_is_called_the_fastest_while_an_unsure_variant_is_ahead(machine):
    times = cycle([1, 1, 8])
    variants = {
        "slow": machine.function(4),
        "steady": machine.function(2),
        "erratic": lambda: machine.spend(MS * next(times)),
    }
    result = truelap.compare(variants, seconds_per_variant=0.01, quiet=True)
    assert result.to_dict()["summary"] == (
        "steady is 2.00 times as fast as slow. Unsure: erratic may be faster still."
    )


@pytest.mark.parametrize(("tolerance", "best"), [(0.1, "rough"), (0.01, "close"), (0, "exact")])
def test_the_recommendation_is_the_fastest_within_the_tolerance(make, tolerance, best):
    result = swept(make, tolerance=tolerance)
    assert result.best()["params"] == {"backend": best}
    assert f"backend={best}" in result.to_dict()["summary"]


def test_an_output_that_cannot_be_compared_is_not_within_any_tolerance(machine):
    nan = machine.function(1, output=float("nan"))
    wrong = truelap.compare({"a": machine.function(2, output=1), "b": nan}, tolerance=1)
    silent = truelap.compare({"a": machine.function(2), "b": machine.function(1)}, tolerance=1)
    assert wrong.best()["name"] == silent.best()["name"] == "a"
    assert "NaN" in json.loads(wrong.render("json"))["variants"][1]["mismatch"]
    assert note_kinds(silent) == ["no-output"]


def test_each_group_has_its_own_baseline(make):
    grid = {"backend": list(BACKENDS), "n": np.array([1, 10])}
    result = swept(make, grid, group_by="n", baseline={"backend": "close"})
    table = result.variants()
    assert table["ratio"].to_list() == pytest.approx([2, 2, 1, 1, 0.5, 0.5], rel=1e-3)
    assert table.filter(backend="close")["rel_error"].to_list() == [0, 0]
    assert table["group"].to_list() == ["n=1", "n=10"] * 3
    assert result.best(n=10)["name"] == "backend=rough, n=10"
    with pytest.raises(truelap.TruelapError, match="n=1; n=10"):
        result.best()


def test_a_group_is_freed_before_the_next_is_made(machine):
    alive, most = weakref.WeakSet(), []

    def make(group, member):
        alive.add(function := machine.function(5))
        most.append(len(alive))
        return function

    swept(make, {"group": ["a", "b", "c"], "member": [1, 2]}, group_by=["group"])
    assert most == [1, 2] * 3


def test_a_failure_to_make_is_a_row_and_setup_gets_the_parameters_it_names(make):
    seen = set()
    grid = {"backend": ["exact", "missing"], "n": [2]}
    found = rows(swept(make, grid, setup=lambda n: seen.add(n)))
    assert found["backend=missing, n=2"]["failure"] == "KeyError: 'missing'"
    assert seen == {2}


def test_any_value_can_be_a_parameter(machine):
    values = [lambda: 1, lambda: 2, torch.float16, (1, 2), None, float("inf"), np.ones(3), object()]
    given = []
    result = swept(lambda name: given.append(name) or machine.function(50), {"name": values})
    assert all(one is other for one, other in zip(given, values, strict=True))
    assert [row["params"]["name"] for row in json.loads(result.render("json"))["variants"]] == [
        *("<lambda>", "<lambda> #2", "torch.float16", [1, 2], None, "inf", "ndarray[3]", "object")
    ]
    assert result.variants()["params.name"][2] == "torch.float16"


async def coroutine():
    pass


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda make, f: truelap.sweep(make, {}), "grid is empty"),
        (lambda make, f: truelap.sweep(make, {"backend": []}), "backend is empty"),
        (lambda make, f: truelap.sweep(make, {"backend": "exact"}), "give a list"),
        (lambda make, f: truelap.sweep(make, {"bakend": [1]}), "'bakend'; it takes backend, n"),
        (lambda make, f: truelap.sweep(make, {"n": [1]}), "also needs backend"),
        (lambda make, f: truelap.sweep(3, {"n": [1]}), "make is of type int"),
        (lambda make, f: swept(lambda n: f if n else None, {"n": [1, 0]}), "n=0 is None"),
        (lambda make, f: swept(make, group_by="loss"), "group_by: the grid has no 'loss'"),
        (lambda make, f: swept(make, baseline={"backend": "x"}), "no backend=x"),
        (lambda make, f: swept(make, setup=lambda size: 0), "setup needs size"),
        (lambda make, f: truelap.compare({}), "nothing to compare"),
        (lambda make, f: truelap.compare({"a": f, "b": 1.5}), "b is of type float"),
        (lambda make, f: truelap.compare({"a": f, "b": lambda x: x}), "b needs x"),
        (lambda make, f: truelap.compare({"a": f}, baseline="b"), "no variant is 'b'"),
        (lambda make, f: truelap.measure(coroutine), "does no work when called"),
        (lambda make, f: truelap.measure(f, seconds_per_variant=0), "seconds_per_variant is 0"),
        (lambda make, f: truelap.measure(f, threshold=5), "threshold is 5"),
        (lambda make, f: truelap.measure(f, tolerance=-1), "tolerance is -1"),
        (lambda make, f: truelap.measure(f, trace_dir=__file__), "cannot hold traces"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_timed(machine, make, attempt, message):
    with pytest.raises(truelap.TruelapError, match=message):
        attempt(make, machine.function(1))
    assert not machine.calls


def test_a_saved_result_reopens_with_its_samples_and_environment(make, tmp_path):
    result = swept(make, tolerance=0.01)
    result.save(tmp_path / "sweep.truelap")
    reopened = truelap.load(tmp_path / "sweep.truelap")
    assert reopened.to_dict() == result.to_dict()
    assert reopened.samples().equals(result.samples())
    assert reopened.samples().height == result.variants()["samples"].sum()
    assert reopened.to_dict()["metadata"]["versions"]["torch"] == torch.__version__
    assert next(csv.DictReader(reopened.render("csv").splitlines()))["backend"] == "exact"


def test_a_damaged_result_is_refused(make, tmp_path):
    swept(make).save(tmp_path / "good.truelap")
    bad = tmp_path / "bad.truelap"
    with zipfile.ZipFile(tmp_path / "good.truelap") as old, zipfile.ZipFile(bad, "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b'"settings"', b'"sittings"'))
    with pytest.raises(truelap.TruelapError, match="damaged"):
        truelap.load(bad)


def test_the_plot_has_a_panel_for_each_thing_that_was_measured(machine, make, tmp_path):
    def panels(result, **view):
        result.save(tmp_path / "plot.svg", **view)
        text = (tmp_path / "plot.svg").read_text()
        return [title in text for title in ("99% intervals", "Scaling over n", "against error")]

    sized = swept(make, {"n": [1, 10], "backend": list(BACKENDS)}, group_by="n", tolerance=0.01)
    assert panels(sized) == [True, True, True]
    assert panels(truelap.measure(machine.function(1))) == [True, False, False]
    with pytest.raises(truelap.TruelapError, match="choose from n"):
        panels(sized, size="backend")


def test_a_legend_has_names_that_start_with_an_underscore(machine, tmp_path):
    variants = {"_old": machine.function(2, output=1), "new": machine.function(1, output=2)}
    truelap.compare(variants, quiet=True).save(tmp_path / "plot.svg")
    text = (tmp_path / "plot.svg").read_text()
    assert text.count("_old</text>") == text.count("new</text>") == 2


def test_a_file_name_that_is_no_utf8_can_be_saved(machine, tmp_path):
    swept(lambda file: machine.function(1), {"file": ["a\udc80"]}).save(tmp_path / "a.truelap")
    assert truelap.load(tmp_path / "a.truelap").variants()["file"].to_list() == ["a\\udc80"]


def test_jax_is_timed_to_the_end_of_its_work():
    x = jax.numpy.ones((400, 400))
    work = jax.jit(lambda x: x @ x @ x / 160_000)
    variants = {"waits": lambda: work(x).block_until_ready(), "drops": lambda: work(x) is None}
    found = compared(variants, seconds_per_variant=0.3)
    assert found["drops"]["ratio"] > 1 / 6
    assert found["drops"]["median_ns"] > MS / 4


def test_each_variant_gets_a_trace_of_one_call(tmp_path):
    x = torch.ones(8, 8)

    def make(op, path):
        return lambda: getattr(torch, op)(x, x)

    grid = {"op": ["mm", "add", "wrong"], "path": ["../a", "../A"]}
    result = swept(make, grid, group_by="op", trace_dir=tmp_path / "new", seconds_per_variant=0.02)
    assert {path.name for path in (tmp_path / "new").iterdir()} == {
        f"op={op},path=.._{end}.trace.json" for op in ("mm", "add") for end in ("a", "A-2")
    }
    ops = by_name(truelap.load(rows(result)["op=mm, path=../a"]["trace"]).ops())
    assert ops["aten::mm"]["calls"] == 1
    assert "aten::add" not in ops
