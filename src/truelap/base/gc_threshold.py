"""Keep Python's cycle collector from slowing a report down."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_OBJECTS_BETWEEN_COLLECTIONS = 200_000


@contextmanager
def seldom_collected() -> Iterator[None]:
    """Collect less often in a block. Imports would set off full collections that free nothing."""
    usual = gc.get_threshold()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS if usual[0] else 0)
    try:
        yield
    finally:
        gc.set_threshold(*usual)
