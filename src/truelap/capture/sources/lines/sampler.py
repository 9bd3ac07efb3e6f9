"""Look at each thread's line now and then."""

import threading
import time

from truelap.base.user_code import is_users
from truelap.capture.process.stacks import thread_stacks
from truelap.capture.process.ticker import Ticker
from truelap.capture.sources.lines.marks import MOST_MARKS, Mark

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
        threads = threading.enumerate()
        stacks, now = thread_stacks([thread.ident for thread in threads]), time.time_ns()
        for thread, stack in zip(threads, stacks, strict=True):
            lines = ((code.co_filename, number) for code, number in stack)
            filename, number = next((it for it in lines if is_users(it[0])), ("", None))
            if thread.native_id and number:
                self._marks.append(Mark(thread.native_id, now, now, (filename, number)))
