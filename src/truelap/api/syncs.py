"""`truelap.find_syncs`, which finds the lines that make the host wait for a GPU."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import TYPE_CHECKING, Any

from truelap.api.result import Result
from truelap.errors import TruelapError, TruelapWarning, require
from truelap.render.document import Document
from truelap.render.syncs import over_limit_message, syncs_document, total_count
from truelap.syncs.tally import NO_DEVICE, Tally

if TYPE_CHECKING:
    import polars as pl


class Syncs(Result):
    """The lines of a program that make the host wait for a GPU, most frequent first."""

    def __init__(self, found: Callable[[], dict[str, Any]]) -> None:
        self._found = found

    def to_dict(self) -> dict[str, Any]:
        """Return what `--format json` prints. `syncs` has a row for each line and call."""
        return deepcopy(self._found())

    def assert_none(self) -> None:
        """Fail a test if any line syncs, other than those marked `# truelap: ok`."""
        __tracebackhide__ = True
        self.assert_at_most(0)

    def assert_at_most(self, limit: int) -> None:
        """Fail a test if there were more than `limit` syncs in all, counting each repeat."""
        __tracebackhide__ = True
        if limit < 0:
            raise TruelapError(f"the limit on syncs is {limit}; give 0 or more")
        found = self._found()
        if total_count(found["syncs"]) > limit:
            raise AssertionError(over_limit_message(found["syncs"], limit))
        if not found["used_gpu"]:
            warnings.warn(NO_DEVICE.message, TruelapWarning, stacklevel=2)

    def _document(self, **view: Any) -> Document:
        return syncs_document(self._found())

    def _rows(self, **view: Any) -> "pl.DataFrame":
        import polars as pl

        schema = dict.fromkeys(("source", "op", "count", "advice", "code"), pl.String)
        return pl.DataFrame(self._found()["syncs"], schema | {"count": pl.Int64})


@contextmanager
def find_syncs() -> Iterator[Syncs]:
    """Find each line of the PyTorch code in a block that would make the host wait for a GPU.

    It needs no GPU. Without one, PyTorch reports one inside the block and the work runs on the
    CPU, so choose the device and move the model inside the block.

    >>> with truelap.find_syncs() as found:
    ...     train_step(model.to("cuda"), batch.to("cuda"))
    >>> found.report()
    >>> found.assert_none()
    """
    require("torch", extra="torch")
    from truelap.syncs.search import searching

    tally = Tally()
    with searching(tally):
        yield Syncs(tally.to_dict)
