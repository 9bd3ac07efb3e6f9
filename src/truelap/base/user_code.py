"""Telling the user's own code from installed packages."""

import os
import re
import sys
from functools import lru_cache
from types import FrameType

_INSTALLED = re.compile(r"[\\/](site|dist)-packages[\\/]")
_OURS_AND_PYTHONS = tuple(
    folder + os.sep
    for folder in (os.path.dirname(os.path.dirname(__file__)), os.path.dirname(os.__file__))
)
_TYPED_IN = ("<ipython-input", "<stdin>", "<python-input")


@lru_cache(maxsize=4096)
def is_users(filename: str) -> bool:
    """Whether a code object's file, in this process, is outside installed packages."""
    if filename.startswith("<"):
        return filename.startswith(_TYPED_IN) or (filename == "<string>" and sys.argv[:1] == ["-c"])
    return not (
        _INSTALLED.search(filename)
        or filename.startswith(_OURS_AND_PYTHONS)
        or f"{os.sep}torchinductor_" in filename
    )


def user_frame(frame: FrameType | None = None) -> FrameType | None:
    """The nearest frame of the user's own, from `frame` or else from the caller outwards."""
    frame = frame or sys._getframe(1)
    while frame and not is_users(frame.f_code.co_filename):
        frame = frame.f_back
    return frame


def user_line(frame: FrameType | None = None) -> str | None:
    """That frame as `file:line`."""
    found = user_frame(frame)
    return f"{found.f_code.co_filename}:{found.f_lineno}" if found else None
