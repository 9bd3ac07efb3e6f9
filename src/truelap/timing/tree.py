"""The process's tree of laps, and where in it each thread and task now is."""

import os
from collections.abc import Iterator
from contextvars import ContextVar
from threading import RLock
from typing import Any

from truelap.timing.tally import Path, Reading, Tally

BATCH = 2048
MOST_NODES = 5000
OTHER_LAPS = "[other laps]"

_nodes = 0
_lock = RLock()


class Node:
    """One path. The quickest laps only append to `recent`, which is counted in batches."""

    __slots__ = ("children", "parent", "path", "recent", "tally")

    def __init__(self, parent: "Node | None", path: Path) -> None:
        self.parent, self.path = parent, path
        self.children: dict[str, Node] = {}
        self.recent: list[int] = []
        self.tally = Tally()

    def child(self, name: str) -> "Node":
        """The node for a lap inside this one. Recursion, however deep, takes one level."""
        global _nodes
        if found := self.children.get(name):
            return found
        host = self
        while name in host.path[:-1] and host.parent:
            host = host.parent
        with _lock:
            if name not in host.children:
                if _nodes >= MOST_NODES and name != OTHER_LAPS:
                    return host.child(OTHER_LAPS)
                _nodes += 1
                host.children[name] = Node(host, (*host.path, name))
            return host.children[name]

    def add(self, reading: Reading) -> None:
        """Count one call."""
        with _lock:
            self.count_recent()
            self.tally.add(reading)

    def count_recent(self) -> None:
        """Empty `recent`, to which other threads may be appending."""
        with _lock:
            times = self.recent[:]
            del self.recent[: len(times)]
            self.tally.add_times(times)

    def walk(self) -> Iterator["Node"]:
        """The node and all below it."""
        yield self
        for child in tuple(self.children.values()):
            yield from child.walk()


class Frame:
    """One call's place in the tree.

    A frame that ends is only marked, and skipped from then on. So laps may end in any order,
    and in another task than the one that began them.
    """

    __slots__ = ("is_open", "node", "outer")

    is_open: bool
    node: Node
    outer: "Frame"

    def open(self, name: str) -> None:
        """Become the innermost frame of this thread or task."""
        self.outer = current.get().nearest_open()
        self.node, self.is_open = self.outer.node.child(name), True
        current.set(self)

    def close(self) -> None:
        """End. Letting go of ended frames keeps a relay of overlapping laps from growing."""
        self.is_open, self.outer = False, self.outer.nearest_open()

    def nearest_open(self) -> "Frame":
        """The frame itself, or the innermost around it that has not ended."""
        frame = self
        while not frame.is_open:
            frame = frame.outer
        return frame


_top = Frame()
_top.node, _top.is_open = Node(None, ()), True
current = ContextVar("truelap.lap", default=_top)


def rows(*, reset: bool = False) -> list[dict[str, Any]]:
    """The tally of each path that has one. A reset keeps the nodes, which running laps hold."""
    found = []
    with _lock:
        for node in _top.node.walk():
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
