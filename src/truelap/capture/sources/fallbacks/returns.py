"""Learn when a function that is already running returns.

Programs hold such functions by reference and pickle them by name, so a wrapper would miss calls
and break others. A trace function would slow the call, and displace a debugger.
"""

import sys
from collections.abc import Callable
from types import FrameType

_NEARBY = 4


def on_return(frame: FrameType, action: Callable[[bool], object]) -> None:
    """Call `action(on_time)` once the frame is freed.

    That is when it returns, unless a traceback or a debugger holds it: then `on_time` is false.
    """
    frame.f_locals["__truelap_watch"] = _Watch(frame.f_back, action)


class _Watch:
    def __init__(self, caller: FrameType | None, action: Callable[[bool], object]) -> None:
        self._call_site = _place(caller) if caller else None
        self._action = action

    def __del__(self) -> None:
        frame = sys._getframe().f_back
        places: list[tuple[int, int]] = []
        while frame and len(places) < _NEARBY:
            places.append(_place(frame))
            frame = frame.f_back
        self._action(self._call_site in places)


def _place(frame: FrameType) -> tuple[int, int]:
    return id(frame), frame.f_lasti
