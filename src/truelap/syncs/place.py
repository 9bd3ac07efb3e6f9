"""Where in the program a call was made."""

import os
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from types import FrameType

from truelap.base.user_code import is_users

_OURS = os.path.dirname(os.path.dirname(__file__)) + os.sep
_PACKAGES = re.compile(r".*/(site|dist)-packages/")
# These only pass a call on.
_PLUMBING = re.compile(
    r"<|torch/(overrides|functional|serialization|_ops|_tensor|_jit_internal|_compile|_dynamo/|utils/_device)"
)


@dataclass(frozen=True)
class Place:
    """The user's line, and the line of a library that it had reached, if any."""

    file: str
    line: int
    inside: str | None = None

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


def stack() -> Iterator[FrameType]:
    """The program's frames, innermost first."""
    frame: FrameType | None = sys._getframe(1)
    while frame:
        if not frame.f_code.co_filename.startswith(_OURS):
            yield frame
        frame = frame.f_back


def here() -> Place:
    """The place of the current call. An installed program has no user's line, and gives its own."""
    library = None
    for frame in stack():
        file = frame.f_code.co_filename
        if is_users(file):
            return Place(file, frame.f_lineno, _in_package(str(library)) if library else None)
        if library is None and not _PLUMBING.match(_in_package(file)):
            library = Place(file, frame.f_lineno)
    return library or Place("<unknown>", 0)


def _in_package(path: str) -> str:
    return _PACKAGES.sub("", path.replace(os.sep, "/"))
