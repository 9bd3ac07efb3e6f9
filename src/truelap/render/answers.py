"""A comparison's answer in words, from its `to_dict()`."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from truelap.base.units import counted, duration
from truelap.render import ratios

Data = Mapping[str, Any]

_ROUNDING = 1e-4
"""A smaller error is what reordering float32 arithmetic gives, and stays out of the headline."""


def answers(data: Data) -> list[str]:
    """The answer in words, for each group."""
    return [
        (f"{group['group']}: " if group["group"] else "") + " ".join(_answer(data, group))
        for group in data["groups"]
    ]


def members(data: Data, group: Data) -> list[Data]:
    """The rows of one group."""
    return [row for row in data["variants"] if row["group"] == group["group"]]


def own_name(row: Data) -> str:
    """A variant's name, less the part that its whole group shares."""
    if not row["group"]:
        return str(row["name"])
    parts = (f"{name}={value}" for name, value in row["params"].items())
    own = [part for part in parts if f", {part}, " not in f", {row['group']}, "]
    return ", ".join(own) or str(row["name"])


def _answer(data: Data, group: Data) -> Iterator[str]:
    rows = {row["name"]: row for row in members(data, group)}
    failed = [row for row in rows.values() if row["failure"]]
    if group["recommended"] is None:
        yield "Nothing was measured."
    else:
        best, baseline = rows[group["recommended"]], rows[group["baseline"]]
        others = [row for row in rows.values() if row["ratio"] and row is not baseline]
        if not others:
            yield f"{own_name(best)} takes {duration(best['median_ns'])} a call."
        elif best is baseline:
            yield _baseline_stands(baseline, others, data["settings"])
        else:
            yield from _winner(best, baseline, [rows[name] for name in group["tied"]], data)
    if failed:
        who = own_name(failed[0]) if len(failed) == 1 else counted(len(failed), "variant")
        yield f"{who} failed."


def _baseline_stands(baseline: Data, others: Sequence[Data], settings: Data) -> str:
    name, verdicts = own_name(baseline), {row["verdict"] for row in others}
    rival = min(others, key=lambda row: row["ratio"])
    if "faster" in verdicts:
        return f"Keep {name}: nothing faster is within the tolerance of {settings['tolerance']:g}."
    if verdicts == {"slower"}:
        return f"{name} is the fastest: {own_name(rival)} is {ratios.change(rival['ratio'])}."
    if "unsure" in verdicts:
        unsure = _names([row for row in others if row["verdict"] == "unsure"])
        return f"Unsure: the samples do not tell {unsure} from {name}."
    same = _names([row for row in others if row["verdict"] == "same"])
    return (
        f"{name} takes the same time as {same}, to within {ratios.percent(settings['threshold'])}."
    )


def _winner(best: Data, baseline: Data, tied: Sequence[Data], data: Data) -> Iterator[str]:
    tolerance, gain = data["settings"]["tolerance"], ratios.change(best["ratio"])
    scope = "" if tolerance is None else f" within the tolerance of {tolerance:g}"
    hopeful = [row for row in tied if row["verdict"] == "unsure" and _is_ahead(row, best)]
    if hopeful:
        yield f"{own_name(best)} is {gain} as {own_name(baseline)}{scope and ','}{scope}."
    else:
        yield f"{own_name(best)} is the fastest{scope}: {gain} as {own_name(baseline)}."
    if best["mismatch"]:
        yield f"But {best['mismatch']}."
    elif tolerance is None and (best["rel_error"] or 0) > _ROUNDING:
        yield f"But its output differs by {ratios.error(best['rel_error'])}."
    if hopeful:
        yield f"Unsure: {_names(hopeful)} may be faster still."
    elif tied:
        yield f"It was not shown to beat {_names(tied)}."


def _is_ahead(row: Data, other: Data) -> bool:
    return row["ratio"] is not None and row["ratio"] < other["ratio"]


def _names(rows: Sequence[Data]) -> str:
    return " or ".join(map(own_name, rows)) if len(rows) <= 2 else f"{len(rows)} others"
