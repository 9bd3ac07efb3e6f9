"""The whole measurement of one model, in the process that runs it."""

import statistics
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from truelap.base.units import counted, duration
from truelap.capture.sources.ort.explain import ran_on_cpu
from truelap.errors import TruelapError
from truelap.model.notes import Note
from truelap.model.onnx.sessions import Facts, accelerators, write_profile
from truelap.onnx import timing
from truelap.onnx.inputs.graph import Graph, open_graph
from truelap.onnx.inputs.search import Choice, Inputs, failure, search, summary
from truelap.onnx.job import LEVELS, Job, Measured
from truelap.onnx.runner import Runner
from truelap.onnx.runtime import Runtime

Announce = Callable[[str], None]
"""Told what is about to be done, so that a crash can be placed."""

_MOSTLY_OVERHEAD = 2
_VECTOR_INSTRUCTIONS = (
    *("SSE42", "AVX", "AVX2", "FMA3", "AVX512F", "AVX512VNNI", "AVX512BF16", "AVX512FP16"),
    *("NEON", "ASIMDHP", "ASIMDDP", "SVE", "VSX", "VXE", "RVV", "LSX"),
)


def measure(job: Job, announce: Announce, options: Any = None) -> Measured:
    """Find inputs, time each batch size, and profile the first."""
    announce("reading the model")
    graph = open_graph(job)
    try:
        return _measure(job, graph, announce, options)
    except TruelapError as error:
        raise TruelapError(f"{job.label}: {error}") from error


def _measure(job: Job, graph: Graph, announce: Announce, options: Any) -> Measured:
    inputs = Inputs(job, graph)
    announce("creating the session")
    runtime = Runtime(job, graph, options)
    session, creation_ns = runtime.first_session()
    found = search(session, inputs, announce)
    notes, choice, first_run_ns = found.notes, found.choice, found.first_run_ns
    feeds, dims = inputs.feeds(choice), inputs.dims(choice)
    notes += _unused_batches(job, inputs, dims)
    loaded = list(session.get_providers())
    level = int(session.get_session_options().graph_optimization_level)
    try:
        announce(f"timing it on {summary(feeds)}")
        if first_run_ns is None:
            # The search has warmed that session up.
            del session
            session = runtime.session()
            first_run_ns = Runner(session, feeds).run()
        runner = Runner(session, feeds)
        rows = [timing.latency(runner, first_run_ns, job.runs, inputs.sizes.batch(dims))]
        is_bound = runner.is_bound
        del runner
        rows += _other_batches(job, session, inputs, choice, announce, notes)
        del session
        announce(f"profiling it on {summary(feeds)}")
        profiled = timing.profile(runtime, graph, feeds, rows[0]["runs"], job.folder)
    except TruelapError:
        raise
    except Exception as error:
        raise TruelapError(f"after a run that worked, {failure(error)}") from error

    facts = Facts(
        model=None if job.is_copy else job.path.name,
        providers=loaded,
        unavailable=runtime.unavailable,
        left_out=profiled.left_out,
    )
    if accelerators(loaded) and ran_on_cpu(profiled.file):
        facts = replace(facts, reasons=runtime.why_on_cpu(loaded, level))
    with profiled.file.open("rb") as events:
        write_profile(events, job.folder / "profile.json", profiled.start_ns, facts)
    if job.optimized:
        announce("saving the optimised graph")
        notes += _save_optimized(runtime, job.folder / "optimized" / job.optimized)
    profiled_ns = round(statistics.median(profiled.counted_ns))
    figures = {
        "model": "the model" if job.is_copy else job.path.name,
        "inputs": [feed.described() for feed in feeds],
        "dims": dims,
        "seed": job.seed,
        "providers": loaded,
        "runtime": onnxruntime.__version__,
        "optimize": next((name for name, it in LEVELS.items() if it == level), str(level)),
        "threads": profiled.threads,
        "vector_instructions": _vector_instructions(),
        "io_binding": is_bound,
        "creation_ns": creation_ns,
        "first_run_ns": first_run_ns,
        **rows[0],
        "profiled_runs": len(profiled.counted_ns),
        "profiled_median_ns": profiled_ns,
        "inflation": profiled_ns / max(rows[0]["median_ns"], 1),
        "batches": rows,
    }
    notes += [*_profile_notes(profiled, rows[0]["runs"]), *_overhead_note(figures["inflation"])]
    return Measured(figures, notes, graph.main_nodes, runtime.unavailable)


def _other_batches(
    job: Job, session: Any, inputs: Inputs, choice: Choice, announce: Announce, notes: list[Note]
) -> Iterator[dict[str, Any]]:
    for batch in job.batches[1:] if inputs.sizes.has_free_batch else ():
        announce(f"timing it at batch {batch}")
        try:
            runner = Runner(session, inputs.feeds(replace(choice, batch=batch)))
            yield timing.latency(runner, runner.run(), job.runs, batch)
        except Exception as error:
            notes.append(Note("batch", f"Left out batch {batch}, at which {failure(error)}."))


def _unused_batches(job: Job, inputs: Inputs, dims: dict[str, int]) -> Iterator[Note]:
    batch = inputs.sizes.batch(dims)
    if job.batches and job.batches != (batch,) and not inputs.sizes.has_free_batch:
        why = "--dim or --input fixes it" if batch else "the model has no batch dimension to set"
        yield Note("batch", f"The batch size was not used: {why}.")


def _profile_notes(profiled: timing.Profiled, runs: int) -> Iterator[Note]:
    if stalled := profiled.stalled_ns:
        yield Note(
            "stalled",
            f"Left {counted(len(stalled), 'stalled run')} out of the profile: up to "
            f"{duration(max(stalled))}, where {duration(statistics.median(profiled.counted_ns))} "
            "is usual.",
        )
    if (done := len(profiled.counted_ns) + len(stalled)) < runs:
        yield Note(
            "capped",
            f"Profiled {counted(done, 'run')} and not {runs:,}, to stay well under ONNX "
            "Runtime's cap on events. Latency is of them all.",
        )


def _overhead_note(inflation: float) -> Iterator[Note]:
    if inflation >= _MOSTLY_OVERHEAD:
        yield Note(
            "overhead",
            f"Profiled runs took {inflation:.1f} times as long. The profiler adds some "
            "microseconds to every node, which overstates the share of small ones; a larger "
            "--batch gives a truer ranking.",
        )


def _save_optimized(runtime: Runtime, path: Path) -> Iterator[Note]:
    path.parent.mkdir()
    try:
        runtime.save_optimized(path)
    except TruelapError as error:
        path.unlink(missing_ok=True)
        yield Note("not-saved", f"The optimised graph was not saved. {error}")


def _vector_instructions() -> list[str]:
    """NumPy asks the processor itself, on every system."""
    features = getattr(np._core._multiarray_umath, "__cpu_features__", {})  # type: ignore[attr-defined]
    return [name for name in _VECTOR_INSTRUCTIONS if features.get(name)]
