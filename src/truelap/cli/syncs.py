"""`truelap syncs`."""


def syncs() -> None:
    """Not built yet."""
