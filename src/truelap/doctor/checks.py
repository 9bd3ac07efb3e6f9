"""The checks. Each returns what it saw, or raises `WrongAnswerError` or `NotApplicableError`.

Counts must be exact at the first try. A busy machine can stall any block, so a time is compared
only with another of the same try, by a wide margin, and such a check has several tries.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from time import perf_counter_ns
from typing import Any

import truelap
from truelap.base.units import counted, duration
from truelap.doctor.workloads import NotApplicableError, Workload

Check = Callable[[Any], str]

_CALLS = 3
_TRIES = 4
_PLANTED_NS = 100_000_000
_MAX_QUEUED = 24
"""Short of any limit on queued launches, at which a launch itself would wait."""
_LAP = "planted"


class WrongAnswerError(Exception):
    """truelap's answer is not the one that was planted."""


def expect(is_right: object, seen: str) -> None:
    """Fail the check, with what it saw, unless the answer is right."""
    if not is_right:
        raise WrongAnswerError(seen)


def retried(check: Check) -> Check:
    """Make a check of times fail only if it is wrong at every try."""

    @wraps(check)
    def try_repeatedly(work: Workload) -> str:
        for _ in range(_TRIES - 1):
            with suppress(WrongAnswerError):
                return check(work)
        return check(work)

    return try_repeatedly


def window(work: Workload) -> str:
    """Check that a window has each of its products, and none of those launched before it."""
    _needs_operators(work)
    earlier = work.launch()
    with truelap.profile(quiet=True) as profile:
        work.prepare()
        work.read(_launch(work, _CALLS))
    work.read(earlier)
    data = _report(profile)
    row = next((op for op in data["ops"] if op["name"] == work.operator), None)
    calls = row["calls"] if row else 0
    seen = f"recorded {calls} of {_CALLS} calls of {work.operator}"
    expect(calls == _CALLS, seen)
    if work.has_device_work:
        expect(row and row["device_ns"], f"{seen}, but none of their kernels")
        seen += ", with their kernels"
    return seen


@retried
def wait(work: Workload) -> str:
    """Check that a cheap call's wait is charged to the products that were queued before it."""
    _needs_operators(work)
    if not work.has_device_work:
        raise NotApplicableError("a profile of this device has no queued work to wait for")
    count = _enough_products(work)
    with truelap.profile(quiet=True) as profile:
        result = _launch(work, count)
        start = perf_counter_ns()
        work.read(result)
        waited_ns = perf_counter_ns() - start
    causes = (cause for row in _report(profile)["waits"] for cause in row["on"])
    charged_ns = sum(cause["ns"] for cause in causes if cause["op"] == work.operator)
    seen = f"charged {duration(charged_ns)} of a {duration(waited_ns)} wait to {work.operator}"
    expect(waited_ns / 2 < charged_ns < 2 * waited_ns, seen)
    return seen


@retried
def lap(work: Workload) -> str:
    """Check that a lap has the time of its own products, and not that of earlier ones."""
    count = _enough_products(work)
    own_ns, whole_ns = _lap_around(work, lambda: _launch(work, count))
    seen = f"a lap has {duration(own_ns)} of its {duration(whole_ns)} of work"
    expect(whole_ns / 2 < own_ns <= whole_ns, seen)
    earlier = _launch(work, count)
    empty_ns, _ = _lap_around(work, lambda: earlier)
    expect(4 * empty_ns < whole_ns, f"an empty lap has {duration(empty_ns)} of earlier work")
    return seen


def graph_replay(work: Workload) -> str:
    """Check that a lap does not break a capture, and that replays are timed and recorded."""
    count = _enough_products(work)
    replay = work.capture(truelap.lap("captured")(lambda: _launch(work, count)))
    work.read(replay())

    @retried
    def is_timed(work: Workload) -> str:
        own_ns, whole_ns = _lap_around(work, replay)
        seen = f"a lap has {duration(own_ns)} of a {duration(whole_ns)} replay"
        expect(2 * own_ns > whole_ns, seen)
        return seen

    seen = is_timed(work)
    if work.has_device_work:
        with truelap.profile(quiet=True) as profile:
            work.read(replay())
        kernels = _report(profile)["device_work"]["kernel"]["count"]
        seen += f"; recorded {counted(kernels, 'kernel')} for {counted(count, 'product')}"
        expect(kernels >= count, seen)
    return seen


CHECKS: dict[str, Check] = {
    "window": window,
    "wait": wait,
    "lap": lap,
    "graph": graph_replay,
    # It comes last, as a profiler most often loses its kernels once a graph has been replayed.
    "window 2": window,
}


def _needs_operators(work: Workload) -> None:
    if work.operator is None:
        raise NotApplicableError("truelap times this framework, but does not record its operators")


def _launch(work: Workload, count: int) -> Any:
    """Start several products, and return the last one's result."""
    return [work.launch() for _ in range(count)][-1]


def _enough_products(work: Workload) -> int:
    """Return how many products take long enough to stand out from a timer's noise."""
    start = perf_counter_ns()
    work.read(work.launch())
    return min(math.ceil(_PLANTED_NS / (perf_counter_ns() - start)), _MAX_QUEUED)


def _lap_around(work: Workload, block: Callable[[], Any]) -> tuple[int, int]:
    """Return a lap's time, and that until the block's result has been read without truelap."""
    truelap.laps(reset=True)
    start = perf_counter_ns()
    with truelap.lap(_LAP):
        result = block()
    work.read(result)
    whole_ns = perf_counter_ns() - start
    rows = truelap.laps(reset=True).to_dict()["laps"]
    return sum(row["time_ns"] for row in rows if row["name"] == _LAP), whole_ns


def _report(profile: truelap.Profile) -> dict[str, Any]:
    """Return a profile's data, or fail with truelap's own words if it could not record."""
    data = profile.to_dict()
    faults = [note["message"] for note in data["notes"] if note["kind"] == "source-failed"]
    expect(not faults, " ".join(faults))
    return data
