"""How a profile hears of laps and clocks. While nothing watches, they take a quicker path."""

import os
from collections.abc import Callable

from truelap.timing.tally import Path, Reading


class Stretch:
    """A time for which a lap ran without a break, on the clock and thread ids of a trace."""

    __slots__ = ("name", "start_ns", "tid")

    def __init__(self, name: str, tid: int, start_ns: int) -> None:
        self.name, self.tid, self.start_ns = name, tid, start_ns


class Watcher:
    """Its methods are called on any thread, and must not raise."""

    def began(self, stretch: Stretch) -> None:
        """A lap is about to run."""

    def ended(self, stretch: Stretch, end_ns: int) -> None:
        """It has ended, or its generator has yielded."""

    def measured(self, path: Path, reading: Reading) -> None:
        """The figures of a whole call are known. With timestamps, that is some time later."""


watchers: list[Watcher] = []
running: dict[Stretch, None] = {}
"""What has begun under any watcher, and has not ended."""


def watch(watcher: Watcher) -> Callable[[], None]:
    """Add a watcher. Returns what removes it."""
    watchers.append(watcher)
    return lambda: watchers.remove(watcher)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=running.clear)
