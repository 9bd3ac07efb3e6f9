"""Computes the verdict and the rows of a diff, as `to_dict()` gives them."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any

import numpy as np

from truelap.analysis.compare.confidence import MIN_UNPAIRED, Estimate, unpaired_ratio, verdict
from truelap.analysis.core.analysis import Analysis
from truelap.analysis.diff.figures import Figures, per_step, whole
from truelap.analysis.summary import NOTES
from truelap.errors import TruelapError
from truelap.model.notes import Note
from truelap.model.trial import Trial

CONFIDENCE = 0.95
SECTIONS = ("ops", "laps", "waits", "fallbacks", "kernels")
SIDES = ("before", "after")

Data = dict[str, Any]

_WORST_FIRST = ("slower", "faster", "unsure", "same")
_ENVIRONMENT = {
    "devices": "hardware",
    "processor": "hardware",
    "cores": "hardware",
    "host": "host",
}


def profile_changes(before: Analysis, after: Analysis, threshold: float) -> Data:
    """Compare two profiles: step by step if both mark steps, or else from end to end."""
    profiles = (before, after)
    fit = all(each.has_timeline for each in profiles)
    steps = [each.attribution.steps for each in profiles] if fit else []
    stepped = fit and all(steps)
    old, new = map(per_step if stepped else whole, profiles)
    totals = [math.fsum(side.each("ops").values()) for side in (old, new)]
    for name, total in zip(SIDES, totals, strict=True):
        if total <= 0:
            raise TruelapError(f"the profile {name} the change has no timed work; record it again")
    # Where ranks differ in their number of steps, a series' mean is not quite the mean step.
    series = [
        np.multiply(side.samples, total / np.mean(side.samples)).tolist()
        for side, total in zip((old, new), totals, strict=True)
    ]
    ratio = unpaired_ratio(series[0], series[1], 1 - CONFIDENCE, np.mean)

    notes = list(_environment_notes(_machine(before, old), _machine(after, new)))
    if not fit:
        message = "Whole recordings are compared: to compare steps, give fewer ranks at a time."
        notes.append(Note("too-large-for-steps", message))
    if any(steps) and not stepped:
        message = "Only one profile marks steps, so whole recordings are compared."
        notes.append(Note("steps-on-one-side", message))
    if ratio.low is None:
        message = (
            f"The noise is unknown: an interval needs {MIN_UNPAIRED} steps or runs on each "
            "side. Mark them with truelap.step(), or use truelap.compare."
        )
        notes.append(Note("noise-unknown", message))
    notes += _labelled(_notes_of(old, before), _notes_of(new, after))
    sections = {name: _rows(old.each(name), new.each(name)) for name in SECTIONS}
    return {
        "per": "step" if stepped else "recording",
        "verdict": verdict(ratio, threshold),
        **ratio.as_ratio(),
        **_totals(sections["ops"]),
        "before_samples": len(old.samples),
        "after_samples": len(new.samples),
        **sections,
        "notes": [asdict(note) for note in notes],
    }


def trial_changes(before: Trial, after: Trial, threshold: float) -> Data:
    """Compare two sweeps, variant by variant. The worst verdict is the diff's own."""
    old, new = (
        {
            it.name: list(it.samples.values())
            for it in each.variants
            if it.samples and not it.failure
        }
        for each in (before, after)
    )
    failures = {it.name: it.failure for it in after.variants if it.name in old and it.failure}
    if not (common := old.keys() & new.keys()) and not failures:
        raise TruelapError("the two sweeps share no measured variant; run both with one grid")
    rows = _rows(*({name: np.median(it) for name, it in side.items()} for side in (old, new)))
    for row in rows:
        name = row["name"]
        row |= dict.fromkeys([*Estimate(1).as_ratio(), "verdict"]) | {"failure": failures.get(name)}
        if name in common:
            ratio = unpaired_ratio(old[name], new[name], (1 - CONFIDENCE) / len(common), np.median)
            row |= ratio.as_ratio() | {"verdict": verdict(ratio, threshold)}
        elif name in failures:
            row["verdict"] = "failed"
    worst = min(
        (row for row in rows if row["name"] in common),
        key=lambda row: (_WORST_FIRST.index(row["verdict"]), -abs(np.log(row["ratio"]))),
        default=next((row for row in rows if row["failure"]), rows[0]),
    )
    notes = list(_environment_notes(before.metadata, after.metadata))
    notes += _labelled(before.notes, after.notes)
    return {
        "per": "call",
        **{key: worst[key] for key in ("verdict", *Estimate(1).as_ratio())},
        **_totals(rows),
        "before_samples": len(old.get(worst["name"], ())),
        "after_samples": len(new.get(worst["name"], ())),
        "variant": worst["name"],
        **{name: rows if name == "ops" else [] for name in SECTIONS},
        "notes": [asdict(note) for note in notes],
    }


def _rows(before: Mapping[str, float], after: Mapping[str, float]) -> list[Data]:
    rows: list[Data] = []
    for name in before.keys() | after.keys():
        old, new = round(before.get(name, 0)), round(after.get(name, 0))
        status = "new" if name not in before else "vanished" if name not in after else "both"
        rows.append(
            {
                "name": name,
                "before_ns": old,
                "after_ns": new,
                "change_ns": new - old,
                "status": status,
            }
        )
    return sorted(rows, key=lambda row: (-abs(row["change_ns"]), -row["after_ns"], row["name"]))


def _totals(rows: list[Data]) -> Data:
    return {key: sum(row[key] for row in rows) for key in ("before_ns", "after_ns", "change_ns")}


def _notes_of(side: Figures, analysis: Analysis) -> list[Note]:
    """Return one side's notes, less the warning about a first run that has been left out."""
    trimmed = any(note.kind == "steps-left-out" for note in side.notes)
    return [
        *side.notes,
        *(it for it in analysis[NOTES] if not (trimmed and it.kind == "first-run")),
    ]


def _labelled(before: list[Note], after: list[Note]) -> Iterator[Note]:
    for note in dict.fromkeys([*before, *after]):
        side = "After" if note not in before else "Both" if note in after else "Before"
        yield Note(note.kind, f"{side}: {note.message}")


def _machine(analysis: Analysis, side: Figures) -> Data:
    """Return a profile's metadata. With no named device and no device work, it ran on none."""
    metadata = analysis.outline.metadata
    unnamed: list[str] | None = None if side.sections["kernels"] else []
    return {**metadata, "devices": metadata.get("devices") or unnamed}


def _environment_notes(before: Mapping[str, Any], after: Mapping[str, Any]) -> Iterator[Note]:
    """Yield a note for each difference between the two machines and their libraries."""
    for key, kind in _ENVIRONMENT.items():
        old, new = before.get(key), after.get(key)
        if old is not None and new is not None and _text(old) != _text(new):
            yield Note(
                f"different-{kind}",
                f"The {kind} differs ({key}: {_text(old)} before, {_text(new)} after), which may "
                "explain the change.",
            )
    old, new = before.get("versions", {}), after.get("versions", {})
    changed = [f"{it} {old[it]} to {new[it]}" for it in old if it in new and old[it] != new[it]]
    if changed:
        yield Note("different-versions", f"The versions differ: {', '.join(changed)}.")


def _text(value: object) -> str:
    return (", ".join(sorted(map(str, value))) or "none") if isinstance(value, list) else str(value)
