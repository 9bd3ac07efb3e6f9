"""Get real node times on CUDA from a build of ONNX Runtime that records no kernels.

The `onnxruntime-gpu` wheel is such a build: a node's time there is that of queueing its kernels.
Under `CUDA_LAUNCH_BLOCKING=1` it includes them. But CUDA reads that variable once, and it slows
a run, so the model is profiled again in a second process, and latency stays that of the first.
"""

from collections.abc import Callable
from dataclasses import replace

from truelap.capture.sources.ort.explain import has_kernels
from truelap.errors import TruelapError
from truelap.model.notes import Note
from truelap.model.onnx.sessions import CUDA, LAUNCH_BLOCKING, launches_block
from truelap.onnx.child_process import measure_in_worker
from truelap.onnx.job import Job, Measured, without_graphs

_NOTE = Note(
    "launch-blocking",
    "This build of ONNX Runtime records no kernels, so nodes were profiled in a second process "
    f"under {LAUNCH_BLOCKING}=1. Each node's time includes its kernels and the wait for them, "
    "which overstates small nodes. Latency was measured without that.",
)


def lacks_kernel_times(job: Job, measured: Measured) -> bool:
    """Return whether a measurement on CUDA has only enqueue times."""
    is_on_cuda = measured.figures["providers"][0] == CUDA
    return is_on_cuda and not launches_block() and not has_kernels(job.folder / "profile.json")


def with_kernel_times(job: Job, first: Measured, advance: Callable[[float], None]) -> Measured:
    """Replace the job's profile by one made with blocking launches. If that fails, add a note."""
    again = replace(
        job,
        batches=job.batches[:1],
        providers=without_graphs(job.providers),
        runs=first.figures["runs"],
        optimized=None,
    )
    profile = job.folder / "profile.json"
    kept = profile.rename(job.folder / "enqueue-times.json")
    try:
        second = measure_in_worker(again, advance, {LAUNCH_BLOCKING: "1"})
        if any(second.figures[key] != first.figures[key] for key in ("inputs", "providers")):
            raise TruelapError("the second process chose other inputs or providers")
    except TruelapError as error:
        kept.replace(profile)
        failure = Note("launch-blocking", f"Profiling under {LAUNCH_BLOCKING}=1 failed: {error}")
        return replace(first, notes=[*first.notes, failure])
    figures = {key: second.figures[key] for key in ("profiled_runs", "profiled_median_ns")}
    figures["inflation"] = figures["profiled_median_ns"] / max(first.figures["median_ns"], 1)
    return replace(
        first, figures=first.figures | figures, profile_notes=[_NOTE, *second.profile_notes]
    )
