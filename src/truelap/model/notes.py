"""Notes: every repair, cap and guess behind a result."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Note:
    """One thing that a reader should know before trusting the figures."""

    kind: str
    message: str
