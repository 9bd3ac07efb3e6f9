"""The errors that truelap raises on purpose, and its one warning."""


class TruelapError(Exception):
    """Bad input or usage. The message names the file or argument, the cause and the next step."""


class TruelapWarning(UserWarning):
    """Something went wrong inside truelap, and the program goes on without that part."""
