"""The time that truelap spends on its own business beside an idle device."""

import threading


class _Overhead(threading.local):
    ns = 0


overhead = _Overhead()
"""A running total for each thread, which clocks that wait for devices take off their time."""
