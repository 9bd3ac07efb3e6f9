"""The errors that truelap raises on purpose, and its one warning."""

from importlib.util import find_spec


class TruelapError(Exception):
    """Bad input or usage. The message names the file or argument, the cause and the next step."""


class TruelapWarning(UserWarning):
    """Something went wrong inside truelap, and the program goes on without that part."""


def require(module: str, *, extra: str) -> None:
    """Refuse to go on without an optional package, and say how to get it."""
    if find_spec(module) is None:
        raise TruelapError(
            f"this needs {module}; in truelap's folder, run `pip install '.[{extra}]'`"
        )
