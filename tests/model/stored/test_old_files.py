"""Every release must open the files that earlier ones saved. See `tests/fixtures/record.py`."""

import json
from pathlib import Path

import pytest

import truelap
from truelap.model.stored.archive import VERSION

FIXTURES = Path(__file__).parents[2] / "fixtures"
WORDING = {"summary", "message", "advice"}

every_version = pytest.mark.parametrize("version", range(1, VERSION + 1))
both_kinds = pytest.mark.parametrize("kind", ["profile", "comparison"])


def assert_holds(now, then, where="the result"):
    """Keys may be added and sentences reworded. No figure may change."""
    if isinstance(then, dict):
        assert then.keys() <= now.keys(), where
        for key in then.keys() - WORDING:
            assert_holds(now[key], then[key], f"{where}.{key}")
    elif isinstance(then, list):
        assert len(now) == len(then), where
        for index, pair in enumerate(zip(now, then, strict=True)):
            assert_holds(*pair, f"{where}[{index}]")
    else:
        assert now == (pytest.approx(then) if isinstance(then, float) else then), where


@every_version
@both_kinds
def test_it_gives_the_figures_that_it_gave_when_saved(kind, version):
    then = json.loads((FIXTURES / f"{kind}-v{version}.json").read_text())
    assert_holds(truelap.load(FIXTURES / f"{kind}-v{version}.truelap").to_dict(), then)


@every_version
@both_kinds
def test_it_can_be_shown_compared_and_saved_again(kind, version, tmp_path):
    old = truelap.load(FIXTURES / f"{kind}-v{version}.truelap")
    old.save(tmp_path / "page.html")
    old.save(tmp_path / "new.truelap")
    new = truelap.load(tmp_path / "new.truelap")
    assert new.render() == old.render()
    assert truelap.diff(old, new).to_dict()["ratio"] == 1


def test_the_first_profile_holds_what_its_program_did():
    profile = truelap.load(FIXTURES / "profile-v1.truelap")
    assert profile.steps().height == 4
    assert dict(profile.laps().select("name", "calls").rows()) == {"forward": 4, "solve": 4}
    fallbacks = profile.fallbacks().select("accelerated_calls", "fallback_calls", "reasons")
    assert fallbacks.rows() == [(2, 2, ["the size is odd"])]
    wait = profile.waits().row(0, named=True)
    assert (wait["source"], wait["count"], wait["on"][0]["op"]) == ("train.py:13", 4, "layers")
    assert profile.ops(by="line")["text"][0] == "float(layers(x)[0, 0])"


def test_the_first_comparison_holds_its_samples():
    comparison = truelap.load(FIXTURES / "comparison-v1.truelap")
    assert comparison.variants()["value"].to_list() == [499_500, 999, 49_995_000, 9_999]
    assert comparison.samples().height == comparison.variants()["samples"].sum() > 0
