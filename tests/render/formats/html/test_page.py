"""The page's sections and tables, in real Chromium."""

import os
import re
import sys

import pytest

import truelap
from support.fallbacks import profile_of
from support.machine import Machine
from support.onnx_models import node, profile_file, run
from support.programs import cli
from support.traces import Trace, hidden_wait
from truelap.analysis.ranks import merged
from truelap.model.fallbacks import Calls, Outcome
from truelap.render.charts import CHARTS
from truelap.render.charts.chart import Axis, Chart, Mark, Series


def titles(page):
    return page.locator("h2").all_inner_texts()


def section(page, title):
    return page.locator("section", has=page.get_by_role("heading", name=title, exact=True))


def names(table, part="tbody"):
    return table.locator(f"{part} th > .name").all_inner_texts()


def sorted_by(table, heading):
    table.get_by_role("button", name=heading, exact=True).click()
    return names(table)


def two_ranks(folder):
    paths = [hidden_wait().write(folder / f"rank-{rank}.json") for rank in range(2)]
    return truelap.load(paths)


def test_the_top_shows_the_misplaced_blame(visit):
    trace = Trace().launch("aten::mm", 0, (20, 90_000)).sync("aten::item", 100, 90_005)
    page = visit(trace.op("aten::add", 90_010, 120_000).load())
    assert page.inner_text("h1").startswith("Compute-bound: the recording lasts 120 ms")
    assert titles(page)[:3] == ["Findings", "Predictions", "Timeline"]
    assert "aten::item only looks slow" in page.inner_text(".findings")
    mm, item, _ = page.locator(".apparent_time .pair:not(.heads)").all()
    assert mm.locator("b").all_inner_texts() == ["10.0 µs", "89.9 ms"]
    assert item.locator("b").all_inner_texts() == ["89.9 ms", "5.00 µs"]
    moved = item.locator("i.wait").bounding_box()["width"]
    assert moved == pytest.approx(mm.locator("i.work").bounding_box()["width"], abs=1)
    assert moved > 200


def test_an_unexplained_wait_is_not_drawn_as_the_callers_own_time(visit):
    page = visit(Trace().launch("aten::mm", 0, (10, 30)).sync("aten::item", 20, 90_000).load())
    item = page.locator(".apparent_time .pair", has_text="aten::item").first
    own, unexplained = (item.locator(it).first.bounding_box() for it in (".own", ".unexplained"))
    assert own["width"] < 1 < 200 < unexplained["width"]


def test_smaller_findings_are_folded_away(visit):
    calls = (Calls(system="lib", name=it, outcome=Outcome.FALLBACK, ns=10**9) for it in "abcdef")
    page = visit(profile := profile_of(*calls))
    assert page.locator(".findings li:visible").count() == 4
    page.press(".findings summary", "Enter")
    assert page.locator(".findings li:visible").count() == profile.findings().height > 4


def test_empty_sections_do_not_appear(visit):
    page = visit(Trace().op("aten::add", 0, 5).load())
    assert titles(page) == [
        "Predictions",
        "Timeline",
        "Operators",
        "Environment",
    ]
    assert page.locator(".timeline .legend li").all_inner_texts() == ["operator"]


def test_sorting_and_filtering_reach_every_row(visit):
    trace = Trace()
    for number in range(1, 41):
        trace.op(f"op{number}", 100 * number * (number - 1), 100 * number * (number + 1))
    table = section(visit(trace.load()), "Operators")
    assert names(table) == [f"op{number}" for number in range(40, 25, -1)]
    assert sorted_by(table, "true")[:6] == ["op1", "op2", "op3", "op4", "op5", "op6"]
    assert sorted_by(table, "operator")[8:11] == ["op9", "op10", "op11"]
    table.get_by_role("searchbox").fill("OP4")
    assert names(table) == ["op4", "op40"]
    assert table.get_by_role("status").inner_text() == "2 of 40 rows"
    table.get_by_role("searchbox").fill("")
    table.get_by_role("button", name="Show 25 more").click()
    assert len(names(table)) == 40


def test_onnx_nodes_sort_across_units_and_are_found_on_the_timeline(visit, tmp_path):
    nodes = [
        node("small", "Relu", 100, 900, output_size="502000"),
        node("large", "Conv", 1000, 20, output_size="6000000"),
    ]
    page = visit(truelap.load(profile_file(tmp_path, [*nodes, run(99, 1000)])))
    table = section(page, "Nodes by true time")
    assert names(table) == ["small", "large"]
    assert sorted_by(table, "output") == ["large", "small"]
    page.fill(".timeline input", "large")
    page.press(".timeline input", "Enter")
    assert page.inner_text(".inspector .name") == "Conv"


def test_a_total_stays_at_the_foot_of_the_fallbacks(visit):
    calls = (
        Calls(system="lib", name=name, outcome=Outcome.FALLBACK, ns=ns, reason="sparse input")
        for name, ns in [("zeta", 9000), ("alpha", 5000)]
    )
    page = visit(profile_of(*calls))
    table = section(page, "lib: accelerated and fallback calls")
    assert (sorted_by(table, "function"), names(table, "tfoot")) == (["alpha", "zeta"], ["total"])
    assert "zeta: sparse input" in section(page, "Reasons").inner_text()
    assert "Timeline" not in titles(page)


def test_laps_keep_their_path_in_any_order(visit):
    with truelap.profile(quiet=True) as profile:
        for outer in ("train", "eval"):
            with truelap.lap(outer), truelap.lap("forward"):
                pass
    table = section(visit(profile), "Laps")
    assert sorted_by(table, "lap") == ["eval", "eval > forward", "train", "train > forward"]


def test_the_flame_view_is_by_true_time_and_widens_by_keyboard(visit):
    trace = Trace().scope("forward", 0, 20).launch("aten::mm", 0, (10, 750))
    trace.scope("loss", 20, 1000).sync("aten::item", 20, 750)
    page = visit(trace.load())
    whole, forward, loss = page.locator(".flame button").all()
    assert (forward.inner_text(), loss.inner_text()) == ("forward 750 µs, 75%", "loss 250 µs, 25%")
    width = whole.bounding_box()["width"]
    assert loss.bounding_box()["width"] == pytest.approx(width / 4, abs=1)
    whole.focus()
    for key in ("ArrowDown", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    assert (loss.bounding_box()["width"], forward.is_hidden()) == (pytest.approx(width), True)
    page.keyboard.press("Escape")
    assert forward.is_visible()


def test_a_sweep_has_a_page(visit, monkeypatch):
    machine = Machine(monkeypatch)
    page = visit(truelap.sweep(lambda ms: machine.function(ms), {"ms": [4, 1, 8]}, quiet=True))
    assert page.inner_text("h1").startswith("ms=1 is the fastest")
    assert page.locator(".pair:has(.badge) .name").inner_text() == "ms=1"
    table = section(page, "Variants")
    assert sorted_by(table, "first call") == ["ms=8", "ms=4", "ms=1"]


def test_a_diff_has_a_page(visit, tmp_path):
    before = Trace().op("kept", 0, 100).op("gone", 100, 2100).write(tmp_path / "old.json")
    after = Trace().op("kept", 0, 900).op("came", 900, 2400).write(tmp_path / "new.json")
    page = visit(truelap.diff(before, after))
    assert page.inner_text(".subject") == "diff: old.json, new.json"
    assert page.locator(".changes .name").all_inner_texts() == ["gone", "came", "kept"]
    table = section(page, "Change in true time")
    assert sorted_by(table, "after") == ["came", "kept", "gone"]
    assert names(table, "tfoot") == ["(total)"]


def test_one_rank_can_be_picked(visit, tmp_path):
    page = visit(two_ranks(tmp_path))
    assert names(section(page, "Ranks"), "tfoot") == ["least", "median", "most"]
    page.get_by_label("Rank", exact=True).select_option("1")
    groups = page.locator(".lines h3").all_inner_texts()
    assert groups == ["rank 1, process 100", "rank 1, device 0"]


def test_search_filters_and_the_selection_follow_the_rank(visit, tmp_path):
    page = visit(two_ranks(tmp_path))
    waits = section(page, "Waits")
    waits.get_by_role("searchbox").fill("rank 1 one_hot")
    assert waits.get_by_role("status").inner_text() == "1 of 2 rows, of rank 1"
    waits.get_by_role("searchbox").fill("")
    page.fill(".timeline input", "gemm")
    page.press(".timeline input", "Enter")
    assert page.inner_text(".matches").startswith("1 of 2 matches")
    page.select_option("#rank", "1")
    assert (page.inner_text(".matches"), page.is_visible(".inspector .name")) == ("1 match", False)
    assert waits.locator("tbody td:first-of-type").all_inner_texts() == ["1"]
    assert "of all ranks together" in section(page, "Operators").get_by_role("status").inner_text()
    page.get_by_role("button", name="Longest wait").click()
    assert (page.input_value("#rank"), page.is_visible(".inspector .name")) == ("1", True)


def test_a_straggler_links_to_its_rank(visit, tmp_path):
    for rank, entered in enumerate([1000, 9000]):
        trace = Trace().op("aten::sort", 0, entered)
        trace.launch("c10d::allreduce_", entered, (entered + 10, 9500), name="ncclKernel_AllReduce")
        trace.write(tmp_path / f"rank-{rank}.json")
    page = visit(truelap.load(tmp_path))
    page.get_by_role("heading", name="straggler").click()
    assert page.locator(".lines h3").all_inner_texts()[0] == "rank 1, process 100"
    assert "waiting for rank 1 for 8.00 ms" in page.inner_text(".highlight")
    page.go_back()
    page.wait_for_selector(".highlight", state="hidden")
    assert page.input_value("#rank") == ""


def test_a_row_links_to_its_own_spans_only(visit):
    page = visit(Trace().op("aten::add", 0, 10).op("aten::add_", 10, 90).load())
    section(page, "Operators").get_by_role("button", name="on the timeline").last.click()
    assert page.inner_text(".matches").startswith("1 of 1 match")
    assert page.inner_text(".inspector .name") == "aten::add"


def test_modules_are_labelled_by_what_tells_them_apart(visit):
    trace = Trace().add("python_function", "nn.Module: Linear_0", 0, 90).op("aten::mm", 0, 90)
    assert visit(trace.load()).locator(".flame .name").all_inner_texts() == ["all", "Linear_0"]


def test_every_kernel_of_a_real_trace_is_found_by_the_name_in_its_table(visit, shared):
    profile = truelap.load(shared / "traces/tracelens/h100_qwen.json.gz")
    page = visit(profile)
    table = section(page, "Device work")
    table.get_by_role("button", name=re.compile("Show .* more")).click()
    shown = table.locator("tbody th > .name, tbody summary").all_inner_texts()
    for name, calls in zip(shown, profile.ops(by="kernel")["calls"], strict=True):
        page.fill(".timeline input", name)
        assert int(page.inner_text(".matches").split()[0].replace(",", "")) >= calls, name


def test_a_charts_long_ticks_are_whole(visit, monkeypatch):
    rate = Axis("rate", "{:,} TFLOP/s".format)
    chart = Chart("Roofline", rate, rate, [Series("mm", Mark.POINTS, [1], [5000])])
    monkeypatch.setitem(CHARTS, "efficiency", lambda _: [chart])
    figure = visit(hidden_wait().load(), viewport={"width": 400, "height": 700}).locator("figure")
    assert figure.get_by_text("4,000 TFLOP/s").bounding_box()["x"] > figure.bounding_box()["x"]


def test_a_prediction_that_fails_costs_only_the_predictions(visit, monkeypatch):
    def fail(*_):
        raise truelap.TruelapError("no operator has that name")

    monkeypatch.setattr("truelap.render.formats.html.answer.forecast", fail)
    page = visit(Trace().op("aten::add", 0, 1000).load())
    assert "There are no predictions" in page.inner_text("main")
    assert "Operators" in titles(page)


def test_ranks_too_large_for_a_timeline_keep_their_tables(visit, tmp_path, monkeypatch):
    monkeypatch.setattr("truelap.analysis.core.analysis._MAX_SPANS_AT_ONCE", 0)
    monkeypatch.setattr("truelap.analysis.replay.baseline._MAX_SPANS_UNASKED", 0)
    monkeypatch.setattr(merged.MergedAnalysis, "recording", property(pytest.fail))
    page = visit(two_ranks(tmp_path))
    assert "too many spans for one timeline" in page.inner_text("main")
    assert "Timeline" not in titles(page)
    assert names(section(page, "Waits")) == ["aten::one_hot"] * 2
    assert not page.locator("[data-link]").count()


def test_dark_follows_the_system_until_it_is_switched(visit):
    page = visit(hidden_wait().load(), color_scheme="dark")

    def is_dark():
        colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
        return max(map(int, re.findall(r"\d+", colour))) < 64

    assert is_dark()
    page.press("#theme", "Enter")
    assert not is_dark()


def test_a_narrow_window_needs_no_sideways_scrolling(visit):
    trace = Trace().launch("long" * 90, 0, (20, 90_000)).sync("aten::item", 100, 90_005)
    page = visit(trace.load(), viewport={"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_a_real_trace(visit, shared):
    page = visit(truelap.load(shared / "traces/param/resnet.json.gz"))
    section(page, "Waits").get_by_role("button", name="show on the timeline").first.click()
    assert "for the work of aten::convolution_backward" in page.inner_text(".inspector")


@pytest.mark.parametrize("flags", [[], ["-o", "mine.html"]])
def test_open_shows_the_page_in_the_browser(tmp_path, flags):
    hidden_wait().write(tmp_path / "trace.json")
    fetch = "import sys, urllib.request as it; it.urlretrieve(sys.argv[1], 'shown')"
    environment = {"BROWSER": f'{sys.executable} -c "{fetch}" %s', "TMPDIR": str(tmp_path)}
    cli("report", "trace.json", "--open", *flags, cwd=tmp_path, env=os.environ | environment)
    [page] = tmp_path.rglob("*.html")
    assert (tmp_path / "shown").read_bytes() == page.read_bytes()


def test_the_budget_bar_has_the_idle_time_of_a_trace_with_no_launches(visit):
    page = visit(Trace().work(1, 0, 400).work(2, 600, 1000).load())
    assert page.locator(".budget button b").all_inner_texts() == ["compute 80%", "idle 20%"]
