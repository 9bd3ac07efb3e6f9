"""The data of the page's two charts: apparent time beside true time, and the flame view."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from truelap.analysis.core.attribution import OUTSIDE, UNLAUNCHED, Attribution
from truelap.analysis.core.timeline import Timeline
from truelap.analysis.tables.operators import (
    LAUNCH_NOT_RECORDED,
    UNOWNED_ROWS,
    without_step_number,
)
from truelap.analysis.tables.scopes import GROUPING, OUTSIDE_SCOPES, scope_totals
from truelap.analysis.tables.waits import WAITS_ROW
from truelap.base.intervals import NONE, Ints, Nest
from truelap.model.kinds import OWN_WAIT
from truelap.model.recording import renamed

EVERYTHING = "all"
_LEADERS = 8
_SMALLEST_SHARE = 0.002
_NOTABLE_SHARE = 0.03
"""Nearly every wait has an unexplained sliver, which is left in `own_ns`."""


def apparent_time_table(ops: pl.DataFrame, waits: pl.DataFrame) -> pl.DataFrame:
    """Return the operators that lead by self time or by true time.

    Both times include `own_ns` and `unexplained_ns`. Self time adds `waited_ns`, and true time adds
    `charged_ns`. `cause` is the operator for which a row waited longest.
    """
    size = pl.max_horizontal("self_ns", "true_ns")
    leaders = (
        ops.filter(~pl.col("name").is_in([*UNOWNED_ROWS, f"[{OWN_WAIT}]"]))
        .filter(size > _SMALLEST_SHARE * size.max())
        .sort(size, "name", descending=[True, False])
        .head(_LEADERS)
    )
    waits = waits.with_columns(name=WAITS_ROW)
    kept = pl.col("self_ns") - pl.col("waited_ns")
    unexplained = pl.min_horizontal(pl.col("unexplained_ns").fill_null(0), kept)
    unexplained = unexplained * (unexplained > _NOTABLE_SHARE * size.max())
    by_waiter = waits.group_by("name").agg(pl.sum("unexplained_ns"))
    return (
        leaders.join(by_waiter, on="name", how="left", maintain_order="left")
        .select(
            *("name", "self_ns", "true_ns", "waited_ns"),
            own_ns=kept - unexplained,
            unexplained_ns=unexplained,
            charged_ns=pl.col("true_ns") - kept,
        )
        .join(_causes(waits), on="name", how="left", maintain_order="left")
    )


def _causes(waits: pl.DataFrame) -> pl.DataFrame:
    return (
        waits.filter(pl.col("waited_ns") > 0)
        .select("on", "name")
        .explode("on")
        .unnest("on")
        .group_by("name", "op")
        .agg(pl.col("ns").sum())
        .sort("ns", "op", descending=[True, False])
        .group_by("name")
        .agg(cause=pl.col("op").first(), other_causes=pl.len() - 1)
    )


@dataclass(eq=False)
class Branch:
    """The calls of one scope under one path of scopes. `true_ns` includes the children's."""

    name: str
    depth: int = 0
    calls: int = 0
    true_ns: int = 0
    children: dict[str, "Branch"] = field(default_factory=dict)

    def child(self, name: str) -> "Branch":
        """Return the child of that name, making it if it is new."""
        if name not in self.children:
            self.children[name] = Branch(name, self.depth + 1)
        return self.children[name]

    def walk(self) -> Iterator[tuple["Branch", int]]:
        """Yield every branch, parents and the largest first, with the true time to its left."""
        pending = [(self, 0)]
        while pending:
            branch, left = pending.pop()
            yield branch, left
            placed = []
            for child in sorted(branch.children.values(), key=lambda it: (-it.true_ns, it.name)):
                placed.append((child, left))
                left += child.true_ns
            pending.extend(reversed(placed))


def flame(attribution: Attribution) -> Branch | None:
    """Return the root, which holds all the true time, or None if there are no scopes."""
    timeline = attribution.timeline
    scopes = timeline.rows(*GROUPING)
    if not len(scopes):
        return None
    totals, root = scope_totals(attribution), Branch(EVERYTHING)
    # Autograd threads come last, since their parents can be on the main thread.
    order = np.argsort(timeline.has_role("backward")[timeline.track[scopes]], kind="stable")
    scopes, parents = scopes[order], _parents(timeline, scopes)[order]
    names = renamed(timeline.column("name", scopes), without_step_number)
    branches = {NONE: root}
    for row, parent, name, ns in zip(
        scopes.tolist(), parents.tolist(), names, totals.table(scopes)["true_ns"], strict=True
    ):
        branch = branches[row] = branches[parent].child(name)
        branch.calls += 1
        branch.true_ns += ns
    spare = totals.table(np.array([OUTSIDE, UNLAUNCHED]))["true_ns"]
    for name, ns in zip((OUTSIDE_SCOPES, LAUNCH_NOT_RECORDED), spare, strict=True):
        root.child(name).true_ns += ns
    for branch, _ in reversed(list(root.walk())):
        branch.true_ns += sum(child.true_ns for child in branch.children.values())
    return root


def _parents(timeline: Timeline, scopes: Ints) -> Ints:
    """Return each scope's parent. An autograd thread's go under the caller of `backward`."""
    parents = timeline.nest(*GROUPING).parents()
    on_main = scopes[timeline.has_role("main")[timeline.track[scopes]]]
    orphans = np.flatnonzero(
        (parents == NONE) & timeline.has_role("backward")[timeline.track[scopes]]
    )
    parents[orphans] = timeline.innermost_or_on_main(
        Nest(timeline.start, timeline.end, on_main), timeline.start[scopes[orphans]]
    )
    return parents
