"""Notes: every repair, cap and guess behind a result."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Note:
    """One thing that a reader should know before trusting the figures."""

    kind: str
    message: str


def counted(count: int, noun: str, plural: str | None = None) -> str:
    """Put a count before its noun: "1 event", "2,048 events"."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"
