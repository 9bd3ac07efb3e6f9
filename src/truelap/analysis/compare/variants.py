"""From a trial's samples to each variant's verdict, and each group's recommendation."""

import math
from collections.abc import Sequence
from typing import Any

from truelap.analysis.compare.confidence import Estimate, fewest_samples, running_median, verdict
from truelap.model.trial import Trial, Variant

_MOST_PATIENCE = 100
"""Beyond this many times the samples, more of them is no useful advice."""
_WIDEST = 0.25
_FEW = 50
"""With fewer samples an interval's ends are outliers, and it narrows much faster than that."""


def round_ratios(variant: Variant, other: Variant) -> list[float]:
    """One's time over the other's, in each round in which both ran."""
    return [ns / other.samples[at] for at, ns in variant.samples.items() if at in other.samples]


def paired_ratio(variant: Variant, other: Variant, risk: float) -> Estimate | None:
    """The median of those ratios."""
    ratios = round_ratios(variant, other)
    return running_median(ratios, risk) if ratios else None


def is_accurate(variant: Variant, tolerance: float | None) -> bool:
    """Under a tolerance, an output that could not be compared is not good enough."""
    return tolerance is None or (variant.rel_error is not None and variant.rel_error <= tolerance)


def surviving(group: Sequence[Variant]) -> list[Variant]:
    """The variants that have not failed. The first is the baseline."""
    return [variant for variant in group if variant.failure is None]


def variant_rows(trial: Trial) -> list[dict[str, Any]]:
    """One row for each variant, in the order in which they were given."""
    rows = {it: _row(it, group, trial) for group in trial.groups() for it in group}
    return [rows[variant] for variant in trial.variants]


def group_rows(trial: Trial) -> list[dict[str, Any]]:
    """Each group's baseline, the variant to use, and those that it was not shown to beat."""
    return [_recommendation(group, trial) for group in trial.groups()]


def _row(variant: Variant, group: Sequence[Variant], trial: Trial) -> dict[str, Any]:
    times = [] if variant.failure else list(variant.samples.values())
    time = running_median(times, trial.risk) if times else None
    ratio, word = _against_baseline(variant, group, trial)
    return {
        "name": variant.name,
        "params": dict(variant.params),
        "group": variant.group,
        "first_call_ns": variant.first_call_ns,
        "median_ns": time and round(time.value),
        "median_low_ns": math.floor(time.low) if time and time.low else None,
        "median_high_ns": math.ceil(time.high) if time and time.high else None,
        **(ratio.as_ratio() if ratio else dict.fromkeys(Estimate(1).as_ratio())),
        "verdict": word,
        "advice": _advice(variant, ratio, trial) if word == "unsure" else None,
        "value": variant.value,
        "rel_error": variant.rel_error,
        "mismatch": variant.mismatch,
        "failure": variant.failure,
        "peak_memory_bytes": variant.peak_memory_bytes,
        "samples": len(variant.samples),
        "calls_per_sample": variant.calls_per_sample,
        "warmup_calls": variant.warmup_calls,
        "trace": variant.trace,
    }


def _against_baseline(
    variant: Variant, group: Sequence[Variant], trial: Trial
) -> tuple[Estimate | None, str]:
    if variant.failure:
        return None, "failed"
    baseline = surviving(group)[0]
    if variant is baseline and variant.samples:
        return Estimate(1.0, 1.0, 1.0), "baseline"
    ratio = paired_ratio(variant, baseline, trial.risk)
    return ratio, verdict(ratio, trial.settings.threshold) if ratio else "unsure"


def _advice(variant: Variant, ratio: Estimate | None, trial: Trial) -> str:
    """What would settle it, given that an interval narrows with the root of its samples."""
    if ratio is None or ratio.low is None or ratio.high is None:
        return f"A verdict needs {fewest_samples(trial.risk)} rounds; let it run to the end."
    size, limit = abs(math.log(ratio.value)), math.log1p(trial.settings.threshold)
    room = size if size > limit else limit - size
    times = max((math.log(ratio.high / ratio.low) / 2 / max(room, 1e-9)) ** 2, 2)
    if len(variant.samples) < _FEW:
        times = min(times, 10)
    reach = max(ratio.high, 1 / ratio.low) - 1
    other = f"a threshold of {math.ceil(100 * reach)}%" if reach < _WIDEST else "a quieter machine"
    if times > _MOST_PATIENCE:
        return f"More samples will hardly help, but {other} would."
    sampled = sum(variant.samples.values()) * variant.calls_per_sample / 1e9
    seconds = math.ceil(times * max(sampled, trial.settings.seconds_per_variant))
    return f"About {seconds:,} seconds per variant should settle it, or {other}."


def _recommendation(group: Sequence[Variant], trial: Trial) -> dict[str, Any]:
    """The baseline stands until an accurate variant is shown to be faster."""
    settings = trial.settings
    measured = [variant for variant in surviving(group) if variant.samples]
    if not measured:
        return {"group": group[0].group, "baseline": None, "recommended": None, "tied": []}
    baseline = best = measured[0]
    accurate = [baseline, *(it for it in measured[1:] if is_accurate(it, settings.tolerance))]
    for variant in accurate[1:]:
        duel = paired_ratio(variant, best, trial.risk)
        if duel and duel.value < 1 and _against_baseline(variant, group, trial)[1] == "faster":
            best = variant
    duels = {it.name: paired_ratio(it, best, trial.risk) for it in accurate if it is not best}
    tied = [
        name
        for name, duel in duels.items()
        if not duel or verdict(duel, settings.threshold) != "slower"
    ]
    return {"group": best.group, "baseline": baseline.name, "recommended": best.name, "tied": tied}
