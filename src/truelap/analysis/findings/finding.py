"""What a finding is, and the test of whether a cost is large enough to deserve one."""

from dataclasses import dataclass

from truelap.analysis.core.analysis import Analysis
from truelap.analysis.tables.budget import BOUND, STEADY
from truelap.base.units import duration
from truelap.base.units import share as percentage

_SMALLEST_NS = 1_000_000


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

    @property
    def message(self) -> str:
        """The finding in words: its evidence, the most that could be saved, and what to try."""
        saving = f" Fixing it saves at most {duration(self.cost_ns)}." if self.cost_ns else ""
        return f"{self.evidence}{saving} {self.advice}"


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
