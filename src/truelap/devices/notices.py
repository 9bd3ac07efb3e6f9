"""Telling the user what a device cannot do."""

import warnings
from contextlib import suppress

from truelap.errors import TruelapWarning

_said: set[str] = set()


def say_once(message: str) -> None:
    """Warn, once in the life of the process. Even `-W error` does not stop the program for it."""
    if message not in _said:
        _said.add(message)
        with suppress(TruelapWarning):
            warnings.warn(message, TruelapWarning, stacklevel=2)
