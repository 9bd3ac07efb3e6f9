"""What to change. One file a rule, and one line here."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from truelap.analysis.findings import (
    compiling,
    hidden_wait,
    input_bound,
    launch_bound,
    pageable_copy,
    start_up,
    uneven_steps,
    unexplained_wait,
)
from truelap.analysis.findings.finding import Finding

if TYPE_CHECKING:
    from truelap.analysis.core.analysis import Tables

RULES: tuple[Callable[["Tables"], Iterable[Finding]], ...] = (
    hidden_wait.find,
    input_bound.find,
    launch_bound.find,
    pageable_copy.find,
    compiling.find,
    start_up.find,
    unexplained_wait.find,
    uneven_steps.find,
)
"""The rules that look at one rank's timeline."""
