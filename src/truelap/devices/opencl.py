"""PyOpenCL's command queues. This is also the shortest example of a device with timestamps."""

import sys
from typing import Any


def is_queue(candidate: object) -> bool:
    """Return whether the value given as `device=` is a PyOpenCL command queue."""
    return isinstance(candidate, getattr(sys.modules.get("pyopencl"), "CommandQueue", ()))


class OpenCL:
    """One command queue. It has timestamps if it was made with profiling enabled."""

    def __init__(self, queue: Any) -> None:
        self.queue = queue

    def __str__(self) -> str:
        return "An OpenCL queue without PROFILING_ENABLE"

    def synchronize(self) -> None:
        """Wait for the queue to empty."""
        self.queue.finish()

    def timestamp(self) -> "_Marker | None":
        """Queue a marker behind the work so far. Return None if profiling is off."""
        cl = sys.modules["pyopencl"]
        if not self.queue.properties & cl.command_queue_properties.PROFILING_ENABLE:
            return None
        marker = _Marker(cl.enqueue_marker(self.queue))
        self.queue.flush()
        return marker


class _Marker:
    def __init__(self, event: Any) -> None:
        self.event = event

    def is_ready(self) -> bool:
        return bool(self.event.command_execution_status <= 0)

    def ns_since(self, earlier: "_Marker") -> int:
        self.event.wait()
        return int(self.event.profile.end - earlier.event.profile.end)
