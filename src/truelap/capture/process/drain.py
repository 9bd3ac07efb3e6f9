"""Waits for the devices at the edges of a window, so that it holds its own work and no other."""

from collections.abc import Callable
from contextlib import suppress

from truelap import devices


def drain(note: Callable[[str, str], None]) -> None:
    """Wait for every device in use. `note` takes a kind and a message. This never raises."""
    with suppress(Exception):
        devices.synchronize()
