"""Writing the spans that truelap marks itself: laps and steps."""

import json
from collections.abc import Sequence
from pathlib import Path

from truelap.model.stored.run_folder import LAP_SPANS

Span = tuple[str, str, int, int, int]
"""A kind, a name, a thread's id, a start and an end."""


def append_spans(window: Path, spans: Sequence[Span]) -> None:
    """Add a line to a window's file, in one write, since several threads may."""
    if spans:
        with (window / LAP_SPANS).open("ab", buffering=0) as file:
            file.write(json.dumps({"spans": spans}).encode() + b"\n")


def encodable(text: str) -> str:
    """A name made from a file's can hold half a character, which no table can."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()
