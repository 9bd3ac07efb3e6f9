import json
import os
import pty
import subprocess

import pytest
from typer.testing import CliRunner

from support.programs import TRUELAP, cli, script
from support.traces import Trace
from truelap import TruelapError
from truelap.cli import app

PROGRAM = """
    import os, signal, time

    os.system("echo compiling")

    def make(ms, shape=None):
        if ms == "stop":
            return lambda: signal.raise_signal(signal.SIGINT)
        return lambda: time.sleep(ms / 1000) or ms
"""


def sweep(folder, *flags):
    program = script(folder, PROGRAM)
    return cli("sweep", f"{program}:make", "--seconds-per-variant", "0.05", *flags, cwd=folder)


def test_a_sweep_prints_clean_json_and_report_reopens_it(tmp_path):
    grid = ["--grid", "ms=1,20.5,text", "--grid", "shape=(2,3)", "--baseline", "ms=20.5"]
    done = sweep(tmp_path, *grid, "--format", "json", "-o", "a.truelap", "-o", "a.html")
    data = json.loads(done.stdout)
    assert (done.returncode, done.stderr) == (0, "compiling\n")
    assert data["variants"][0]["params"] == {"ms": 1, "shape": [2, 3]}
    assert data["variants"][0]["ratio"] < 0.7
    assert [row["verdict"] for row in data["variants"][1:]] == ["baseline", "failed"]
    assert json.loads(cli("report", tmp_path / "a.truelap", "--format", "json").stdout) == data
    assert "ms=20.5" in (tmp_path / "a.html").read_text()


def test_ctrl_c_keeps_the_groups_that_were_measured(tmp_path):
    done = sweep(tmp_path, "--grid", "ms=1,stop", "--group-by", "ms", "--format", "json")
    assert done.returncode == 130
    assert [bool(row["median_ns"]) for row in json.loads(done.stdout)["variants"]] == [True, False]


def test_a_terminal_sees_a_progress_bar(tmp_path):
    ours, theirs = pty.openpty()
    command = [*TRUELAP, "sweep", f"{script(tmp_path, PROGRAM)}:make", "--grid", "ms=30,60"]
    environment = os.environ | {"TERM": "xterm"}
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=theirs, env=environment, check=True)
    os.set_blocking(ours, False)
    assert b"Timing" in os.read(ours, 4096)
    os.close(ours)
    os.close(theirs)


@pytest.mark.parametrize(
    ("source", "target", "grid", "message"),
    [
        (PROGRAM, "make", "size=1", "make has no parameter 'size'; it takes ms, shape"),
        (PROGRAM, "mak", "ms=1", "has no 'mak'; its functions are make"),
        (PROGRAM, "make", "ms=text", "every variant failed, first TypeError"),
        ("x = 1\n1 / 0", "make", "ms=1", "program.py:2: division by zero"),
    ],
    ids=["parameter", "function", "all-failed", "import"],
)
def test_a_bad_program_gets_one_line(tmp_path, source, target, grid, message):
    done = cli("sweep", f"{script(tmp_path, source)}:{target}", "--grid", grid)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert message in done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("sweep a.py:make", "grid is empty"),
        ("sweep a.py:make --grid n=", "no name or no value"),
        ("sweep a.py:make --grid n=1 --grid n=2", "given twice"),
        ("sweep a.py --grid n=1", "name a function"),
        ("sweep a.py:make --grid n=1", "no such file"),
        ("sweep a.py:make --grid n=1 --size m", "choose from n"),
        ("sweep a.py:make --grid n=1 -o a.trace.json", "cannot write this kind"),
        ("diff a.json a.json --fail-above 5", "such as 5% or 0.05"),
        ("diff a.json a.json -o a.json", "is also an input"),
        ("diff a.json b.json", "b.json: no such file"),
    ],
)
def test_bad_usage_is_refused(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    Trace().op("mm", 0, 1).write(tmp_path / "a.json")
    error = CliRunner().invoke(app, arguments.split()).exception
    assert isinstance(error, TruelapError)
    assert message in str(error)


@pytest.mark.parametrize(("limit", "status"), [("5%", 3), ("0.25", 0), ("20%", 0)])
def test_the_gate_decides_the_status_and_the_report_comes_anyway(tmp_path, limit, status):
    paths = [str(Trace().op("a|b", 0, n).write(tmp_path / f"{n}.json")) for n in (100, 120)]
    flags = ["--fail-above", limit, "--format", "markdown", "-o", str(tmp_path / "diff.svg")]
    done = CliRunner().invoke(app, ["diff", *paths, *flags])
    assert done.exit_code == status
    assert "| a\\|b | 100 µs | 120 µs |" in done.stdout
    assert "a|b" in (tmp_path / "diff.svg").read_text()
