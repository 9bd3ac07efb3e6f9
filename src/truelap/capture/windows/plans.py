"""Which windows a process records, when they open and how much they may hold."""

import math
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from truelap.capture.options import Options
from truelap.model.stored.run_folder import FEWEST_EVENTS, Reason, Window

MOST_EVENTS = 500_000
"""PyTorch needs about 0.7 GB, and some seconds, to write out as many."""
FIRST_S = 30.0
LATER_S = 10.0
GAP_S = 3.0
"""An operator that is still running from one window when the next opens can crash PyTorch."""

_ASKED_HOLDS_MORE_BY = 4
_WARM_WITH_STEPS_S = 120
_WARM_S = 1800


@dataclass(frozen=True)
class Plan:
    """A window that is open or still to come. Times are Unix seconds."""

    reason: Reason
    opens_at: float = 0
    seconds: float = math.inf
    steps: range | None = None

    @property
    def most_events(self) -> int:
        """The events at which it closes early."""
        return MOST_EVENTS * (_ASKED_HOLDS_MORE_BY if self.reason == "asked" else 1)


def first_plan(options: Options, started: float) -> Plan:
    """What the user chose, or else a window that holds a short program whole."""
    if options.steps:
        return Plan("asked", steps=range(*options.steps))
    if options.chooses_window:
        return asked_plan(options, started + options.delay if options.delay else 0)
    return Plan("start", seconds=FIRST_S)


def asked_plan(options: Options, opens_at: float) -> Plan:
    """The window of `--delay`, or of a signal."""
    return Plan("asked", opens_at, options.duration or LATER_S)


def next_plan(last: Window, started: float, run: Path) -> Plan | None:
    """Nobody knows how long a program warms up, so windows follow at ever longer intervals."""
    now = last.end_ns / 1e9
    age, opened_at_age = now - started, last.start_ns / 1e9 - started
    has_steps = last.end_step > last.first_step
    if last.reason == "asked":
        return None
    if last.reason == "start":
        wait = GAP_S
    elif last.events < FEWEST_EVENTS:
        wait = max(2 * LATER_S, age / 10)
    elif opened_at_age < (_WARM_WITH_STEPS_S if has_steps else _WARM_S):
        wait = 2 * age
    else:
        return None
    agreed = _agreed(run / f"window-{last.number + 1}.time", now + wait)
    return Plan("later", max(agreed, time.time() + GAP_S / 2), LATER_S)


def _agreed(path: Path, proposal: float) -> float:
    """The first rank's proposal. Ranks are compared over one stretch, and none may wait."""
    with suppress(OSError), path.open("x") as file:
        file.write(repr(proposal))
    with suppress(OSError, ValueError):
        return float(path.read_text())
    return proposal
