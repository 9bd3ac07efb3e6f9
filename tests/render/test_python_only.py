"""The report on a program that has no operators, recorded live."""

import multiprocessing
import re
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import truelap


def fetch(seconds):
    time.sleep(seconds)


def fan_out(pool):
    list(pool.map(fetch, [0.05] * 4))


def spin(seconds):
    until = time.perf_counter() + seconds
    while time.perf_counter() < until:
        pass


def text(profile, **view):
    return " ".join(profile.render(**view).split())


@pytest.fixture(scope="module")
def threaded():
    with ThreadPoolExecutor(4) as pool, truelap.profile(quiet=True) as profile:
        for _ in range(8):
            fan_out(pool)
            truelap.step()
    return profile


@pytest.fixture(scope="module")
def uneven():
    with truelap.profile(quiet=True) as profile:
        for seconds in (0.02, 0.02, 0.02, 0.3, 0.02, 0.02):
            spin(seconds)
            truelap.step()
    return profile


def test_the_headline_names_a_function_and_says_that_it_waits(threaded):
    assert re.search(r"fan_out took the most time: [^.]*, mostly waiting\.", text(threaded))


def test_a_function_on_several_threads_has_a_share_of_their_time(threaded):
    assert threaded.functions().filter(name="fetch")["thread"].to_list() == ["other"]
    [share] = re.findall(r"fetch \(other threads\) [\d,]+ ms >?(\d+)%", text(threaded))
    assert 80 < int(share) <= 100


@pytest.mark.parametrize(("by", "kind"), [(None, "self"), ("function", "total")])
def test_the_plot_has_the_functions_with_their_shares_of_the_run(uneven, tmp_path, by, kind):
    uneven.save(tmp_path / "plot.svg", by=by)
    drawn = (tmp_path / "plot.svg").read_text()
    assert f"Duration by function, in {kind} time" in drawn
    assert re.search(r" ms, (&gt;)?(9\d|100)%", drawn)


def test_a_wait_for_a_pool_names_the_workers_function():
    with (
        truelap.profile(quiet=True) as profile,
        multiprocessing.get_context("fork").Pool(1) as pool,
    ):
        pool.map(spin, [0.1] * 4)
    assert re.search(r"mostly waiting\. The workers spent \d+ ms in spin\.", text(profile))


def test_lines_are_listed_once(uneven):
    report = uneven.render(by="line")
    assert "Python lines by self time" in report
    assert "Lines by true time" not in report


def test_findings_speak_of_no_model_and_no_profiler(uneven):
    report = text(uneven, details=True)
    assert "Try: vectorise spin," in report
    assert re.search(r"spin took \d+ ms in its own code", report)
    assert "lost most of that in spin." in report
    assert "profiling slows the host" not in report


def test_the_gain_in_steps_shorter_than_a_sample_is_that_of_the_mean_step():
    def first():
        until = time.perf_counter() + 0.0012
        while time.perf_counter() < until:
            pass

    with truelap.profile(quiet=True) as profile:
        for _ in range(500):
            first()
            spin(0.0008)
            truelap.step()
    findings = [it["message"] for it in profile.to_dict()["findings"] if it["kind"] == "python"]
    assert findings
    assert all("Without that time, the mean step would go" in message for message in findings)
