"""Latency in a session that is not profiled, and a bounded profile in one that is."""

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
from truelap.onnx.runner import Runner
from truelap.onnx.runtime import Runtime

_SECONDS = 1.0
_FEWEST_SLOW_RUNS, _FEWEST_RUNS, _MOST_RUNS = 3, 5, 100
_WARM_UPS = 2
_SLOW_NS = 1_000_000_000
_SLACK = 0.25


@dataclass(frozen=True)
class Profiled:
    """A profile on disk, and which of its runs count."""

    file: Path
    start_ns: int
    counted_ns: list[int]
    stalled_ns: list[int]
    left_out: list[int]
    threads: int | None


def latency(runner: Runner, first_ns: int, runs: int | None, batch: int | None) -> dict[str, Any]:
    """A row of the latency table, after a first run. By default, about a second's worth of runs."""
    if first_ns < _SLOW_NS:
        runner.run()
    times = [runner.run()]
    usual = times[0]
    fewest = _FEWEST_RUNS if usual < _SLOW_NS else _FEWEST_SLOW_RUNS
    runs = runs or min(max(round(_SECONDS * 1e9 / max(usual, 1)), fewest), _MOST_RUNS)
    times = sorted([*times, *(runner.run() for _ in range(runs - 1))])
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
    """Profile `runs` runs, or as many as the budget of events allows. A stalled one is redone."""
    affordable = max(EVENT_BUDGET // _events_in_a_run(runtime, graph, feeds, folder), 2)
    before = time.time_ns()
    session = runtime.session(enable_profiling=True, profile_file_prefix=str(folder / "profile"))
    start_ns = profile_start(session.get_profiling_start_time_ns(), before)
    runner = Runner(session, feeds)
    warm_ups = 1 if runner.run() >= _SLOW_NS or affordable < 2 * _WARM_UPS else _WARM_UPS
    for _ in range(warm_ups - 1):
        runner.run()
    most = min(2 * runs, affordable - warm_ups)
    times = [runner.run() for _ in range(min(runs, most))]
    while (missing := runs - len(_sound(times))) > 0 and len(times) < most:
        times += [runner.run() for _ in range(min(missing, most - len(times)))]
    sound, file = _sound(times), Path(session.end_profiling())
    kept = set(sound[:runs])
    return Profiled(
        file=file,
        start_ns=start_ns,
        counted_ns=[times[run] for run in kept],
        stalled_ns=[times[run] for run in set(range(len(times))).difference(sound)],
        left_out=[run for run in range(warm_ups + len(times)) if run - warm_ups not in kept],
        threads=session.get_session_options().intra_op_num_threads or _threads_in(file),
    )


def _sound(times: Sequence[int]) -> list[int]:
    limit = stall_limit(times, _SLACK)
    return [run for run, ns in enumerate(times) if ns <= limit]


def _events_in_a_run(runtime: Runtime, graph: Graph, feeds: Sequence[Feed], folder: Path) -> int:
    """Only a run can say how often a loop goes round."""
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
    """The runtime does not say how many threads it chose, but each node lists its pool's."""
    with profile.open("rb") as lines:
        listed = next((line for line in lines if b"thread_scheduling_stats" in line), None)
    return None if listed is None else 1 + len(re.findall(b'"num_run"', listed))
