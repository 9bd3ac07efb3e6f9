"""What a finding is, and the test of whether a cost is large enough to deserve one."""

from dataclasses import dataclass, replace

from truelap.analysis.core.analysis import Analysis
from truelap.analysis.replay.baseline import BASELINE, is_too_large, replay_with
from truelap.analysis.replay.change import Change
from truelap.analysis.tables.budget import BOUND, STEADY
from truelap.base.units import duration
from truelap.base.units import share as percentage

_SMALLEST_NS = 1_000_000
_WORTH_FIXING = 0.01


@dataclass(frozen=True)
class Finding:
    """Something to change. `cost_ns` is the most that changing it could save."""

    kind: str
    evidence: str
    advice: str
    cost_ns: int
    source: str | None = None
    rank: int | None = None
    subject: str = ""
    """Tells findings of one kind apart, so that several ranks' can be merged."""
    gain_ns: int | None = None
    """What the fix is predicted to save over the recording. `outlook` says so in words."""
    outlook: str = ""

    @property
    def message(self) -> str:
        """The finding in words: its evidence, what could be saved, and what to try."""
        limit = f"Fixing it saves at most {duration(self.cost_ns)}." if self.cost_ns else ""
        return " ".join(filter(None, (self.evidence, self.outlook or limit, self.advice)))

    def with_gain(self, analysis: Analysis, fix: Change) -> "Finding":
        """Return a copy that says what a fix would save, where that can be predicted."""
        if is_too_large(analysis) or not (before := analysis[BASELINE].trusted):
            return self
        after, *_ = replay_with(analysis, fix)
        gain_ns = max(before.wall_ns - after.wall_ns, 0)
        found = replace(self, gain_ns=gain_ns, cost_ns=max(self.cost_ns, gain_ns))
        for what, old, new in (
            ("a step", before.step_ns, after.step_ns),
            ("the mean step", before.mean_step_ns, after.mean_step_ns),
            ("the recording", before.wall_ns, after.wall_ns),
        ):
            if old and new is not None and old - new >= _WORTH_FIXING * old:
                outlook = f"If fixed, {what} would go from {duration(old)} to {duration(new)}."
                return replace(found, outlook=outlook)
        return replace(found, outlook=f"Fixing it would save under {_WORTH_FIXING:.0%}.", advice="")


def material(analysis: Analysis, ns: int, share: float = 0.1) -> str | None:
    """Return a time as a percentage of the rank's steady time, if it is `share` or more.

    Where the budget cannot tell what limits the program, no part of it is material.
    """
    known_ns = analysis[STEADY].known_ns
    return (
        percentage(ns, known_ns)
        if analysis[BOUND] != "unknown" and matters(ns, known_ns, share)
        else None
    )


def matters(ns: int, wall_ns: int, share: float) -> bool:
    """Return whether a time is at least `share` of the whole, and too long to be mere noise."""
    return ns >= _SMALLEST_NS and ns >= share * wall_ns
