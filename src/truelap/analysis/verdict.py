"""The verdict that opens a profile's report: what limits the program, and what to try."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from truelap.analysis.core.analysis import Analysis, largest_first
from truelap.analysis.core.classes import COMMUNICATING_OPERATORS
from truelap.analysis.efficiency.words import matmuls_are_done
from truelap.analysis.findings import FINDING_LIST, HOST_CAUSES, without_symptoms
from truelap.analysis.replay.critical_path import host_share
from truelap.analysis.tables.budget import (
    BOUND,
    BUDGET,
    SHARES,
    STARVED,
    STEADY_TIMES,
    awaiting_ns,
    idle_ns,
    known_ns,
    known_shares,
)
from truelap.analysis.tables.devices import CLASS_TIMES
from truelap.analysis.tables.functions import STACKS
from truelap.analysis.tables.operators import OPS, has_operator_rows
from truelap.analysis.tables.percentiles import SLOW
from truelap.analysis.tables.setup import uses
from truelap.analysis.tables.threads import WALL_NS
from truelap.base.names import short_name
from truelap.base.units import duration, share

_TOP_CLASSES = 3
_ON_A_DEVICE = {
    "compute": "the device computes in {} of it",
    "communication": "the device only communicates in {} of it",
    "transfer": "the device only copies in {} of it",
    "input": "the device waits for data in {} of it",
    "compile": "the device waits for the compiler in {} of it",
    "host": "the device waits for the host in {} of it",
}
_ON_THE_HOST = {
    "compute": "operators run for {} of it",
    "communication": "waiting for collectives takes {} of it",
    "input": "loading data takes {} of it",
    "compile": "compiling takes {} of it",
    "host": "Python outside operators takes {} of it",
}
_FINDINGS_ABOUT = {
    "compute": ("kernel-gaps", "inefficient", "oversubscription", "anomaly-mode", "optimiser-loop"),
    "communication": ("straggler", "communication"),
    "transfer": ("pageable-copy",),
    "input": ("input-bound", "worker-start"),
    "compile": ("recompile", "compile"),
    "host": ("host-bound", "launch-bound", "start-up", "unexplained-wait", *HOST_CAUSES),
    "unknown": ("unexplained-wait",),
}
_USUAL_ADVICE = {
    "transfer": "Copy less, keep data on the device, or copy on another stream beside compute.",
    "compile": "Warm up before the measured range, or keep a compilation cache between runs.",
}


def has_device(analysis: Analysis) -> bool:
    """Return whether the verdict is about a device, and not about operators on the host."""
    return analysis[STEADY_TIMES]["device"].is_not_null().any()


def step_ns(analysis: Analysis) -> int | None:
    """Return the median steady step's elapsed time, or None if the verdict is not about steps."""
    medians = analysis[STEADY_TIMES]["step_ns"].drop_nulls().to_numpy()
    return round(np.median(medians)) if len(medians) else None


def bound_sentence(analysis: Analysis, *, with_time: bool = True) -> str:
    """Return what limits the program and by how much, or why that is unknown."""
    bound, ns, known = analysis[BOUND], analysis[SHARES], known_ns(analysis)
    if bound == "unknown":
        reason = next(iter(analysis[STEADY_TIMES]["blind"].drop_nulls()), None)
        part = share(ns["unrecorded"], sum(ns.values()))
        if not (reason or sum(ns.values())):
            reason = "it is too short, and truelap's own start and end fill it"
        if not reason and idle_ns(analysis):
            idle = share(idle_ns(analysis), sum(ns.values()))
            reason = f"the device is idle in {idle} of it, and no launch was recorded to say why"
        if 2 * awaiting_ns(analysis) > ns["unrecorded"]:
            return f"The devices take turns: the busiest waits for others in {part} of the time."
        reason = reason or f"for {part} of the time the device ran work that is not in it"
        return f"This recording cannot tell what limits the program: {reason}."
    if bound == "host" and not (has_device(analysis) or has_operator_rows(analysis)):
        length = duration(analysis[WALL_NS])
        return f"Host-bound: the recording lasts {length}, all of it in Python and its libraries."
    clause = (_ON_A_DEVICE if has_device(analysis) else _ON_THE_HOST)[bound]
    clause = clause.format(share(ns[bound], known))
    if bound == "compute" and 10 * ns["queued"] >= known:
        clause += f", with another {share(ns['queued'], known)} in gaps between queued kernels"
    if not with_time:
        return f"{bound.title()}-bound: {clause.replace('of it', 'of the time')}."
    ranks = analysis[STEADY_TIMES].height
    if step := step_ns(analysis):
        # Shares are of all the steps' time, so a median that misses most of it would mislead.
        mean_step = sum(ns.values()) / int(analysis[STEADY_TIMES]["steps"].sum())
        length = f"{duration(mean_step)} on average" if mean_step > SLOW * step else duration(step)
        subject = f"a step takes {length}"
    elif analysis[STACKS] and (mean_ns := sum(ns.values()) / ranks) < 0.9 * analysis[WALL_NS]:
        subject = f"less its imports the recording lasts {duration(mean_ns)}"
    elif 100 * (sum(ns.values()) - known) > known:
        subject = f"the recording shows {duration(known / ranks)}"
    else:
        subject = f"the recording lasts {duration(analysis[WALL_NS])}"
    return f"{bound.title()}-bound: {subject}, and {clause}."


def budget_line(analysis: Analysis) -> str:
    """Return the shares of the budget, largest first, or "" if one part has it all."""
    ns, known = known_shares(analysis), known_ns(analysis)
    parts = sorted((part for part in ns if 200 * ns[part] >= known), key=lambda part: -ns[part])
    if analysis[BOUND] == "unknown" or len(parts) < 2:
        return ""
    return " · ".join(f"{part} {share(ns[part], known)}" for part in parts)


def device_time_sentence(analysis: Analysis) -> str:
    """Return the leading classes of device work, and the operator that launched the most."""
    # How much of the communication matters is in the budget: compute may hide it all.
    classes = analysis[CLASS_TIMES].filter(pl.col("name") != "communication")
    title = (
        "Device time"
        if len(classes) == len(analysis[CLASS_TIMES])
        else "Device time, less communication"
    )
    total = int(classes["device_ns"].sum())
    if not (total and has_device(analysis)):
        return ""
    leading = classes.filter(20 * pl.col("device_ns") >= total).head(_TOP_CLASSES)
    parts = [f"{name} {share(ns, total)}" for name, _, ns in leading.iter_rows()]
    listed = ", ".join(parts) if leading["name"].to_list() != ["other"] else ""
    ops = analysis[OPS].filter(~pl.col("name").str.contains(rf"^\[|{COMMUNICATING_OPERATORS}"))
    for name, ns in largest_first(ops, "device_ns").head(1).select("name", "device_ns").iter_rows():
        if total <= 4 * ns <= 4 * total:
            launched = f"{short_name(name, 50)} launched {share(ns, total)}"
            listed = f"{listed}; {launched}" if listed else launched
    return f"{title}: {listed}." if listed else ""


def coverage_sentences(analysis: Analysis) -> Iterator[str]:
    """Yield a warning if the verdict leaves out much of a step, or most of the recording."""
    ns = analysis[SHARES]
    if analysis[BOUND] != "unknown" and 20 * awaiting_ns(analysis) > sum(ns.values()):
        part = share(awaiting_ns(analysis), sum(ns.values()))
        yield f"That leaves out the {part} in which it waits for another device."
    if analysis[STACKS]:
        return  # The stacks tell of the whole run, and not just of the recording.
    judged, wall_ns = sum(ns.values()) / analysis[STEADY_TIMES].height, analysis[WALL_NS]
    backlog = analysis[BUDGET]["unrecorded_ns"].to_numpy().max(initial=0)
    if analysis[BOUND] != "unknown" and step_ns(analysis) and 2 * judged < wall_ns - backlog:
        yield (
            f"That is the steady state, which is {share(judged, wall_ns)} of the recording's "
            f"{duration(wall_ns)}."
        )


def advice(analysis: Analysis) -> str:
    """Return what to try first: the advice of the leading finding about the bound."""
    bound = analysis[BOUND]
    kinds = _FINDINGS_ABOUT[bound]
    if bound == "compute" and has_device(analysis) and host_share(analysis) > 0.5:
        # The device is busy, but the host sets the pace: faster kernels would save little.
        kinds += _FINDINGS_ABOUT["host"] + _FINDINGS_ABOUT["input"]
    for finding in without_symptoms(analysis[FINDING_LIST]):
        if finding.advice and finding.kind in kinds:
            return finding.advice
    if bound == "compute" and has_device(analysis):
        return _compute_advice(analysis)
    return _USUAL_ADVICE.get(bound, "")


def _compute_advice(analysis: Analysis) -> str:
    classes = dict(analysis[CLASS_TIMES].select("name", "device_ns").iter_rows())
    dense = sum(classes.get(name, 0) for name in ("matmul", "convolution", "attention"))
    fusable = sum(classes.get(name, 0) for name in ("elementwise", "normalisation", "reduction"))
    total = sum(classes.values())
    is_eager = not any(uses(analysis, feature) for feature in ("compiled", "jax", "onnx"))
    ideas = []
    if 3 * dense > total and uses(analysis, "float32") and not uses(analysis, "low_precision"):
        ideas.append((dense, "run matmuls and convolutions in 16-bit floats"))
    if 5 * fusable > total and is_eager:
        ideas.append((fusable, "fuse the small kernels with torch.compile"))
    how = ", or ".join(idea for _, idea in sorted(ideas, reverse=True))
    ns = analysis[SHARES]
    unfed = sum(ns[it] for it in STARVED) + awaiting_ns(analysis) + idle_ns(analysis)
    is_fed = ns["compute"] >= 9 * unfed
    only = " Only less device work will help." if is_fed and host_share(analysis) <= 0.1 else ""
    which = "kernels that are not done" if matmuls_are_done(analysis) else "largest kernels"
    return f"{how or f'start with the {which}'}.{only}"
