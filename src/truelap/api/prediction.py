"""The result of asking what a change would save."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from truelap.api.result import JSON_VERSION, Result
from truelap.render.document import Document, visible

if TYPE_CHECKING:
    import polars as pl

    from truelap.analysis.replay.predictions import Forecast


class Prediction(Result):
    """How long a program would take after a change. `Profile.what_if` gives one."""

    def __init__(self, forecast: "Forecast", inputs: Iterable[Path] = ()) -> None:
        self._forecast, self._inputs = forecast, tuple(inputs)

    def to_dict(self) -> dict[str, Any]:
        """Return what `--format json` prints. `predicted_ns` is null if no figure can be given."""
        from truelap.render.prediction import prediction_data

        return {"version": JSON_VERSION, **prediction_data(self._forecast)}

    def __repr__(self) -> str:
        return f"<Prediction: {visible(self.to_dict()['summary'])}>"

    def _document(self, **view: Any) -> Document:
        from truelap.render.prediction import prediction_document

        return prediction_document(self._forecast)

    def _rows(self, **view: Any) -> "pl.DataFrame":
        import polars as pl

        schema = {"change": str, "predicted_ns": int, "ratio": float, "bound": str}
        return pl.DataFrame(self.to_dict()["changes"], schema)
