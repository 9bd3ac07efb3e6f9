"""The errors that truelap raises on purpose, and its one warning."""

from importlib.util import find_spec


class TruelapError(Exception):
    """Bad input or usage. The message names the file or argument, the cause and the next step."""


class TruelapWarning(UserWarning):
    """Something went wrong inside truelap, and the program goes on without that part."""


def unreadable(name: object, error: OSError) -> TruelapError:
    """The error for a file that the system would not let us read."""
    return TruelapError(f"{name}: cannot be read: {error.strerror or error}")


def require(module: str, *, extra: str) -> None:
    """Refuse to go on without an optional package, and say how to get it."""
    if find_spec(module) is None:
        raise TruelapError(
            f"this needs {module}; in truelap's folder, run `pip install '.[{extra}]'`"
        )
