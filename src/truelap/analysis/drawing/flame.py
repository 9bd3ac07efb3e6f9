"""The tree of scopes by true time, which the flame view draws."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from truelap.analysis.core.attribution import Attribution
from truelap.analysis.core.host_slices import OUTSIDE, UNLAUNCHED
from truelap.analysis.core.timeline import Timeline
from truelap.analysis.tables.operators import LAUNCH_NOT_RECORDED, without_step_number
from truelap.analysis.tables.scopes import GROUPING, OUTSIDE_SCOPES, scope_totals
from truelap.base.intervals import NONE, Ints, Nest
from truelap.model.recording import renamed

EVERYTHING = "all"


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
