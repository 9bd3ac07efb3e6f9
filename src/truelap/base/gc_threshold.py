"""Keep Python's cycle collector out of the way of a report."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_OBJECTS_BETWEEN_COLLECTIONS = 200_000


@contextmanager
def seldom_collected() -> Iterator[None]:
    """Imports make many objects and no garbage, and would set off several full collections."""
    usual = gc.get_threshold()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS if usual[0] else 0)
    try:
        yield
    finally:
        gc.set_threshold(*usual)
