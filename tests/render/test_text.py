import csv
import io

import pytest
from markdown_it import MarkdownIt

from support.traces import Trace, hidden_wait
from truelap.base.names import short_name
from truelap.base.units import duration, share, size

AWKWARD = ["</script><img onerror=x>", "[/bold]", "a|b", "$x$", "=1+1", "*a* _b_ `c` [d](e)"]


def test_the_report_prints_what_it_renders(capsys):
    profile = hidden_wait().load()
    profile.report()
    assert capsys.readouterr().out == profile.render()
    assert "all of it for aten::mm. It only looks slow." in " ".join(profile.render().split())


def test_long_names_fit_in_80_columns():
    trace = Trace().launch("op" * 200, 0, (10, 500), name="k" * 900).sync("item", 20, 500)
    for by in ("op", "kernel"):
        assert max(map(len, trace.load().render(by=by).splitlines())) <= 80


@pytest.mark.parametrize("name", AWKWARD)
def test_a_name_is_shown_as_typed(name):
    profile = Trace().op(name, 0, 5).load()
    assert f"\n{name}" in profile.render()
    tokens = MarkdownIt().enable("table").parse(profile.render("markdown"))
    cells = [[(it.type, it.content) for it in token.children or ()] for token in tokens]
    assert [("text", name)] in cells
    [row] = csv.DictReader(io.StringIO(profile.render("csv")))
    assert row["name"] == ("'" + name if name[0] == "=" else name)


@pytest.mark.parametrize("format", ["table", "markdown", "csv", "json"])
def test_an_escape_sequence_never_reaches_the_terminal(format):
    text = Trace().op("\x1b[31mred", 0, 5).load().render(format)
    assert "\x1b" not in text
    assert "[31mred" in text


def test_a_kernels_name_is_cut_to_what_it_does():
    name = (
        "void at::native::vectorized_elementwise_kernel<4, at::native::CUDAFunctor_add<float>, "
        "at::detail::Array<char*, 3> >(int, at::native::CUDAFunctor_add<float>)"
    )
    assert short_name(name) == "vectorized_elementwise_kernel<CUDAFunctor_add>"


def test_figures():
    assert [duration(ns) for ns in (840, 999_600, 30_100_000, 2_013_000_000, 75e9)] == [
        *("840 ns", "1.00 ms", "30.1 ms", "2,013 ms", "75.0 s")
    ]
    assert [size(count) for count in (512, 1024, 999_600, 2 * 10**12)] == [
        *("512 B", "1.02 kB", "1.00 MB", "2,000 GB")
    ]
    assert [share(part, 1000) for part in (0, 1, 500, 999)] == ["0%", "<1%", "50%", ">99%"]
