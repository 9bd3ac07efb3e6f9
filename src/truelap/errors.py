"""The errors that truelap raises on purpose, and its one warning."""

import warnings
from contextlib import suppress
from importlib.util import find_spec

_warned: set[str] = set()


class TruelapError(Exception):
    """Bad input or usage. The message names the file or argument, the cause and the next step."""


class TruelapWarning(UserWarning):
    """Something went wrong inside truelap, and the program goes on without that part."""


def warn_once(message: str) -> None:
    """Warn once in the life of the process. Even under `-W error` the program goes on."""
    if message not in _warned:
        _warned.add(message)
        with suppress(TruelapWarning):
            warnings.warn(message, TruelapWarning, stacklevel=2)


def unreadable(name: object, error: OSError) -> TruelapError:
    """Return the error to raise for a file that the system could not read."""
    return TruelapError(f"{name}: cannot be read: {error.strerror or error}")


def require(module: str, *, extra: str) -> None:
    """Raise an error that says how to install an optional package, if it is missing."""
    if find_spec(module) is None:
        raise TruelapError(
            f"this needs {module}; in truelap's folder, run `pip install '.[{extra}]'`"
        )
