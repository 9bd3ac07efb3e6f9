"""Look at each thread's line now and then."""

import threading
import time

from truelap.capture.sources.lines.marks import MOST_MARKS, Mark
from truelap.capture.stacks import outwards, top_frames
from truelap.capture.ticker import Ticker
from truelap.model.user_code import is_users

_PERIOD_S = 0.002


class Sampler:
    """Starts on creation. A call that waits lets go of the GIL, and so is seen on its line."""

    def __init__(self) -> None:
        self._marks: list[Mark] = []
        self._ticker = Ticker(_PERIOD_S, self._look)

    @property
    def is_full(self) -> bool:
        """Whether sampling ended early."""
        return len(self._marks) >= MOST_MARKS

    def stop(self) -> list[Mark]:
        """Each sample, as a mark of no length."""
        self._ticker.stop()
        return self._marks

    def _look(self) -> None:
        if self.is_full:
            return
        frames, now = top_frames(), time.time_ns()
        for thread in threading.enumerate():
            stack = outwards(frames.get(thread.ident or 0))
            frame = next((it for it in stack if is_users(it.f_code.co_filename)), None)
            if thread.native_id and frame and (number := frame.f_lineno):
                line = (frame.f_code.co_filename, number)
                self._marks.append(Mark(thread.native_id, now, now, line))
