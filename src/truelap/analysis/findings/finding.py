"""A finding, and what makes a cost worth one."""

from collections.abc import Iterable
from dataclasses import dataclass

import polars as pl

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
        """The evidence, the most that could be saved, and what to try."""
        saving = f" Fixing it saves at most {duration(self.cost_ns)}." if self.cost_ns else ""
        return f"{self.evidence}{saving} {self.advice}"


def matters(ns: int, wall_ns: int, share: float) -> bool:
    """Whether a time is both a given share of the whole, and long enough to be more than noise."""
    return ns >= _SMALLEST_NS and ns >= share * wall_ns


def finding_table(findings: Iterable[Finding]) -> pl.DataFrame:
    """Findings by cost."""
    schema = {"kind": str, "message": str, "cost_ns": int, "source": str, "rank": int}
    ordered = sorted(findings, key=lambda it: (-it.cost_ns, it.kind, it.evidence))
    return pl.DataFrame({key: [getattr(it, key) for it in ordered] for key in schema}, schema)
