"""What a finding is, and the test of whether a cost is large enough to deserve one."""

from dataclasses import dataclass, field, replace

import numpy as np

from truelap.analysis.core.activity import recorded_times
from truelap.analysis.core.analysis import Analysis
from truelap.analysis.replay.baseline import BASELINE, is_too_large, replay_with
from truelap.analysis.replay.change import Change
from truelap.analysis.tables.budget import BOUND, STEADY
from truelap.base.intervals import IntervalSet, among
from truelap.base.units import duration
from truelap.base.units import share as percentage
from truelap.model.kinds import WORK

MAX_STRETCHES = 10_000
_SMALLEST_NS = 1_000_000
_WORTH_FIXING = 0.01
_SAMPLES_A_STEP = 10
_IF_FIXED = "If fixed"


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
    stretches: bytes = field(default=b"", repr=False)
    """The longest `times`, packed so that they can be cached and sent between processes."""
    on_device: bool = False
    """Whether those are a device's times, and not the host's."""

    @property
    def times(self) -> IntervalSet:
        """The times that the fix would shorten, if they are known, on the recording's clock."""
        return IntervalSet(*np.frombuffer(self.stretches, np.int64).reshape(2, -1))

    @property
    def message(self) -> str:
        """The finding in words: its evidence, what could be saved, and what to try."""
        limit = f"Fixing it saves at most {duration(self.cost_ns)}." if self.cost_ns else ""
        return " ".join(filter(None, (self.evidence, self.outlook or limit, self.advice)))

    def saving(self, gain_ns: int, what: str, whole_ns: int) -> "Finding":
        """Return a copy with a gain that was measured outside the timeline, out of `whole_ns`."""
        return replace(self, gain_ns=gain_ns, outlook=_outlook(what, whole_ns, whole_ns - gain_ns))

    def with_gain(
        self, analysis: Analysis, fix: Change, *, when: str = _IF_FIXED, sample_ns: int = 0
    ) -> "Finding":
        """Return a copy that says what a fix would save, where that can be predicted.

        If the fix's times come from samples, `sample_ns` is how long one stands for.
        """
        found = self._with_times(analysis, fix)
        if is_too_large(analysis) or not (before := analysis[BASELINE].trusted):
            return found
        after, *_ = replay_with(analysis, fix)
        gain_ns = max(before.wall_ns - after.wall_ns, 0)
        found = replace(found, gain_ns=gain_ns, cost_ns=max(self.cost_ns, gain_ns))
        # The median step would hide a gain that comes from a few slow ones.
        mean_gain = (before.mean_step_ns or 0) - (after.mean_step_ns or 0)
        is_typical = 2 * ((before.step_ns or 0) - (after.step_ns or 0)) >= mean_gain
        # Samples are right about the sum of short steps, and not about any one of them.
        is_typical &= (before.step_ns or 0) >= _SAMPLES_A_STEP * sample_ns
        for what, old, new in (
            ("a step", before.step_ns if is_typical else None, after.step_ns),
            ("the mean step", before.mean_step_ns, after.mean_step_ns),
            ("the recording", before.wall_ns, after.wall_ns),
        ):
            if old and new is not None and old - new >= _WORTH_FIXING * old:
                return replace(found, outlook=_outlook(what, old, new, when))
        return replace(found, outlook=f"Fixing it would save under {_WORTH_FIXING:.0%}.", advice="")

    def _with_times(self, analysis: Analysis, fix: Change) -> "Finding":
        times, on_device = fix.host_time or IntervalSet.empty(), False
        if fix.spans is not None:
            timeline, rows = analysis.attribution.timeline, np.sort(fix.spans[0])
            times = recorded_times(timeline, rows)
            on_device = bool(among(timeline.kind[rows], WORK).any())
        kept = times.longest(MAX_STRETCHES)
        stretches = np.array([kept.start, kept.end], np.int64).tobytes()
        return replace(self, stretches=stretches, on_device=on_device)


def _outlook(what: str, old_ns: int, new_ns: int, when: str = _IF_FIXED) -> str:
    return f"{when}, {what} would go from {duration(old_ns)} to {duration(new_ns)}."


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
