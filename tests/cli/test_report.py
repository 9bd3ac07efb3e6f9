import csv
import json
import os
import sys

import pytest

from support.programs import cli, execute
from support.traces import Trace, hidden_wait


@pytest.fixture
def trace(tmp_path):
    return hidden_wait().write(tmp_path / "trace.json")


def test_json_has_every_key_and_every_row(trace):
    data = json.loads(
        cli("report", trace, "--format", "json", "--top", "1", "--by", "kernel").stdout
    )
    assert data.keys() >= {"version", "wall_ns", "notes", "device_work", "devices", "threads"}
    assert data.keys() >= {"waits", "laps", "fallbacks", "findings"}
    assert (len(data["ops"]), data["kernels"][0]["name"]) == (4, "gemm")


def test_sort_and_top(trace):
    done = cli("report", trace, "--format", "csv", "--sort", "host", "--top", "2")
    names = [row["name"] for row in csv.DictReader(done.stdout.splitlines())]
    assert names == ["aten::one_hot", "aten::item"]


def test_each_output_is_of_the_kind_that_its_suffix_names(trace, tmp_path):
    done = cli(
        "report", trace, *(f"-oout.{it}" for it in ("truelap", "json", "csv", "md")), cwd=tmp_path
    )
    assert cli("report", tmp_path / "out.truelap").stdout == done.stdout
    assert json.loads((tmp_path / "out.json").read_text())["version"] == 1
    assert (tmp_path / "out.csv").read_text().startswith("name,calls,")
    assert "| gemm" in (tmp_path / "out.md").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.json"], "missing.json: no such file"),
        (["empty.json"], "empty.json: is empty"),
        (["trace.json", "-o", "trace.json"], "trace.json: is also an input"),
        (["trace.json", "-o", "no/out.json"], "the folder no does not exist"),
        (["trace.json", "-o", "out.xyz"], "out.xyz: cannot write this kind"),
        (["trace.json", "--by", "colour"], "cannot group by 'colour'"),
        (["trace.json", "--by", "kernel", "--sort", "host"], "cannot sort by 'host'"),
        (["trace.json", "--format", "xml"], "unknown format 'xml'"),
    ],
)
def test_bad_input_is_one_line_and_status_2(trace, tmp_path, arguments, message):
    (tmp_path / "empty.json").touch()
    done = cli("report", *arguments, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    [line] = done.stderr.splitlines()
    assert message in line


def test_an_ascii_terminal_still_gets_the_report(trace):
    done = cli("report", trace, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert "980 us" in done.stdout


def test_data_is_utf8_whatever_the_terminal(tmp_path):
    trace = Trace().op("é µs", 0, 1).write(tmp_path / "trace.json")
    done = cli("report", trace, "--format", "csv", env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert "é µs," in done.stdout


def test_importing_truelap_and_starting_a_profile_load_no_other_package():
    code = """
import sys
before = set(sys.modules)
import truelap
with truelap.profile(quiet=True):
    print({name.split(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)
"""
    assert execute(sys.executable, "-c", code).stdout == "{'truelap'}\n"
