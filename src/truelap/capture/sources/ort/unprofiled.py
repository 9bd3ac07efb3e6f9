"""Spans for what the runtime's profiler did not see of a window, so that its time has a name."""

import io
import json
import os
import threading
from pathlib import Path

from truelap.model.onnx.sessions import UNPROFILED, Facts, write_profile

MOST_SPANS, _MOST_IN_A_WORKER = 50_000, 5_000


class Unprofiled:
    """One window's spans, written as a profile of the runtime's would be."""

    def __init__(self, opened_ns: int, *, is_worker: bool) -> None:
        self.left_out = 0
        self._room = _MOST_IN_A_WORKER if is_worker else MOST_SPANS
        self._opened_ns = opened_ns
        self._spans: list[tuple[str, int, int, int]] = []

    def add(self, name: str, start_ns: int, end_ns: int, thread: int | None = None) -> None:
        """Keep a span of this thread's or another's, if there is room."""
        if len(self._spans) >= self._room:
            self.left_out += 1
            return
        start_us, end_us = (max(it - self._opened_ns, 0) // 1000 for it in (start_ns, end_ns))
        self._spans.append((name, thread or threading.get_native_id(), start_us, end_us))

    def write(self, target: Path) -> None:
        """Nothing, if there are no spans."""
        like = {"cat": UNPROFILED, "ph": "X", "pid": os.getpid()}
        events = [
            like | {"name": name, "tid": thread, "ts": start, "dur": end - start}
            for name, thread, start, end in self._spans
        ]
        if events:
            text = io.BytesIO(json.dumps(events).encode())
            write_profile(text, target, self._opened_ns, Facts(since_ns=self._opened_ns))
