"""Says what NVTX and ROCTx ranges are: scopes, PyTorch's operators, or steps.

No range says that it is a step, so the steps are inferred. A name that repeats on one thread is a
step if its ranges launch nearly all the work from the first of them to the last:

    │ step 1             │ step 2             │     step: all the work is launched inside one
    │ forward │ backward │ forward │ backward │     forward: the backward passes fall between them

A name such as `step 7` or `iteration` needs less evidence than any other, and is preferred.
"""

import re
from dataclasses import replace

import numpy as np
import polars as pl

from truelap.base.intervals import IntervalSet, Ints, among
from truelap.base.names import short_name
from truelap.model.kinds import BACKWARD_OPERATOR, RUNTIME_CALLS, WORK, Kind
from truelap.model.notes import Note
from truelap.model.recording import KIND, Recording, codes, renamed

_COUNTERS = r"(?s), (seq|op_id|stashed seq|sizes) = .*"
"""What `torch.autograd.profiler.emit_nvtx` appends to a name."""
_SHAPES = r", sizes = (\[[\[\]\d, ]*\])"
_OPERATOR = rf"^[a-z_][a-z\d_]*::|^triton_|^record_param_comms$|{BACKWARD_OPERATOR}"
_STEP_WORD = re.compile(r"(?i)step|(?<![a-z])(iter|iteration|batch)(?![a-z])(?!.?norm)")
_MIN_REPEATS = 3
_NEARLY_ALL = 0.9


def name_ranges(ranges: pl.DataFrame) -> pl.DataFrame:
    """Give each range its `kind`. One from `emit_nvtx` loses its counters, and keeps its shapes."""
    text = pl.col("name").cast(pl.String)
    name = text.str.replace(_COUNTERS, "")
    is_operator = (name != text) & name.str.contains(_OPERATOR)
    is_operator |= text.str.contains(", seq = ", literal=True)
    kind = (
        pl.when(name.str.starts_with("ProfilerStep"))
        .then(pl.lit(Kind.STEP.label))
        .when(is_operator)
        .then(pl.lit(Kind.OPERATOR.label))
        .otherwise(pl.lit(Kind.ANNOTATION.label))
    )
    shapes = pl.when(is_operator).then(text.str.extract(_SHAPES))
    return ranges.lazy().with_columns(name=name, kind=kind, detail=shapes).collect()


def with_steps(process: Recording) -> Recording:
    """Return one process's recording with the range that stands for its steps marked, if any."""
    spans, kind = process.spans, codes(process.spans["kind"])
    rows = np.flatnonzero(kind == Kind.ANNOTATION)
    if not len(rows) or (kind == Kind.STEP).any():
        return process
    scopes = spans[rows].with_columns(row=rows, name=renamed(spans["name"][rows], _numberless))
    launched = _Launched(spans)
    best, most = None, (False, False, 0, 0)
    repeated = scopes.filter(pl.len().over("track", "name") > 1)
    for (_, name), alike in repeated.group_by("track", "name", maintain_order=True):
        if (claim := _claim(str(name), alike, launched)) and claim > most:
            best, most = alike, claim
    if best is None:
        return process
    kinds = spans["kind"].clone().scatter(best["row"], pl.Series([Kind.STEP.label], dtype=KIND))
    note = Note("steps", f"Each range named {short_name(best['name'][0])!r} is taken as a step.")
    return replace(process, spans=spans.with_columns(kinds)).with_notes(note)


def _numberless(name: str) -> str:
    return re.sub(r"\d+", "N", name) if _STEP_WORD.search(name) else name


class _Launched:
    """A running total of device time, by when it was launched, or else by when it started."""

    def __init__(self, spans: pl.DataFrame) -> None:
        kind = codes(spans["kind"])
        calls = spans.select("link", sent="start_ns").filter(among(kind, RUNTIME_CALLS))
        work = (
            spans.select("link", "start_ns", "end_ns")
            .filter(among(kind, WORK))
            .join(calls.unique("link"), on="link", how="left")
            .select(at=pl.coalesce("sent", "start_ns"), ns=pl.col("end_ns") - pl.col("start_ns"))
            .sort("at")
        )
        self._times = work["at"].to_numpy()
        self._before = np.append(0, np.cumsum(work["ns"].to_numpy()))
        self.total = int(self._before[-1])

    def within(self, start: Ints, end: Ints) -> int:
        """Return the device time that was launched in some disjoint intervals."""
        low, high = (self._before[np.searchsorted(self._times, it)] for it in (start, end))
        return int((high - low).sum())


def _claim(
    name: str, ranges: pl.DataFrame, launched: _Launched
) -> tuple[bool, bool, int, int] | None:
    """Return how good a claim some ranges have to be the steps, or None if they cannot be."""
    times = IntervalSet.of(ranges["start_ns"].to_numpy(), ranges["end_ns"].to_numpy())
    inside = launched.within(times.start, times.end)
    throughout = launched.within(times.start[:1], times.end[-1:])
    extent = int(times.end[-1:].sum() - times.start[:1].sum())
    is_named = _STEP_WORD.search(name) is not None
    if is_named:
        # Evaluation may come between steps. `optimizer.step` launches too little to pass.
        fits = 2 * inside > throughout if launched.total else 2 * times.ns > extent
    else:
        fits = ranges.height >= _MIN_REPEATS and 2 * inside > launched.total
        fits &= inside >= _NEARLY_ALL * throughout
    return (is_named, "warm" not in name.lower(), inside, times.ns) if fits else None
