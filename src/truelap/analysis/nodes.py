"""An ONNX model's nodes."""

from typing import Any

import polars as pl

from truelap.analysis.books import Books
from truelap.analysis.operators import FIGURES, operator_calls, tally, with_span_column
from truelap.model.onnx import EVENTS, SESSIONS
from truelap.model.recording import Recording
from truelap.model.units import duration

_KEYS = ("name", "op", "provider", "model")
_BYTES = ("input_bytes", "weight_bytes", "output_bytes")
_NODES = pl.Schema(
    {
        **dict.fromkeys(_KEYS, pl.String()),
        **dict.fromkeys(["calls", *FIGURES], pl.Int64()),
        **dict.fromkeys(["inputs", "outputs"], pl.String()),
        **dict.fromkeys(_BYTES, pl.Int64()),
    }
)
_ALWAYS = ("category", "name", "start_ns", "duration_ns", "run", "node", "op_name", "provider")


def node_table(books: Books) -> pl.DataFrame:
    """One row for each node. Its shapes and bytes are those of its last call."""
    if "onnx_node" not in books.timeline.spans:
        return _NODES.to_frame()
    calls = operator_calls(books).rename({"name": "op"})
    for column, alias in (("onnx_node", "name"), ("provider", "provider"), ("model", "model")):
        calls = with_span_column(books, calls, column, alias)
    calls = calls.drop_nulls("name")
    last = books.timeline.spans[calls["owner"]].select(
        *(calls[key].cast(pl.String) for key in _KEYS), "outputs", *_BYTES, inputs="detail"
    )
    return (
        tally(books.timeline, calls, _KEYS)
        .join(last.unique(_KEYS, keep="last"), on=_KEYS, nulls_equal=True, maintain_order="left")
        .select(*_NODES)
        .cast(_NODES)
    )


def nodes_of_each_type(nodes: pl.DataFrame) -> dict[str, int]:
    """How many nodes stand behind each row of the operator table."""
    return dict(nodes.group_by("op", maintain_order=True).len().iter_rows())


def onnx_data(recording: Recording, nodes: pl.DataFrame) -> dict[str, Any]:
    """The keys that an ONNX profile adds to the JSON, or none for any other profile."""
    if SESSIONS not in recording.tables:
        return {}
    data = {
        "nodes": nodes.to_dicts(),
        "node_counts": nodes_of_each_type(nodes),
        "sessions": recording.tables[SESSIONS].to_dicts(),
    }
    if measured := recording.metadata.get("onnx"):
        data |= {"onnx": measured, "batches": measured["batches"]}
    return data


def latency_headline(recording: Recording) -> str:
    """How long a run takes, where truelap ran the model."""
    if not (measured := recording.metadata.get("onnx")):
        return ""
    batch = f" at batch {measured['batch']:,}" if measured["batch"] else ""
    return f"A run of {measured['model']} takes {duration(measured['median_ns'])}{batch}."


def event_table(recording: Recording) -> pl.DataFrame:
    """ONNX Runtime's events, flat, with a column for each argument that any of them has."""
    if (events := recording.tables.get(EVENTS)) is None:
        return pl.DataFrame(
            schema={it: int if it.endswith(("_ns", "run")) else str for it in _ALWAYS}
        )
    kept = [it.name for it in events if it.name in _ALWAYS or it.null_count() < len(it)]
    return events.select(kept).with_columns(pl.col(pl.Categorical).cast(pl.String))
