"""What to record."""

from dataclasses import dataclass

ENVIRONMENT_VARIABLE = "_TRUELAP_LAUNCH"
"""Carries the run folder and the options from `truelap run` to the program, as JSON."""


@dataclass(frozen=True)
class Options:
    """The options of `truelap run` that the program's own process needs."""

    shapes: bool = False
