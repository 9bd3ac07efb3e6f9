"""What each producer means by its events. One file a dialect, and one line here."""

from typing import Protocol

from truelap.model.recording import Recording
from truelap.readers.events import Events
from truelap.readers.formats.chrome import chrome, exported, jax, kineto, legacy, ort
from truelap.readers.json.batch import Wanted


class Dialect(Protocol):
    """What a dialect's module defines."""

    WANTED: Wanted

    def recognises(self, head: bytes) -> bool:
        """Whether the file's first megabyte is in this dialect."""

    def translate(self, events: Events) -> Recording:
        """Say what each event is."""


DIALECTS: tuple[Dialect, ...] = (
    exported,
    ort,
    legacy,
    kineto,
    jax,
    chrome,
)
"""In the order in which they are tried. The last takes anything."""
