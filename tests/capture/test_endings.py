"""However a job ends, what was recorded is kept, and the job ends as it would have."""

import json
import os
import signal
import subprocess
import sys
import time

import pytest

import truelap
from support.programs import TRUELAP, cli, execute, script
from support.traces import by_name, note_kinds
from truelap.capture import journal
from truelap.capture.session import current_session
from truelap.model.stored.run_folder import journals_of


def started(command):
    """A process in a group of its own, once it has said that it is ready."""
    process = subprocess.Popen(
        [str(part) for part in command],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )
    assert process.stderr.readline() == "ready\n"
    return process


def launched(folder, source, *flags):
    return started([*TRUELAP, "run", "--format", "json", *flags, script(folder, source)])


def test_after_sigkill_the_laps_fallbacks_and_finished_windows_are_there(tmp_path):
    source = """
        import sys, time, torch, truelap
        for _ in range(7):
            with truelap.lap("work"), truelap.accelerated("lib", "solve") as call:
                call.fall_back("no kernel")
                torch.ones(3).sin()
            truelap.step()
        time.sleep(2)
        print("ready", file=sys.stderr, flush=True)
        time.sleep(60)
    """
    process = launched(tmp_path, source, "--steps", "2:5", "--run-dir", tmp_path / "runs")
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    data = json.loads(cli("report", "--format", "json", tmp_path / "runs").stdout)
    assert (data["laps"][0]["calls"], data["fallbacks"][0]["fallback_calls"]) == (7, 7)
    assert by_name(data["ops"])["aten::sin"]["calls"] == 3
    assert [note["kind"] for note in data["notes"]] == ["cut-short", "window"]


def test_sigterm_gives_the_full_report(tmp_path):
    source = """
        import sys, time, torch, truelap
        with truelap.lap("work"):
            torch.ones(3).sin()
        print("ready", file=sys.stderr, flush=True)
        try:
            time.sleep(60)
        finally:
            print("python runs no clean-up after SIGTERM")
    """
    process = launched(tmp_path, source)
    process.terminate()
    out, errors = process.communicate(timeout=60)
    data = json.loads(out)
    assert (process.returncode, errors, data["notes"]) == (-signal.SIGTERM, "", [])
    assert (by_name(data["ops"])["aten::sin"]["calls"], data["laps"][0]["calls"]) == (1, 1)


@pytest.mark.parametrize(
    ("handling", "status"),
    [
        ("done.append(True)", 0),
        ("signal.signal(signal.SIGTERM, before); signal.raise_signal(signal.SIGTERM)", -15),
    ],
)
def test_the_programs_own_handler_runs_and_sees_none_of_ours(tmp_path, handling, status):
    source = f"""
        import signal, sys, threading, time, truelap
        def save(*_):
            with truelap.lap("checkpoint"): pass
            {handling}
        done = []
        assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
        before = signal.signal(signal.SIGTERM, save)
        assert before is signal.SIG_DFL and threading.active_count() == 1
        print("ready", file=sys.stderr, flush=True)
        while not done:  # Python can miss a signal that comes just as one long wait begins.
            time.sleep(0.05)
    """
    process = launched(tmp_path, source)
    os.killpg(process.pid, signal.SIGTERM)
    data = json.loads(process.communicate(timeout=60)[0])
    assert (process.returncode, data["laps"][0]["name"], data["notes"]) == (
        status,
        "checkpoint",
        [],
    )


def test_sigterm_still_ends_a_program_that_is_stuck_in_native_code(tmp_path):
    source = """
        import hashlib, sys, truelap
        with truelap.lap("work"): pass
        print("ready", file=sys.stderr, flush=True)
        hashlib.pbkdf2_hmac("sha512", b"", b"", 2**31 - 1)
    """
    process = launched(tmp_path, source)
    process.terminate()
    data = json.loads(process.communicate(timeout=60)[0])
    assert (process.returncode, data["laps"][0]["calls"]) == (-signal.SIGTERM, 1)


def test_a_block_reports_before_sigterm_ends_the_program(tmp_path):
    source = """
        import sys, time, truelap
        with truelap.profile(format="json"):
            with truelap.lap("work"): pass
            print("ready", file=sys.stderr, flush=True)
            time.sleep(60)
    """
    process = started([sys.executable, script(tmp_path, source)])
    process.terminate()
    data = json.loads(process.communicate(timeout=60)[0])
    assert (process.returncode, data["laps"][0]["calls"]) == (-signal.SIGTERM, 1)


def test_a_block_puts_back_the_signals_and_the_ways_out():
    def state():
        handlers = [signal.getsignal(it) for it in (signal.SIGTERM, signal.SIGUSR2, signal.SIGURG)]
        return handlers, os._exit, os.execv, sys.modules["_signal"].signal, dict(os.environ)

    before = state()
    with truelap.profile(quiet=True):
        assert state() != before
    assert state() == before


def test_a_full_disk_stops_the_recording_and_not_the_program(tmp_path):
    source = """
        import resource, time, torch, truelap
        with truelap.lap("kept"): pass
        time.sleep(2)
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))  # From here, no file can grow.
        for _ in range(100):
            with truelap.lap("lost"):
                torch.ones(3).sin(), time.sleep(0.01)
        print("finished")
    """
    done = cli("run", script(tmp_path, source))
    assert (done.returncode, done.stderr.count("truelap: warning")) == (0, 1)
    assert done.stdout.startswith("finished\n")
    assert "kept" in done.stdout
    assert "cut short" in done.stdout


def test_a_trace_that_does_not_fit_is_removed_and_the_laps_stay(tmp_path):
    source = """
        import resource, torch, truelap
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
        with truelap.lap("kept"):
            [torch.ones(3).sin() for _ in range(500)]
    """
    done = cli("run", "--run-dir", tmp_path, script(tmp_path, source))
    assert ("kept" in done.stdout, "aten::" in done.stdout) == (True, False)
    assert ("Stopped recording torch" in done.stderr, "ERROR" in done.stderr) == (True, False)
    assert not list(tmp_path.rglob("torch-*"))


def test_the_journal_of_a_long_run_stays_small_and_exact(tmp_path, monkeypatch):
    monkeypatch.setattr(journal, "_SLACK_BYTES", 2000)
    with truelap.profile(quiet=True, run_dir=tmp_path, only="fallbacks") as profile:
        session = current_session()
        for _ in range(500):
            with truelap.lap("work"), truelap.accelerated("lib", "solve"):
                pass
            session.flush()
            session.journal.compact()
    [path] = journals_of(next(tmp_path.iterdir()))
    assert path.stat().st_size < 30_000  # Each flush writes over 400 bytes.
    assert profile.laps()["calls"].item() == profile.fallbacks()["accelerated_calls"].item() == 500


def test_half_a_line_and_a_cut_trace_cost_only_themselves(tmp_path):
    with truelap.profile(quiet=True, run_dir=tmp_path), truelap.lap("work"):
        time.sleep(0.001)
    [path] = journals_of(next(tmp_path.iterdir()))
    path.write_bytes(path.read_bytes()[:-9])
    (next(path.parent.glob("window-*")) / "torch-0.json").write_text("")
    profile = truelap.load(tmp_path)
    assert profile.laps()["calls"].item() == 1
    assert note_kinds(profile) == ["cut-short", "unreadable"]


def test_terminating_a_worker_is_as_quick_as_ever(tmp_path):
    source = """
        import multiprocessing, re, time
        worker = multiprocessing.get_context("fork").Process(
            target=re.match, args=["(a+)+$", "a" * 99 + "b"]
        )
        worker.start(), time.sleep(0.3), worker.terminate(), worker.join(30)
        print(worker.exitcode)
    """
    assert execute(*TRUELAP, "run", "--quiet", script(tmp_path, source)).stdout == "-15\n"
