"""Limits on a trace, far above real use, so that a wrong file cannot exhaust the machine."""

import os
from dataclasses import dataclass

from truelap.errors import TruelapError


@dataclass(frozen=True)
class Limit:
    """A limit with a default, which an environment variable overrides."""

    variable: str
    default: int
    complaint: str

    @property
    def value(self) -> int:
        """The limit in force."""
        text = os.environ.get(self.variable, str(self.default))
        if not (text.isascii() and text.isdigit() and int(text)):
            raise TruelapError(f"{self.variable} is {text!r}; set it to a positive whole number")
        return int(text)

    def check(self, amount: int) -> None:
        """Refuse an amount past the limit."""
        if amount > self.value:
            what = self.complaint.format(f"{self.value:,}")
            raise TruelapError(f"{what}; if that is right, raise {self.variable}")


EVENT_BYTES = Limit("TRUELAP_MAX_EVENT_BYTES", 16 << 20, "has an event or header of over {} bytes")
DEPTH = Limit("TRUELAP_MAX_DEPTH", 250_000, "nests more than {} deep")
EVENTS = Limit("TRUELAP_MAX_EVENTS", 100_000_000, "has more than {} events")
