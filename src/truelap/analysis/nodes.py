"""An ONNX model's nodes."""

from typing import Any

import polars as pl

from truelap.analysis.books import Books
from truelap.model.recording import Recording


def node_table(books: Books) -> pl.DataFrame:
    """One row for each node."""
    return pl.DataFrame()


def onnx_data(recording: Recording, nodes: pl.DataFrame) -> dict[str, Any]:
    """The keys that an ONNX profile adds to the JSON, or none for any other profile."""
    return {}


def event_table(recording: Recording) -> pl.DataFrame:
    """ONNX Runtime's events, flat, with their arguments as columns."""
    return pl.DataFrame()
