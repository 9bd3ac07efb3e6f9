"""`truelap diff`."""


def diff() -> None:
    """Not built yet."""
