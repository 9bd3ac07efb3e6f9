"""The result of `measure`, `compare` and `sweep`."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from truelap.analysis.compare.variants import group_rows, size_parameter, variant_rows
from truelap.api.result import JSON_VERSION, Result
from truelap.errors import TruelapError
from truelap.model.trial import Trial
from truelap.render.comparison import answers, comparison_document
from truelap.render.document import Document, visible

if TYPE_CHECKING:
    import polars as pl


class Comparison(Result):
    """A result that says which variant is faster, and how surely. `truelap.load` reopens one.

    >>> result = truelap.compare({"old": old, "new": new})
    >>> result.variants().select("name", "ratio", "verdict")
    >>> result.save("result.truelap")
    """

    _SUFFIXES = (".truelap", *Result._SUFFIXES, ".png", ".svg")

    def __init__(self, trial: Trial, inputs: Iterable[Path] = ()) -> None:
        self._trial, self._inputs = trial, tuple(inputs)

    def variants(self) -> "pl.DataFrame":
        """Return a row for each variant. Parameters are columns: `params.NAME` if NAME is taken."""
        import polars as pl

        rows = variant_rows(self._trial)
        params = [row.pop("params") for row in rows]
        table = pl.DataFrame(rows, infer_schema_length=None)
        for name in reversed(params[0]):
            values = [given[name] for given in params]
            kinds = {type(value) for value in values if value is not None}
            if not (kinds <= {int, float} or kinds in ({bool}, {str})):
                values = [str(value) for value in values]
            title = f"params.{name}" if name in table.columns else name
            table.insert_column(1, pl.Series(title, values, strict=False))
        return table

    def samples(self) -> "pl.DataFrame":
        """Return a row for each sample: variant `name`, `round`, `calls`, and `time_ns` a call."""
        from truelap.model.stored.trial import sample_table

        return sample_table(self._trial)

    def best(self, **group: Any) -> dict[str, Any]:
        """Return the recommended variant's row. With groups, say which: `best(loss="sinkhorn")`."""
        data = self.to_dict()
        names = {row["recommended"] for row in data["groups"]}
        rows = [
            row
            for row in data["variants"]
            if row["name"] in names and group.items() <= row["params"].items()
        ]
        if len(rows) != 1:
            groups = "; ".join(row["group"] for row in data["groups"] if row["group"])
            cause = f"name one measured group of {groups}" if groups else "none was measured"
            raise TruelapError(f"there is no one best variant: {cause}")
        return dict(rows[0])

    def to_dict(self, size: str | None = None) -> dict[str, Any]:
        """Return every variant and group. `size` names the parameter for plots of scaling."""
        trial = self._trial
        data = {
            "version": JSON_VERSION,
            "kind": "comparison",
            "summary": "",
            "notes": [asdict(note) for note in trial.notes],
            "metadata": trial.metadata,
            "settings": asdict(trial.settings),
            "size": size_parameter(trial.variants, size),
            "groups": group_rows(trial),
            "variants": variant_rows(trial),
        }
        return data | {"summary": " ".join(answers(data))}

    def __repr__(self) -> str:
        return f"<Comparison: {visible(self.to_dict()['summary'])}>"

    def _document(self, **view: Any) -> Document:
        return comparison_document(self.to_dict(**view))

    def _rows(self, **view: Any) -> "pl.DataFrame":
        return self.variants()

    def _write(self, suffix: str, file: BinaryIO, **view: Any) -> None:
        if suffix == ".truelap":
            from truelap.model.stored.archive import write_archive
            from truelap.model.stored.trial import pack_trial

            write_archive(pack_trial(self._trial), file)
        elif suffix in (".png", ".svg"):
            from truelap.render.formats.plots.comparison import plot_comparison

            plot_comparison(self.to_dict(**view), file, suffix)
        else:
            super()._write(suffix, file, **view)


def reopen(files: Sequence[Path]) -> Comparison | None:
    """Return the comparison if `files` is one saved comparison, or else None."""
    from truelap.model.stored.trial import read_trial

    trial = read_trial(files[0]) if len(files) == 1 else None
    return Comparison(trial, files) if trial else None
