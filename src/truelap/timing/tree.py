"""The process's tree of laps, and where in it each thread and task now is."""

import os
from collections import deque
from collections.abc import Iterator
from contextvars import ContextVar
from threading import RLock
from typing import Any

from truelap.timing.tally import Path, Reading, Tally

_BATCH = 2048
MOST_NODES = 5000
OTHER_LAPS = "[other laps]"

_nodes: deque["Node"] = deque()
_lock = RLock()


class Node:
    """One path. Quick laps only append their seconds to `recent`, which is counted in batches."""

    __slots__ = ("children", "parent", "path", "recent", "tally")

    def __init__(self, parent: "Node | None", path: Path) -> None:
        self.parent, self.path = parent, path
        self.children: dict[str, Node] = {}
        self.recent: list[float] = []
        self.tally = Tally()

    def child(self, name: str) -> "Node":
        """The node for a lap inside this one. Recursion, however deep, takes one level."""
        if found := self.children.get(name):
            return found
        host = self
        while name in host.path[:-1] and host.parent:
            host = host.parent
        with _lock:
            if name not in host.children:
                if len(_nodes) >= MOST_NODES and name != OTHER_LAPS:
                    return host.child(OTHER_LAPS)
                host.children[name] = Node(host, (*host.path, name))
                _nodes.append(host.children[name])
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
            self.tally.add_seconds(times)

    def walk(self) -> Iterator["Node"]:
        """The node and all below it."""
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
    """A new innermost frame for this thread or task."""
    node, outer = _nearest_open(current.get())
    frame = [node.child(name), outer]
    current.set(frame)
    return frame


def leave(frame: Frame) -> None:
    """End a frame. Letting go of ended ones keeps a relay of overlapping laps from growing."""
    frame[:] = None, _nearest_open(frame[1])[1]


def _nearest_open(frame: Frame) -> tuple[Node, Frame]:
    while (node := frame[0]) is None:
        frame = frame[1]
    return node, frame


def tidy() -> None:
    """Free what quick laps leave behind, one node at each call: times, and ended frames."""
    _nodes.rotate()
    if len((node := _nodes[0]).recent) > _BATCH:
        node.count_recent()
        frame = current.get()
        while frame[1]:
            _, frame[1] = _nearest_open(frame[1])
            frame = frame[1]


def rows(*, reset: bool = False) -> list[dict[str, Any]]:
    """The tally of each path that has one. A reset keeps the nodes, which running laps hold."""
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
