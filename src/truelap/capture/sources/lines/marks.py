"""What the sampler and the tracer both produce."""

from typing import NamedTuple

MOST_MARKS = 500_000


class Mark(NamedTuple):
    """A thread was on a line (a file and a number) or in a module (a path), in Unix time."""

    tid: int
    start: int
    end: int
    what: tuple[str, int] | str
