"""Outputs are checked first, written whole or not at all, and never replace an input."""

import os
import stat

import pytest

import truelap
from support.programs import cli, script
from support.traces import hidden_wait
from truelap.base.files import check_writable, replacing


@pytest.fixture
def trace(tmp_path):
    return hidden_wait().write(tmp_path / "trace.json")


@pytest.mark.parametrize(
    ("fault", "raised"),
    [(KeyboardInterrupt, KeyboardInterrupt), (OSError(28, "No space"), truelap.TruelapError)],
)
def test_a_failed_write_leaves_the_old_file_and_no_draft(tmp_path, fault, raised):
    path = tmp_path / "out.json"
    path.write_text("old")

    def write_half():
        with replacing(path) as file:
            file.write(b"half")
            file.flush()
            assert path.read_text() == "old"
            raise fault

    with pytest.raises(raised):
        write_half()
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")


def test_a_link_stays_a_link_and_a_private_file_private(trace, tmp_path):
    real, link = tmp_path / "real.md", tmp_path / "link.md"
    real.touch(mode=0o600)
    link.symlink_to(real)
    truelap.load(trace).save(link)
    assert (link.is_symlink(), stat.S_IMODE(real.stat().st_mode)) == (True, 0o600)
    assert "aten::mm" in real.read_text()


def test_a_tilde_is_the_home_folder(trace, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    truelap.load(trace).save("~/out.md")
    assert (tmp_path / "out.md").is_file()


@pytest.mark.parametrize("make_link", [os.symlink, os.link])
def test_an_input_is_known_by_any_name(trace, tmp_path, make_link):
    make_link(trace, other := tmp_path / "other.json")
    profile = truelap.load(trace)
    for result in (profile, truelap.diff(profile, profile)):
        with pytest.raises(truelap.TruelapError, match="is also an input"):
            result.save(other)


def test_a_run_folders_own_files_are_inputs(tmp_path):
    program = script(tmp_path, "import truelap\nwith truelap.lap('a'): pass")
    cli("run", "--run-dir", tmp_path / "run", program)
    [facts] = tmp_path.rglob("run.json")
    profile = truelap.load(facts.parent)
    with pytest.raises(truelap.TruelapError, match="is also an input"):
        profile.save(facts)
    for _ in range(2):
        profile.save(facts.with_name("report.html"))


def test_paths_that_cannot_be_written(tmp_path):
    (tmp_path / "folder.html").mkdir()
    (tmp_path / "astray.html").symlink_to("nowhere/out.html")
    (tmp_path / "loop.html").symlink_to("loop.html")
    os.mkfifo(tmp_path / "pipe.json")
    for name, cause in {
        "folder.html": "is a folder",
        "astray.html": "nowhere does not exist",
        "loop.html": "cannot be written",
        "pipe.json": "not a plain file",
        "long" * 100: "name too long",
    }.items():
        with pytest.raises(truelap.TruelapError, match=cause):
            check_writable(tmp_path / name)


@pytest.mark.parametrize(
    "verb",
    [
        ["run", "program.py"],
        ["syncs", "program.py"],
        ["sweep", "program.py:make", "--grid", "n=1"],
        ["onnx", "program.py"],
        ["diff", "program.py", "program.py"],
    ],
)
def test_every_verb_checks_its_output_before_it_works(tmp_path, verb):
    program = script(tmp_path, "open('ran', 'w')")
    done = cli(verb[0], "-o", "missing/out.html", *verb[1:], cwd=tmp_path)
    assert (done.returncode, list(tmp_path.iterdir())) == (2, [program])
    assert "missing does not exist" in done.stderr


def test_one_failed_output_costs_no_other(trace, tmp_path):
    flags = ["--range", "5:6", "-o", "a.trace.json", "-o", "b.truelap"]
    done = cli("report", trace, *flags, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, truelap.load(tmp_path / "b.truelap").render())


@pytest.mark.parametrize("arguments", [["in.json"], ["--config=in.json"]])
def test_a_programs_arguments_are_inputs(tmp_path, arguments):
    config = script(tmp_path, "{}", "in.json")
    done = cli("run", "-o", "in.json", script(tmp_path, ""), *arguments, cwd=tmp_path)
    assert (done.returncode, config.read_text()) == (2, "{}")
