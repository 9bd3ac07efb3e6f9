"""An ONNX model's nodes."""

from typing import Any

import polars as pl

from truelap.analysis.core.attribution import Books
from truelap.analysis.tables.operators import FIGURES, operator_calls, tally, with_span_column
from truelap.base.units import counted, duration
from truelap.model.onnx.sessions import EVENTS, FIRST_RUNS, SESSIONS, UNNAMED
from truelap.model.recording import Recording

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
_FIRST_RUNS = pl.Schema(
    dict.fromkeys(_KEYS, pl.String()) | dict.fromkeys(["runs", "run_ns"], pl.Int64())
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


def first_run_table(recording: Recording, nodes: pl.DataFrame) -> pl.DataFrame:
    """The nodes, by their mean time in a run, of each model that has none in `nodes`."""
    rows = recording.tables.get(FIRST_RUNS, _FIRST_RUNS.to_frame()).select(*_FIRST_RUNS)
    return (
        rows.cast(_FIRST_RUNS)
        .filter(~pl.col("model").is_in(nodes["model"].fill_null(UNNAMED).implode()))
        .group_by("model", "name", "op", "provider", maintain_order=True)
        .agg(pl.col("runs").max(), pl.col("run_ns").mean().cast(pl.Int64))
        .sort("run_ns", descending=True, maintain_order=True)
    )


def by_type(first_runs: pl.DataFrame) -> pl.DataFrame:
    """The same by operator type."""
    types = first_runs.group_by(name="op", maintain_order=True).agg(pl.col("run_ns").sum())
    return types.sort("run_ns", descending=True, maintain_order=True)


def onnx_data(recording: Recording, nodes: pl.DataFrame) -> dict[str, Any]:
    """The keys that an ONNX profile adds to the JSON, or none for any other profile."""
    data: dict[str, Any] = {}
    if FIRST_RUNS in recording.tables:
        data["first_runs"] = first_run_table(recording, nodes).to_dicts()
    if SESSIONS not in recording.tables:
        return data
    data |= {
        "nodes": nodes.to_dicts(),
        "node_counts": nodes_of_each_type(nodes),
        "sessions": recording.tables[SESSIONS].to_dicts(),
    }
    if measured := recording.metadata.get("onnx"):
        data |= {"onnx": measured, "batches": measured["batches"]}
    return data


def latency_headline(recording: Recording) -> str:
    """How long a run takes, where truelap ran the model, and what the times after it are of."""
    if measured := recording.metadata.get("onnx"):
        batch = f" at batch {measured['batch']:,}" if measured["batch"] else ""
        return (
            f"A run of {measured['model']} takes {duration(measured['median_ns'])}{batch}. "
            f"Operator times are sums over {counted(measured['profiled_runs'], 'profiled run')}."
        )
    if any(note.kind == "first-run" for note in recording.notes):
        return "Much of this profile is a slow first run."
    return ""


def event_table(recording: Recording) -> pl.DataFrame:
    """ONNX Runtime's events, flat, with a column for each argument that any of them has."""
    if (events := recording.tables.get(EVENTS)) is None:
        return pl.DataFrame(
            schema={it: int if it.endswith(("_ns", "run")) else str for it in _ALWAYS}
        )
    kept = [it.name for it in events if it.name in _ALWAYS or it.null_count() < len(it)]
    return events.select(kept).with_columns(pl.col(pl.Categorical).cast(pl.String))
