"""The edges of the dependency graph, and the keys by which they name its nodes.

An instant on a host thread is keyed by its time on the track axis. The starts and ends of device
work come after all of those, and last the meetings at which ranks' collectives join. So sorting
the keys puts each lane's nodes together, in order.
"""

from dataclasses import dataclass, field
from enum import IntEnum, auto

import numpy as np

from truelap.base.intervals import IntervalSet, Ints

WORK, MEETINGS = 2**62, 2**62 + 2**61
"""The first keys of device work, and of meetings."""


class Why(IntEnum):
    """Why one node cannot come before another."""

    LAUNCH = auto()
    EVENT = auto()
    WAIT = auto()
    """A blocking call that the program could do without."""
    HOLD = auto()
    """A call that must wait, as for room in the launch queue."""
    HANDOVER = auto()
    """One host thread starts another, or resumes when it is done."""
    ARRIVAL = auto()
    RELEASE = auto()
    """Each rank arrives at a collective's meeting, and the last to arrive releases them all."""


@dataclass(frozen=True, eq=False)
class Links:
    """Edges of one kind: each `head` comes at least `delay` after its `tail`."""

    why: Why
    tail: Ints
    head: Ints
    delay: Ints | int = 0
    idle: IntervalSet = field(default_factory=IntervalSet.empty)
    """When host threads only waited for these edges, on the track axis. That is no work."""


def start_key(piece: Ints) -> Ints:
    """Return the key of the start of each piece of work, given its position in `DeviceLanes`."""
    return WORK + 2 * piece.astype(np.int64)


def end_key(piece: Ints) -> Ints:
    """Return the key of the end of each piece of work."""
    return start_key(piece) + 1
