"""Tell the user's own code from that of installed packages."""

import os
import re
import sys
from collections.abc import Iterator
from functools import lru_cache
from types import FrameType

_INSTALLED = re.compile(r"[\\/](site|dist)-packages[\\/]")
_TRUELAP_AND_STDLIB = tuple(
    folder + os.sep
    for folder in (os.path.dirname(os.path.dirname(__file__)), os.path.dirname(os.__file__))
)
_INTERACTIVE = ("<ipython-input", "<stdin>", "<python-input")


@lru_cache(maxsize=4096)
def is_user_file(filename: str) -> bool:
    """Return whether a code object's file, in this process, is the user's own."""
    if filename.startswith("<"):
        is_command = filename == "<string>" and sys.argv[:1] == ["-c"]
        return is_command or filename.startswith(_INTERACTIVE)
    return not (
        _INSTALLED.search(filename)
        or filename.startswith(_TRUELAP_AND_STDLIB)
        or f"{os.sep}torchinductor_" in filename
    )


def outwards(frame: FrameType | None) -> Iterator[FrameType]:
    """Yield a frame of the calling thread, and then its callers."""
    while frame:
        yield frame
        frame = frame.f_back


def user_frame(frame: FrameType | None = None) -> FrameType | None:
    """Return the nearest frame of the user's own code, from `frame` or the caller outwards."""
    frame = frame or sys._getframe(1)
    while frame and not is_user_file(frame.f_code.co_filename):
        frame = frame.f_back
    return frame


def user_line(frame: FrameType | None = None) -> str | None:
    """Return the place of `user_frame` as `file:line`."""
    found = user_frame(frame)
    return f"{found.f_code.co_filename}:{found.f_lineno}" if found else None
