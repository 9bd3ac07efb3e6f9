"""What a clock asks of a device."""

from typing import Protocol


class Device(Protocol):
    """Anything that runs work after the call that queued it has returned.

    Pass one to a clock or a lap as `device=`. Only `synchronize` is needed. These add more:

    - `timestamp()` queues a `Timestamp` without waiting, for `mode="events"`; None if it cannot.
    - `is_capturing()` is true while work is recorded for later, and a wait would be an error.
    - `peak_memory()` and `reset_peak_memory()` give `memory=True` its bytes.

    >>> class Queue:
    ...     def synchronize(self):
    ...         queue.finish()
    >>> with truelap.lap("kernel", device=Queue()): ...
    """

    def synchronize(self) -> object:
        """Return once all the work queued so far is done."""


class Timestamp(Protocol):
    """A place in a device's queue. The device notes the time at which it gets there."""

    def is_ready(self) -> bool:
        """Whether the device has got there. This must not wait."""

    def ns_since(self, earlier: "Timestamp", /) -> int:
        """Wait until it has, and give the time since an earlier timestamp of the same device."""
