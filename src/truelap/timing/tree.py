"""The process's tree of laps, and the place in it of each thread and task.

A `Node` holds the totals of one path of names, and lasts. A `Frame` stands for one running call.
The context variable `current` points at the innermost frame, and each frame at the next one out:

    current ─► [forward's node, •] ─► [None: ended, •] ─► [step's node, •] ─► [root, None]
"""

import os
from collections import deque
from collections.abc import Iterator
from contextvars import ContextVar
from threading import RLock
from typing import Any

from truelap.timing.tally import Path, Reading, Tally

_BATCH_SIZE = 2048
MAX_NODES = 5000
OTHER_LAPS = "[other laps]"

_nodes: deque["Node"] = deque()
_lock = RLock()


class Node:
    """One path of laps. The fast path only appends seconds to `recent`, to be tallied later."""

    __slots__ = ("children", "parent", "path", "recent", "tally")

    def __init__(self, parent: "Node | None", path: Path) -> None:
        self.parent, self.path = parent, path
        self.children: dict[str, Node] = {}
        self.recent: list[float] = []
        self.tally = Tally()

    def child(self, name: str) -> "Node":
        """Return the node for a lap inside this one. Recursion, however deep, takes one level."""
        if found := self.children.get(name):
            return found
        owner = self
        while name in owner.path[:-1] and owner.parent:
            owner = owner.parent
        with _lock:
            if name not in owner.children:
                if len(_nodes) >= MAX_NODES and name != OTHER_LAPS:
                    return owner.child(OTHER_LAPS)
                owner.children[name] = Node(owner, (*owner.path, name))
                _nodes.append(owner.children[name])
            return owner.children[name]

    def add(self, reading: Reading) -> None:
        """Count one call."""
        with _lock:
            self.count_recent()
            self.tally.add(reading)

    def count_recent(self) -> None:
        """Move the times in `recent` to the tally. Other threads may be appending meanwhile."""
        with _lock:
            times = self.recent[:]
            del self.recent[: len(times)]
            self.tally.add_seconds(times)

    def walk(self) -> Iterator["Node"]:
        """Yield this node and all below it."""
        yield self
        for child in tuple(self.children.values()):
            yield from child.walk()


Frame = list[Any]
"""One call's place in the tree: `[node, outer frame]`. An object would add a tenth to a lap.

A frame that ends only loses its node, and is skipped from then on. So laps may end in any order,
and in another task than the one that began them.
"""

_root = Node(None, ())
current: ContextVar[Frame] = ContextVar("truelap.lap", default=[_root, None])  # noqa: B039


def enter(name: str) -> Frame:
    """Return a new frame for a lap, and make it this thread or task's innermost."""
    node, outer = _nearest_open(current.get())
    frame = [node.child(name), outer]
    current.set(frame)
    return frame


def leave(frame: Frame) -> None:
    """End a frame, and unlink ended ones, so that endless overlapping laps build no chain."""
    frame[:] = None, _nearest_open(frame[1])[1]


def _nearest_open(frame: Frame) -> tuple[Node, Frame]:
    while (node := frame[0]) is None:
        frame = frame[1]
    return node, frame


def tidy() -> None:
    """Free the times and ended frames that the fast path leaves. Each call checks one node."""
    _nodes.rotate()
    if len((node := _nodes[0]).recent) > _BATCH_SIZE:
        node.count_recent()
        frame = current.get()
        while frame[1]:
            _, frame[1] = _nearest_open(frame[1])
            frame = frame[1]


def rows(*, reset: bool = False) -> list[dict[str, Any]]:
    """Return the tallies that have calls. A reset keeps the nodes, since running laps hold them."""
    found = []
    with _lock:
        for node in _root.walk():
            node.count_recent()
            if node.tally.calls:
                found.append({"path": node.path, **node.tally.row()})
            if reset:
                node.tally = Tally()
    return found


def _after_fork() -> None:
    global _lock
    _lock = RLock()
    rows(reset=True)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
