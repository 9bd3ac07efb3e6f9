"""Measure latency in an unprofiled session, and node times in a second, profiled one."""

import math
import re
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from truelap.model.onnx.sessions import EVENT_BUDGET, REPEATS_A_BODY, profile_start, stall_limit
from truelap.onnx.inputs.graph import Graph
from truelap.onnx.inputs.values import Feed
from truelap.onnx.runtime import Runner, Runtime

_TARGET_S = 1.0
_MIN_SLOW_RUNS, _MIN_RUNS, _MAX_RUNS = 3, 5, 100
_MIN_RUNS_TO_WARM_UP = 4
_SLOW_NS = 1_000_000_000
_STALL_SLACK = 0.25


@dataclass(frozen=True)
class Profiled:
    """A profile on disk, with the runs in it that count and those that are left out."""

    file: Path
    start_ns: int
    counted_ns: list[int]
    stalled_ns: list[int]
    left_out: list[int]
    threads: int | None


def latency(runner: Runner, first_ns: int, runs: int | None, batch: int | None) -> dict[str, Any]:
    """Return a row of the latency table, after a first run. By default it takes about a second."""
    _warm_up(runner, first_ns)
    estimate_ns = runner.run()
    min_runs = _MIN_RUNS if estimate_ns < _SLOW_NS else _MIN_SLOW_RUNS
    runs = runs or min(max(round(_TARGET_S * 1e9 / max(estimate_ns, 1)), min_runs), _MAX_RUNS)
    times = sorted([estimate_ns, *(runner.run() for _ in range(runs - 1))])
    median = round(statistics.median(times))
    return {
        "batch": batch,
        "runs": runs,
        "median_ns": median,
        "p95_ns": times[math.ceil(0.95 * runs) - 1],
        "throughput": (batch or 1) * 1e9 / max(median, 1),
    }


def profile(
    runtime: Runtime, graph: Graph, feeds: Sequence[Feed], runs: int, folder: Path
) -> Profiled:
    """Profile `runs` runs, or as many as the budget of events allows. A stalled run is redone."""
    affordable = max(EVENT_BUDGET // _events_in_a_run(runtime, graph, feeds, folder), 2)
    before = time.time_ns()
    session = runtime.session(enable_profiling=True, profile_file_prefix=str(folder / "profile"))
    start_ns = profile_start(session.get_profiling_start_time_ns(), before)
    runner = Runner(session, feeds)
    warm_ups = _warm_up(runner, runner.run(), affordable)
    max_runs = min(2 * runs, affordable - warm_ups)
    times = [runner.run() for _ in range(min(runs, max_runs))]
    while (missing := runs - len(_unstalled(times))) > 0 and len(times) < max_runs:
        times += [runner.run() for _ in range(min(missing, max_runs - len(times)))]
    unstalled, file = _unstalled(times), Path(session.end_profiling())
    kept = set(unstalled[:runs])
    return Profiled(
        file=file,
        start_ns=start_ns,
        counted_ns=[times[run] for run in kept],
        stalled_ns=[times[run] for run in set(range(len(times))).difference(unstalled)],
        left_out=[run for run in range(warm_ups + len(times)) if run - warm_ups not in kept],
        threads=session.get_session_options().intra_op_num_threads or _threads_in(file),
    )


def _warm_up(runner: Runner, first_ns: int, affordable: float = math.inf) -> int:
    """Follow a first run with a second, unless runs are slow or few. Return how many there were."""
    if first_ns >= _SLOW_NS or affordable < _MIN_RUNS_TO_WARM_UP:
        return 1
    runner.run()
    return 2


def _unstalled(times: Sequence[int]) -> list[int]:
    limit = stall_limit(times, _STALL_SLACK)
    return [run for run, ns in enumerate(times) if ns <= limit]


def _events_in_a_run(runtime: Runtime, graph: Graph, feeds: Sequence[Feed], folder: Path) -> int:
    """Return the events in one run. With a loop, only a trial run can tell how many there are."""
    if not any(node.op_type in REPEATS_A_BODY for node in graph.nodes):
        return len(graph.nodes) + 2
    pilot = runtime.session(enable_profiling=True, profile_file_prefix=str(folder / "pilot"))
    Runner(pilot, feeds).run()
    file = Path(pilot.end_profiling())
    with file.open("rb") as lines:
        events = sum(1 for _ in lines)
    file.unlink()
    return events


def _threads_in(profile: Path) -> int | None:
    """Return the thread count from a node's pool statistics, as the runtime does not report it."""
    with profile.open("rb") as lines:
        listed = next((line for line in lines if b"thread_scheduling_stats" in line), None)
    return None if listed is None else 1 + len(re.findall(b'"num_run"', listed))
