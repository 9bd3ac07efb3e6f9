"""What a finding is, and the test of whether a cost is large enough to deserve one."""

from dataclasses import dataclass

from truelap.base.units import duration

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


def matters(ns: int, wall_ns: int, share: float) -> bool:
    """Return whether a time is at least `share` of the whole, and too long to be mere noise."""
    return ns >= _SMALLEST_NS and ns >= share * wall_ns
