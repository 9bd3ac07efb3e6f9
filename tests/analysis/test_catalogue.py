"""A table is declared once, and every output works from the declaration."""

import polars as pl
import pytest

import truelap
from support.traces import hidden_wait
from truelap.analysis import catalogue, snapshot
from truelap.analysis.core.analysis import Column, Table, Unit
from truelap.analysis.ranks import merged
from truelap.analysis.view import GROUPINGS, ORDERS, View
from truelap.render import profile as report


@pytest.fixture
def computed(monkeypatch):
    """Adds a table to the catalogue, and lists each time that it is computed."""
    calls = []

    def compute(analysis):
        calls.append(analysis)
        return pl.DataFrame({"name": "everything", "spans": analysis.recording.spans.height})

    table = Table(
        "sizes",
        compute,
        merge=lambda rows: rows.group_by("name").agg(pl.sum("spans")),
        cached=True,
        key="sizes",
        title="Recording size",
        columns=(Column("name", "part", Unit.TEXT), Column("spans", "span count", Unit.COUNT)),
    )
    for module in (merged, report, snapshot):
        monkeypatch.setattr(module, "TABLES", (*catalogue.TABLES, table))
    return calls


def test_a_new_table_is_in_every_output(computed, tmp_path):
    profile = hidden_wait().load()
    assert profile.to_dict()["sizes"] == [{"name": "everything", "spans": 6}]
    assert "Recording size\npart        span count\neverything           6" in profile.render()
    assert "| everything | 6 |" in profile.render("markdown")
    profile.save(tmp_path / "page.html")
    assert "span count" in (tmp_path / "page.html").read_text()
    assert len(computed) == 1


def test_a_new_table_is_merged_across_ranks(computed, tmp_path):
    for rank in range(2):
        hidden_wait().write(tmp_path / f"rank-{rank}.json")
    assert truelap.load(tmp_path).to_dict()["sizes"] == [{"name": "everything", "spans": 12}]


def test_a_new_table_is_cached(computed, tmp_path, monkeypatch):
    monkeypatch.setattr(snapshot, "_MIN_SPANS", 0)
    hidden_wait().load().save(tmp_path / "run.truelap")
    assert truelap.load(tmp_path / "run.truelap").to_dict()["sizes"][0]["spans"] == 6
    assert len(computed) == 1


def test_names_are_distinct_and_the_options_agree_with_the_declarations():
    assert len(catalogue.BY_NAME) == len(catalogue.TABLES)
    assert set(catalogue.VIEWS) == set(GROUPINGS)


@pytest.mark.parametrize("by", GROUPINGS)
def test_every_order_that_is_offered_works(by):
    profile, offered = hidden_wait().load(), 0
    for sort in ORDERS:
        try:
            view = View(by, sort)
        except truelap.TruelapError:
            continue
        assert view.column in profile.ops(by, sort).columns
        offered += 1
    assert offered > 2
