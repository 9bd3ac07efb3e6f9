"""Turn a finished measurement into a recording, and deliver the optimised graph."""

import platform
import shutil
from collections import Counter
from dataclasses import replace
from pathlib import Path

import polars as pl

from truelap.base.files import replacing
from truelap.base.machine import machine
from truelap.model.fallbacks import CALLS
from truelap.model.onnx.sessions import COPIES, EVENTS, unavailable
from truelap.model.recording import Recording
from truelap.onnx.job import Job, Measured
from truelap.readers.trace import read_trace


def recording_of(job: Job, measured: Measured) -> Recording:
    """Return a measurement's recording, read by the same reader as any ONNX Runtime profile."""
    recording = read_trace(job.folder / "profile.json").with_rank(0).with_notes(*measured.notes)
    tables = dict(recording.tables)
    if failures := [unavailable(name, why).row() for name, why in measured.unavailable.items()]:
        rows = [pl.DataFrame(failures), tables.get(CALLS, pl.DataFrame())]
        tables[CALLS] = pl.concat(rows, how="diagonal_relaxed")
    figures = measured.figures | _fusion_counts(Counter(measured.main_nodes), tables[EVENTS])
    versions = {"onnxruntime": figures["runtime"], "python": platform.python_version()}
    metadata = {"trace": figures["model"], **machine(), "versions": versions}
    return replace(recording, tables=tables, metadata=metadata | {"onnx": figures})


def deliver_optimized(job: Job, target: Path) -> None:
    """Copy the optimised graph to its place, with any file of weights that goes with it."""
    for source in (job.folder / "optimized").iterdir():
        with source.open("rb") as saved, replacing(target.with_name(source.name)) as file:
            shutil.copyfileobj(saved, file)


def _fusion_counts(before: Counter[str], events: pl.DataFrame) -> dict[str, int]:
    """Count the main graph's nodes before and after fusion. An untaken branch leaves no events."""
    ran = events.filter(pl.col("self_ns").is_not_null(), pl.col("parent").is_null()).unique("node")
    after = Counter(op for op in ran["op_name"] if op not in COPIES)
    return {
        "nodes_before": before.total(),
        "nodes_after": after.total(),
        "nodes_fused": (before - after).total(),
    }
