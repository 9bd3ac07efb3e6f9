"""Looking at threads' stacks, and running in the middle of one, without harm."""

import gc
import sys
from collections.abc import Callable, Iterator
from functools import partial
from operator import call
from types import CodeType, FrameType, ModuleType
from typing import Any, TypeVar

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

_intruders: list[CodeType] = []


def top_frames() -> dict[int, FrameType]:
    """Each thread's innermost frame."""
    return _without_collecting(sys._current_frames)


def outwards(frame: FrameType | None) -> Iterator[FrameType]:
    """A frame of any thread, and then its callers."""
    while frame:
        yield frame
        frame = _without_collecting(partial(getattr, frame, "f_back"))


def intrudes(function: F) -> F:
    """Mark a handler or a tracer, which Python may call between any two instructions."""
    _intruders.append(function.__code__)
    return function


def hide_intruders(dynamo: ModuleType) -> None:
    """Dynamo would take one for part of the function that it is running, and raise there."""
    types = dynamo.types
    skip_all = types.FrameExecStrategy(types.FrameAction.SKIP, types.FrameAction.SKIP)
    for code in _intruders:
        dynamo.eval_frame.set_code_exec_strategy(code, skip_all)


def _without_collecting(look: Callable[[], T]) -> T:
    """Python 3.11 may collect garbage while it makes a frame object, and so let other threads run.

    It then deadlocks, or reads a frame that has been freed.
    """
    if sys.version_info >= (3, 12) or not gc.isenabled():
        return look()
    # Called from C one after the other, so that no other thread finds the collector off.
    calls: tuple[Callable[[], Any], ...] = (gc.disable, look, gc.enable)
    seen: T = list(map(call, calls))[1]
    return seen
