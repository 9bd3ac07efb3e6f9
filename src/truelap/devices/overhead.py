"""The time that truelap itself takes while a device is idle, which laps must not count."""

import threading


class _Overhead(threading.local):
    ns = 0


overhead = _Overhead()
"""A running total for each thread. A clock that waits for devices subtracts its growth."""
