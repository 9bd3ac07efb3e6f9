"""The tree of scopes by true time."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from truelap.analysis.core.attribution import Books
from truelap.analysis.core.host_slices import OUTSIDE, UNLAUNCHED
from truelap.analysis.core.timeline import Timeline
from truelap.analysis.tables.operators import LAUNCH_NOT_RECORDED, without_step_number
from truelap.analysis.tables.scopes import GROUPING, OUTSIDE_SCOPES, scope_ledger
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
        """The branch of that name, made if it is new."""
        if name not in self.children:
            self.children[name] = Branch(name, self.depth + 1)
        return self.children[name]

    def walk(self) -> Iterator[tuple["Branch", int]]:
        """Every branch, parents first and largest first, with the true time to its left."""
        pending = [(self, 0)]
        while pending:
            branch, left = pending.pop()
            yield branch, left
            placed = []
            for child in sorted(branch.children.values(), key=lambda it: (-it.true_ns, it.name)):
                placed.append((child, left))
                left += child.true_ns
            pending.extend(reversed(placed))


def flame(books: Books) -> Branch | None:
    """The root holds the time of which shares are given. None where there are no scopes."""
    timeline = books.timeline
    scopes = timeline.rows(*GROUPING)
    if not len(scopes):
        return None
    ledger, root = scope_ledger(books), Branch(EVERYTHING)
    # Autograd threads come last, since their parents can be on the main thread.
    order = np.argsort(timeline.has_role("backward")[timeline.track[scopes]], kind="stable")
    scopes, parents = scopes[order], _parents(timeline, scopes)[order]
    names = renamed(timeline.column("name", scopes), without_step_number)
    branches = {NONE: root}
    for row, parent, name, ns in zip(
        scopes.tolist(), parents.tolist(), names, ledger.table(scopes)["true_ns"], strict=True
    ):
        branch = branches[row] = branches[parent].child(name)
        branch.calls += 1
        branch.true_ns += ns
    spare = ledger.table(np.array([OUTSIDE, UNLAUNCHED]))["true_ns"]
    for name, ns in zip((OUTSIDE_SCOPES, LAUNCH_NOT_RECORDED), spare, strict=True):
        root.child(name).true_ns += ns
    for branch, _ in reversed(list(root.walk())):
        branch.true_ns += sum(child.true_ns for child in branch.children.values())
    return root


def _parents(timeline: Timeline, scopes: Ints) -> Ints:
    """An autograd thread's outermost scopes belong where the main thread called `backward`."""
    parents = timeline.nest(*GROUPING).parents()
    on_main = scopes[timeline.has_role("main")[timeline.track[scopes]]]
    orphans = np.flatnonzero(
        (parents == NONE) & timeline.has_role("backward")[timeline.track[scopes]]
    )
    parents[orphans] = timeline.innermost_or_mains(
        Nest(timeline.start, timeline.end, on_main), timeline.start[scopes[orphans]]
    )
    return parents
