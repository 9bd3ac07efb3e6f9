from functools import partial

import pytest

import truelap
from support.fallbacks import by_name, profile_of
from truelap.model.fallbacks import Calls, Outcome

MS = 1_000_000
fit = partial(Calls, system="lib", name="Ridge.fit", fast="GPU", slow="CPU")
node = partial(Calls, system="ONNX Runtime", fast="WebGPU", slow="CPU")


@pytest.fixture
def ridge():
    return profile_of(
        fit(outcome=Outcome.ACCELERATED, calls=3, ns=10 * MS, source="a.py:9"),
        fit(outcome=Outcome.FALLBACK, ns=10 * MS, reason="X is sparse", source="a.py:10"),
        fit(outcome=Outcome.FALLBACK, ns=20 * MS, reason="X is sparse", source="a.py:10"),
        fit(name="Lasso.fit", outcome=Outcome.NOT_COVERED, ns=5 * MS, source="a.py:9"),
    )


def test_the_report_opens_with_the_answer(ridge):
    assert ridge.render() == (
        "2 of 5 calls fell back, taking 30.0 ms, 75% of their time. All were Ridge.fit\n"
        "(lib): X is sparse. lib does not cover Lasso.fit: 1 call, 5.00 ms.\n"
        "\n"
        "lib: accelerated and fallback calls\n"
        "function   GPU calls     time  CPU calls     time\n"
        "Ridge.fit          3  10.0 ms          2  30.0 ms\n"
        "total              3  10.0 ms          2  30.0 ms\n"
        "\n"
        "Reasons\n"
        "- Ridge.fit at a.py:10 (2 times): X is sparse\n"
        "\n"
        "Not covered by lib\n"
        "function   calls     time\n"
        "Lasso.fit      1  5.00 ms\n"
        "  at a.py:9\n"
    )


def test_lines_are_in_the_order_of_the_source(ridge):
    lines = ridge.to_dict(by="line")["fallback_lines"]
    assert [
        (it["source"], it["calls"], it["time_ns"], it["accelerated_share"]) for it in lines
    ] == [
        ("a.py:9", 4, 15 * MS, pytest.approx(2 / 3)),
        ("a.py:10", 2, 30 * MS, 0),
    ]
    assert "a.py:9       4  15.0 ms          67%" in ridge.render(by="line")


def test_the_table_survives_saving(ridge, tmp_path):
    ridge.save(tmp_path / "run.truelap")
    assert by_name(truelap.load(tmp_path / "run.truelap")) == by_name(ridge)
    assert ridge.render("csv").splitlines()[1].startswith("lib,Ridge.fit,3,10000000,2,30000000,")


@pytest.mark.parametrize("allow", [["Ridge.fit"], "Ridge", ["*.fit"], ["lib"], ["lib:Ridge.*"]])
def test_a_fallback_is_allowed_by_function_class_or_system(ridge, allow):
    ridge.assert_no_fallback(allow)


@pytest.mark.parametrize("allow", [[], ["Ridge.predict"], "Rid", ["other:Ridge.fit"]])
def test_anything_else_is_refused_with_its_reason(ridge, allow):
    with pytest.raises(AssertionError, match=r"Ridge.fit \(lib\), 2 calls\n +a.py:10: X is sparse"):
        ridge.assert_no_fallback(allow)


def test_copies_cost_their_fallback_and_bookkeeping_is_none():
    profile = profile_of(
        node(name="Conv", outcome=Outcome.ACCELERATED, ns=MS),
        node(name="Det", outcome=Outcome.FALLBACK, ns=MS),
        node(name="Det", outcome=Outcome.COPY, calls=2, ns=3 * MS),
        node(name="Shape", outcome=Outcome.ON_PURPOSE, ns=MS),
    )
    det = by_name(profile)["Det"]
    assert (det["fallback_calls"], det["fallback_ns"], det["copy_ns"]) == (1, 4 * MS, 3 * MS)
    assert by_name(profile)["Shape"]["reasons"] == ["on purpose"]
    assert "on purpose" in profile.render()
    profile.assert_no_fallback(["Det"])


def test_an_accelerator_that_did_not_load_fails_the_gate():
    profile = profile_of(node(name="CUDA", outcome=Outcome.UNAVAILABLE, reason="no libcudnn"))
    assert profile.render().startswith("ONNX Runtime could not load CUDA.")
    with pytest.raises(AssertionError, match="no libcudnn"):
        profile.assert_no_fallback()


def test_a_long_table_is_cut_but_its_total_is_whole():
    profile = profile_of(*(fit(name=f"f{i}", outcome=Outcome.ACCELERATED) for i in range(20)))
    assert profile.render().startswith("Nothing fell back: lib accelerated 20 calls.")
    assert profile.render(top=2).splitlines()[-2].split()[:2] == ["total", "20"]
    assert "18 more rows" in profile.render(top=2)
