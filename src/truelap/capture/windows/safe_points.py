"""Where a framework's profiler may start or stop, and how to get a program to such a place."""

import _thread
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from itertools import pairwise
from types import FrameType

from truelap import devices
from truelap.capture.process.patches import Around, Patches
from truelap.capture.process.signal_handlers import HiddenHandlers
from truelap.capture.process.stacks import intrudes, outwards, thread_stacks

_MAY_BE_IN_NATIVE_CODE = ("torch.", "jax.", "truelap.capture.")
_PLAIN_PYTHON = (
    "torch.amp.",
    "torch.distributed.c10d_logger.",
    "torch.distributed.distributed_c10d.",
    "torch.distributed.elastic.",
    "torch.distributed.launch.",
    "torch.distributed.launcher.",
    "torch.distributed.optim.",
    "torch.distributed.run.",
    "torch.multiprocessing.",
    "torch.nn.modules.",
    "torch.nn.parallel.",
    "torch.optim.",
    "torch.utils._contextlib.",
)
_CALLED_BY_OPERATORS = ("__torch_dispatch__", "__torch_function__")
_STANDARD_LIBRARY = os.path.dirname(os.__file__)
_BLOCKED_AFTER_S = 0.5
_MOST_CALLS_FOLLOWED = 20_000


def is_safe(frame: FrameType | None) -> bool:
    """Whether a stack has no operator, backward pass, compilation or graph capture under way."""
    for each in outwards(frame):
        module = f"{each.f_globals.get('__name__')}."
        if module.startswith(_MAY_BE_IN_NATIVE_CODE) and not module.startswith(_PLAIN_PYTHON):
            return False
        if each.f_code.co_name in _CALLED_BY_OPERATORS:
            return False
    return not any(devices.ask(device, "is_capturing") for device in devices.in_use())


def programs_frame() -> FrameType | None:
    """The frame that called into truelap."""
    frames = outwards(sys._getframe(1))
    return next((it for it in frames if it.f_globals.get("__name__", "")[:8] != "truelap."), None)


def is_importing(thread: threading.Thread) -> bool:
    """Whether a thread is in the middle of loading an installed package."""
    [stack] = thread_stacks([thread.ident])
    files = (code.co_filename for code, _ in stack)
    return any(
        "-packages" in file and "importlib._bootstrap" in caller for file, caller in pairwise(files)
    )


def others_may_be_in_operators() -> bool:
    """Whether any other thread is doing more than to wait in the standard library."""
    others = [it.ident for it in threading.enumerate() if it is not threading.current_thread()]
    files = (code.co_filename for stack in thread_stacks(others) for code, _ in stack[:1])
    return any("-packages" in it or not it.startswith(_STANDARD_LIBRARY) for it in files)


class Interrupter:
    """Makes a safe point for a main thread that passes none, as a bare loop of operators does.

    Python runs a signal's handler between two instructions. If the stack is not safe there,
    the thread is followed, call by call, until it has returned to the program's own code.
    """

    def __init__(self, handlers: HiddenHandlers, patches: Patches, act: Callable[[], None]) -> None:
        self._handlers, self._act = handlers, act
        self._unanswered_since: float | None = None
        self._calls_left = self._signals_sent = 0
        handlers.add("SIGURG", self._interrupted)
        if hasattr(signal, "pause"):
            patches.wrap(signal, "pause", self._pause)

    def interrupt(self) -> None:
        """Ask once, from another thread. It may come to nothing, so ask until it is done."""
        if not self._handlers.has("SIGURG"):
            return
        now = time.monotonic()
        self._unanswered_since = self._unanswered_since or now
        if now - self._unanswered_since < _BLOCKED_AFTER_S:
            _thread.interrupt_main(signal.SIGURG)
        else:
            # Only a real signal wakes a thread that is waiting for others to do the work.
            self._unanswered_since = now
            self._signals_sent += 1
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGURG)

    def _pause(self, original: Around) -> None:
        """Python resumes every other wait that a signal interrupts."""
        sent = None
        while sent != self._signals_sent:
            sent = self._signals_sent
            original()

    @intrudes
    def _interrupted(self, number: int, frame: FrameType | None) -> None:
        self._unanswered_since = None
        if is_safe(frame):
            self._act()
        elif sys.getprofile() is None:
            self._calls_left = _MOST_CALLS_FOLLOWED
            sys.setprofile(self._follow)

    @intrudes
    def _follow(self, frame: FrameType, event: str, _: object) -> None:
        self._calls_left -= 1
        is_out = (
            event == "return"
            and frame.f_code.co_name not in _CALLED_BY_OPERATORS
            and is_safe(frame.f_back)
        )
        if is_out or self._calls_left <= 0:
            sys.setprofile(None)
        if is_out:
            self._act()
