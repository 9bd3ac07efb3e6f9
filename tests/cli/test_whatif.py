import json

import pytest

from support.programs import cli
from support.traces import Trace, hidden_wait


@pytest.fixture
def trace(tmp_path):
    return hidden_wait().write(tmp_path / "trace.json")


def test_changes_are_made_together_and_saved(trace, tmp_path):
    changes = ["--scale", "aten::m*=0.5", "--scale", "gemm=4", "--remove", "waits"]
    done = cli("whatif", trace, *changes, "--format", "json", "-o", tmp_path / "out.md")
    data = json.loads(done.stdout)
    assert (data["per"], data["measured_ns"]) == ("recording", 1_100_000)
    assert data["predicted_ns"] == 20_000 + 2 * 980_000
    assert "Without waits" in (tmp_path / "out.md").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--scale", "aten::mm"], "give a name and a factor"),
        (["--scale", "aten::mm=2x"], "give a name and a factor"),
        (["--scale", "mm=0.5"], "the nearest are gemm, aten::mm"),
        (["--remove", "all"], "cannot remove 'all'"),
        (["-o", "out.truelap"], "cannot write this kind of file"),
    ],
)
def test_bad_usage_is_one_line(trace, arguments, message):
    done = cli("whatif", trace, *arguments)
    assert done.returncode == 2
    assert message in done.stderr
    assert len(done.stderr.splitlines()) == 1


def test_an_operator_named_like_a_scopes_row_is_not_taken_for_one(tmp_path):
    trace = Trace().op("[in session_creation]", 0, 5000).scope("tokenize", 5000, 9000)
    done = cli("whatif", trace.op("aten::mm", 9000, 9100).write(tmp_path / "trace.json"))
    assert "tokenize 2x faster" in done.stdout
