"""Holds Ctrl-C back while truelap does something that must not be left half done."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from truelap.capture.process.signal_handlers import Handler, is_main_thread

_SIGACTION_BYTES = 512
"""More than any platform's `struct sigaction`."""


class _Hold:
    """A handler that keeps one signal back, and passes a second one on."""

    def __init__(self, handler: Handler) -> None:
        self.handler, self.has_signal = handler, False

    def __call__(self, number: int, frame: FrameType | None) -> None:
        self.has_signal = not self.has_signal
        if not self.has_signal:
            self.handler(number, frame)


@contextmanager
def ctrl_c_held() -> Iterator[None]:
    """Deliver Ctrl-C once the outermost such block has ended. A second one is delivered at once."""
    handler = signal.getsignal(signal.SIGINT)
    if isinstance(handler, _Hold) or not (callable(handler) and is_main_thread()):
        yield
        return
    _set_python_handler(signal.SIGINT, hold := _Hold(handler))
    try:
        yield
    finally:
        if signal.getsignal(signal.SIGINT) is hold:
            _set_python_handler(signal.SIGINT, handler)
        if hold.has_signal:
            handler(signal.SIGINT, sys._getframe())


def is_ctrl_c_pending() -> bool:
    """Return whether `ctrl_c_held` is keeping a Ctrl-C back."""
    handler = signal.getsignal(signal.SIGINT)
    return isinstance(handler, _Hold) and handler.has_signal


def _set_python_handler(number: int, handler: Handler) -> None:
    """Set a signal's Python handler, and keep any C handler that a library has put before it."""
    if sys.platform == "win32":
        signal.signal(number, handler)
        return
    import ctypes

    sigaction, native = ctypes.CDLL(None).sigaction, ctypes.create_string_buffer(_SIGACTION_BYTES)
    sigaction(int(number), None, native)
    signal.signal(number, handler)
    sigaction(int(number), native, None)
