"""Reduce many traces on a Dask cluster."""

from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager

from truelap.errors import TruelapError, require

_CONNECT_S = 10


@contextmanager
def cluster(address: str) -> Iterator[Executor]:
    """An executor on a running scheduler, whose workers must have truelap and see the files."""
    require("distributed", extra="dask")
    from distributed import Client

    try:
        client = Client(address, timeout=_CONNECT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise TruelapError(f"{address}: no Dask scheduler answers there: {error}") from error
    with client:
        # The files may have changed since an earlier report, so nothing is taken from a cache.
        yield client.get_executor(pure=False)
