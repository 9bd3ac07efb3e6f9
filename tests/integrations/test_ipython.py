"""Real shells, each in a process of its own, because IPython takes over the one that it is in."""

import json
import sys

import pytest

from support.fallbacks import profile_of
from support.programs import execute, script
from truelap.model.fallbacks import Calls, Outcome

SETUP = """%load_ext truelap
import truelap
def solve(size):
    with truelap.accelerated("mylib", "solve") as call:
        if size % 2:
            call.fall_back("odd <size>")
        return size
"""
CELLS = {
    "setup": SETUP,
    "first": "%%truelap --by line\nkept = solve(1)\nkept + 1",
    "raises": "%%truelap\nsolve(3)\n1 / 0",
    "second": "%%truelap --only fallbacks\nsolve(kept * 2)",
    "line": "%truelap --top 1 -o 'a b.json' solve(len({'-v': \"it's $HOME\"}) * 4)",
    "local": "def f(n):\n    v = %truelap --quiet solve(n)\n    return v\nf(6)",
    "profile": "_truelap",
    "gate": "%truelap --quiet --fail-on-fallback solve(1)",
    "allowed": "%truelap --quiet --fail-on-fallback --allow solve solve(1)",
    "unknown": "%truelap --fast solve(1)",
    "bad value": "%truelap --by colour solve(1)",
    "empty": "%truelap --quiet",
    "help": "%truelap --help",
}
TERMINAL = """
    import json, sys
    from IPython.terminal.interactiveshell import TerminalInteractiveShell
    from IPython.utils.capture import capture_output

    shell = TerminalInteractiveShell.instance(simple_prompt=True, colors="nocolor")
    outcomes = {}
    for name, cell in json.loads(sys.argv[1]).items():
        with capture_output(display=False) as printed:
            ran = shell.run_cell(cell, store_history=True)
        error = ran.error_in_exec and type(ran.error_in_exec).__name__
        outcomes[name] = printed.stdout + printed.stderr, repr(ran.result), error
    print(json.dumps(outcomes))
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("ipython")


@pytest.fixture(scope="module")
def ran(folder):
    """For each cell in turn: what it printed, its value, and the name of its exception."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("IPYTHONDIR", str(folder))
        done = execute(sys.executable, script(folder, TERMINAL), json.dumps(CELLS), cwd=folder)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_a_cell_keeps_its_variables_and_value_and_prints_text(ran):
    printed, value, _ = ran["first"]
    assert "1 of 1 call fell back" in printed
    assert "In [1] line 4" in printed
    assert value == "2"


def test_a_cell_that_raises_reports_and_the_next_starts_afresh(ran):
    printed, _, error = ran["raises"]
    assert error == "ZeroDivisionError"
    assert printed.index("fell back") < printed.index("----> 3 1 / 0")
    assert "Nothing fell back: mylib accelerated 1 call." in ran["second"][0]


def test_a_statement_is_passed_on_untouched_and_sees_local_names(ran, folder):
    assert ran["line"][1:] == ["4", None]
    assert json.loads((folder / "a b.json").read_text())["fallbacks"][0]["name"] == "solve"
    assert ran["local"][1:] == ["6", None]


def test_the_last_profile_is_kept_and_shows_as_text(ran):
    assert "mylib accelerated 1 call" in ran["profile"][0]


def test_the_gate_raises(ran):
    assert (ran["gate"][2], ran["allowed"][2]) == ("AssertionError", None)


@pytest.mark.parametrize(
    ("cell", "hint"), [("unknown", "--fast"), ("bad value", "colour"), ("empty", "nothing to")]
)
def test_bad_usage_gets_one_line(ran, cell, hint):
    printed, _, error = ran[cell]
    assert error == "UsageError"
    assert hint in printed
    assert printed.count("\n") == 1


def test_help_lists_the_options_of_run(ran):
    assert "--fail-on-fallback" in ran["help"][0]


def test_a_kernel_displays_tables(tmp_path, monkeypatch):
    from jupyter_client.manager import KernelManager

    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    manager = KernelManager(ip="127.0.0.1", connection_file=str(tmp_path / "kernel.json"))
    manager.start_kernel(cwd=tmp_path)
    client, messages = manager.client(), []
    try:
        client.start_channels()
        client.wait_for_ready(120)
        for cell in (SETUP, CELLS["first"]):
            client.execute_interactive(cell, output_hook=messages.append, timeout=120)
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    [shown] = [it["content"]["data"] for it in messages if it["msg_type"] == "display_data"]
    assert "<table" in shown["text/html"]
    assert "odd &lt;size&gt;" in shown["text/html"]
    assert "odd <size>" in shown["text/plain"]
    assert "In [1] line 4" in shown["text/plain"]
    assert not [it for it in messages if it["msg_type"] in ("stream", "error")]


def test_markup_in_a_name_stays_text():
    hostile = '"><script>x</script>'
    calls = Calls(system=hostile, name=hostile, outcome=Outcome.FALLBACK, reason=hostile)
    assert "<script" not in profile_of(calls)._repr_html_()
