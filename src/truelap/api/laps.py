"""`truelap.laps`, which reports the laps of the running program."""

from typing import TYPE_CHECKING, Any

from truelap.api.result import JSON_VERSION, Result
from truelap.render.document import Document, Paragraph
from truelap.render.sections.laps import tree_table
from truelap.timing import tree
from truelap.timing.call import resolve_pending
from truelap.timing.summary import FIGURES, as_tree, by_name

if TYPE_CHECKING:
    import polars as pl


class Laps(Result):
    """The laps that had ended when `truelap.laps` was called."""

    def __init__(self, tallies: list[dict[str, Any]]) -> None:
        self._tallies = tallies

    def to_dict(self) -> dict[str, Any]:
        """Return `laps`, a row for each name, and `tree`, a row for each place that a lap ran."""
        tallies = self._tallies
        return {"version": JSON_VERSION, "laps": by_name(tallies), "tree": as_tree(tallies)}

    def __repr__(self) -> str:
        return self.render().rstrip()

    def _document(self, **view: Any) -> Document:
        if not self._tallies:
            return [Paragraph("No lap has ended.")]
        return [tree_table(as_tree(self._tallies), top=0)]

    def _rows(self, **view: Any) -> "pl.DataFrame":
        import polars as pl

        rows = [row | {"path": " > ".join(row["path"])} for row in as_tree(self._tallies)]
        return pl.DataFrame(rows, schema={"name": str, "path": str, "share": float, **FIGURES})


def laps(*, reset: bool = False) -> Laps:
    """Return the tree of this process's laps so far. With `reset=True`, counting starts afresh.

    >>> print(truelap.laps())
    >>> truelap.laps(reset=True).save(f"epoch-{epoch}.json")
    """
    resolve_pending()
    return Laps(tree.rows(reset=reset))
