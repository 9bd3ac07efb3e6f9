import json
import os
import sys
import threading
import time

import pytest

import truelap
from support.fallbacks import by_name, counts, here, total_ns
from support.programs import cli, execute, profiled, script
from truelap.capture.options import Options
from truelap.capture.process.identity import Process
from truelap.capture.source import SourceContext
from truelap.capture.sources.fallbacks import recorder
from truelap.capture.sources.fallbacks.reported import ReportedSource
from truelap.model.fallbacks import SPANS

LIBRARY = """
    import time, truelap

    def solve(size, seconds=0):
        with truelap.accelerated("mylib", "solve", fast="GPU", slow="CPU") as call:
            if size % 2:
                call.fall_back(ValueError(f"{size} is odd"))
            time.sleep(seconds)
            return size
"""


@pytest.fixture
def solve():
    namespace = {"__name__": "mylib"}
    exec(compile(LIBRARY.replace("\n    ", "\n"), "mylib.py", "exec"), namespace)
    return namespace["solve"]


def recording(**options):
    return truelap.profile(only="fallbacks", quiet=True, **options)


def test_the_line_is_the_callers_and_calls_outside_the_profile_are_left_out(solve):
    solve(1)
    with recording() as p:
        solve(2)
        solve(3)
    [cause] = by_name(p)["solve"]["causes"]
    assert (cause["reason"], cause["source"]) == ("3 is odd", here(-2))
    assert counts(p) == {"solve": (1, 1)}


def test_nested_time_is_counted_once_and_an_exception_passes_through(solve):
    with recording() as p:
        start = time.perf_counter_ns()
        with pytest.raises(KeyError), truelap.accelerated("mylib", "outer"):  # noqa: PT012
            solve(1, 0.05)
            raise KeyError
        elapsed = time.perf_counter_ns() - start
    assert counts(p) == {"outer": (1, 0), "solve": (0, 1)}
    assert 50e6 <= by_name(p)["solve"]["fallback_ns"] <= total_ns(p) <= elapsed


def test_verbose_logs_each_fallback_at_once_as_plain_text(solve, capsys):
    with recording(verbose=True):
        solve(2)
        assert capsys.readouterr().err == ""
        with truelap.accelerated("mylib", "f") as call:
            call.fall_back("\x1b[2J\udc80")
        logged = capsys.readouterr().err
    assert logged.startswith("truelap: mylib: f fell back at ")
    assert logged.endswith(": \\x1b[2J\\udc80\n")


def test_endless_reasons_and_spans_are_capped_but_every_call_counts(solve, monkeypatch):
    monkeypatch.setattr(recorder, "MAX_ENTRIES", 5)
    monkeypatch.setattr(recorder, "MAX_SPANS", 7)
    start = time.time_ns()
    with recording() as p:
        for size in range(1, 100, 2):
            solve(size)
    assert counts(p) == {"solve": (0, 50)}
    assert len(by_name(p)["solve"]["reasons"]) == 5
    assert [note["kind"] for note in p.to_dict()["notes"]] == ["capped", "capped"]
    spans = p._analysis.recording.tables[SPANS]
    assert spans["tid"].to_list() == [str(threading.get_native_id())] * 7
    assert start < spans["start_ns"].min() < spans["end_ns"].max() < time.time_ns()


def test_flushing_from_another_thread_loses_and_repeats_nothing(solve, tmp_path):
    rows = []
    context = SourceContext(
        options=Options(),
        process=Process(threading.current_thread(), 0, is_worker=False, is_block=True),
        windows=None,
        folder=tmp_path,
        note=lambda kind, message: pytest.fail(message),
        report_failure=pytest.fail,
        add_rows=lambda table, added: rows.extend(added if table != SPANS else []),
        flush_all=None,
        set_rank=None,
    )
    source = ReportedSource(context, sys.modules[truelap.accelerated.__module__])
    source.attach()
    workers = [threading.Thread(target=lambda: [solve(2) for _ in range(1000)]) for _ in range(3)]
    for worker in workers:
        worker.start()
    while any(worker.is_alive() for worker in workers):
        source.flush()
        time.sleep(0.0002)
    source.flush()
    source.patches.undo()
    assert sum(row["calls"] for row in rows) == 3000


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_what_came_before_a_fork_counts_once(tmp_path):
    script(tmp_path, LIBRARY, "mylib.py")
    program = """
        import os, sys, mylib
        from truelap.capture.session import current_session
        mylib.solve(1)
        if not os.fork():
            current_session().flush()
            sys.exit()
        assert os.wait()[1] == 0
    """
    assert counts(profiled(tmp_path, program)[0]) == {"solve": (0, 1)}


def test_allowed_fallbacks_pass_and_lines_are_listed(tmp_path):
    script(tmp_path, LIBRARY, "mylib.py")
    program = script(tmp_path, "import mylib\nmylib.solve(1)\nmylib.solve(2), mylib.solve(4)")
    flags = "--fail-on-fallback --allow solve --by line --only fallbacks --format json"
    done = cli("run", *flags.split(), program)
    assert done.returncode == 0, done.stderr
    lines = json.loads(done.stdout)["fallback_lines"]
    assert [(row["source"][-2:], row["calls"], row["accelerated_share"]) for row in lines] == [
        (":2", 1, 0),
        (":3", 2, 1),
    ]


def test_without_a_profile_it_loads_nothing_else(tmp_path):
    script(tmp_path, LIBRARY, "mylib.py")
    program = """
        import sys, importlib
        before = set(sys.modules)
        import mylib
        mylib.solve(1)
        print(*sorted(set(sys.modules) - before))
    """
    done = execute(sys.executable, script(tmp_path, program))
    assert done.stdout.split() == ["mylib", "truelap", "truelap.api", "truelap.api.accelerated"]
