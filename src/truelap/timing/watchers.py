"""Callbacks that tell a profile of laps and clocks. With none, those can take their fast path."""

import os
from collections.abc import Callable

from truelap.timing.tally import Path, Reading


class Stretch:
    """An interval in which a lap ran without a pause, on the clock and thread ids of a trace."""

    __slots__ = ("name", "start_ns", "tid")

    def __init__(self, name: str, tid: int, start_ns: int) -> None:
        self.name, self.tid, self.start_ns = name, tid, start_ns


class Watcher:
    """An observer of laps and clocks. Its methods are called on any thread, and must not raise."""

    def began(self, stretch: Stretch) -> None:
        """Handle a lap that is about to run."""

    def ended(self, stretch: Stretch, end_ns: int) -> None:
        """Handle a lap that has ended, or whose generator has yielded."""

    def measured(self, path: Path, reading: Reading) -> None:
        """Handle the figures of a whole call. With timestamps, they come well after its end."""


watchers: list[Watcher] = []
running: dict[Stretch, None] = {}
"""The stretches that began under any watcher and have not ended, as an ordered set."""


def watch(watcher: Watcher) -> Callable[[], None]:
    """Add a watcher. Return a function that removes it."""
    watchers.append(watcher)
    return lambda: watchers.remove(watcher)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=running.clear)
