"""`truelap sweep`."""


def sweep() -> None:
    """Not built yet."""
