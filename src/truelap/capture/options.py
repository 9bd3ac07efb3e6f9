"""What to record."""

from dataclasses import dataclass, replace

from truelap.errors import TruelapError
from truelap.model.view import View

ENVIRONMENT_VARIABLE = "_TRUELAP_LAUNCH"
"""Carries the run folder and the options from `truelap run` to the program, as JSON."""


@dataclass(frozen=True)
class Options:
    """The options of `truelap run` that the program's own process needs."""

    shapes: bool = False
    lines: bool = False
    only: str | None = None
    verbose: bool = False

    def __post_init__(self) -> None:
        if self.only not in (None, "fallbacks"):
            raise TruelapError(f"cannot record only {self.only!r}; the one choice is 'fallbacks'")

    def for_view(self, view: View) -> "Options":
        """The same, recording whatever a view needs."""
        shapes, lines = view.by == "shape", view.by in ("line", "module")
        return replace(self, shapes=self.shapes or shapes, lines=self.lines or lines)
