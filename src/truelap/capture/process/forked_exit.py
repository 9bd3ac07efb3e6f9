"""Lets a forked child exit, though PyTorch's profiler has run in its parent.

That profiler starts a thread for good, which a C++ destructor joins at exit. A forked child has no
such thread, so it would hang or abort there.
"""

import os
from contextlib import suppress
from functools import cache


@cache
def protect_forked_children() -> None:
    """Have every child that is forked from now on skip its parent's native exit handlers."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_skip_inherited_handlers)


def _skip_inherited_handlers() -> None:
    """Handlers run newest first, and after Python's own. These flush C's files, and then exit."""
    import ctypes

    libc = ctypes.CDLL(None)
    with suppress(AttributeError):  # Only glibc has `on_exit`, which passes on the exit status.
        libc.on_exit(libc._exit, None)
        libc["__cxa_atexit"](libc.fflush, None, None)
