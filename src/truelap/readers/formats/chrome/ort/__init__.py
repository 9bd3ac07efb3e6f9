"""ONNX Runtime's profiles, old and new. An operator is a node, by its type."""

import re
from dataclasses import replace

import polars as pl

from truelap.model.fallbacks import CALLS
from truelap.model.kinds import Kind
from truelap.model.onnx.sessions import (
    EVENTS,
    FACTS_EVENT,
    SESSIONS,
    UNPROFILED,
    Facts,
    shapes_text,
    short_provider,
)
from truelap.model.recording import KIND, TRACKS, Recording, renamed
from truelap.readers.assemble import assemble
from truelap.readers.events import Events
from truelap.readers.formats.chrome.ort import device, runs
from truelap.readers.formats.chrome.ort.fallbacks import fallback_rows
from truelap.readers.formats.chrome.ort.table import (
    IS_CREATION,
    IS_NODE,
    IS_RUN,
    IS_WORK,
    WANTED,
    event_table,
    facts_of,
)
from truelap.readers.json.batch import whole_number

__all__ = ["WANTED", "recognises", "translate"]

_CATEGORY = re.compile(rb'"cat"\s*:\s*"(?:Session|Node)"')
_NAME = re.compile(rb'(?:"model_(?:run|loading_\w+)|"session_initialization|_kernel_time)"')
_WORKING_COLUMNS = ("row", "thread", "launch", "end_ns", "facts")


def recognises(head: bytes) -> bool:
    """By its categories and the names that it gives its events."""
    is_ours = f'"traceEvents": [{{"name": "{FACTS_EVENT}"'.encode() in head[:200]
    return is_ours or bool(_CATEGORY.search(head) and _NAME.search(head))


def translate(events: Events) -> Recording:
    """Find the nodes and the runs, tie device work to its node, and say what fell back."""
    facts = facts_of(events)
    origin = max(whole_number(events.header.get("baseTimeNanoseconds")), 0)
    table, device_notes = device.tie_to_nodes(event_table(events, facts))
    is_live = facts.since_ns is not None
    if is_live:
        table = table.filter(pl.col("start_ns") + origin >= facts.since_ns)
    table, run_notes = runs.mark_counted(table, facts)
    counted, notes = table.filter("counted"), (*run_notes, *device_notes)
    tables = {}
    if not is_live and (rows := fallback_rows(counted, facts)):
        tables[CALLS] = pl.DataFrame(rows, infer_schema_length=None)
    if not (table["category"] == UNPROFILED).all():
        tables[SESSIONS] = runs.session_row(table, facts)
        tables[EVENTS] = table.drop(_WORKING_COLUMNS).with_columns(pl.col("start_ns") + origin)
    spans = _spans(counted, is_live=is_live)
    if spans.is_empty():
        return Recording(tables=tables, notes=(*events.notes, *notes))
    names = dict(enumerate(map(short_provider, device.providers(table))))
    recording = assemble(events, spans, names)
    recording = replace(recording, tables={**recording.tables, **tables})
    return _without_gaps(recording, facts).with_notes(*notes)


def _spans(table: pl.DataFrame, *, is_live: bool) -> pl.DataFrame:
    """In a program, all of a session's time gets a row. On its own, only its nodes do.

    What lies between two nodes is mostly the profiler at work, and would lead a small model.
    """
    work = pl.when(pl.col("name").cast(pl.String).str.contains("^(?i)memcpy")).then(
        pl.lit(Kind.MEMCPY.label)
    )
    kind = (
        pl.when(IS_NODE)
        .then(pl.lit(Kind.OPERATOR.label))
        .when(IS_WORK)
        .then(work.otherwise(pl.lit(Kind.KERNEL.label)))
        .when(IS_RUN | IS_CREATION | (pl.col("category") == UNPROFILED))
        .then(pl.lit((Kind.ANNOTATION if is_live else Kind.MODULE).label))
    )
    inputs, outputs = (
        renamed(table[f"{end}_type_shape"].fill_null(""), shapes_text)
        for end in ("input", "output")
    )
    spans = table.with_columns(inputs=inputs, outputs=outputs).select(
        "thread",
        "start_ns",
        "end_ns",
        pl.when(IS_NODE).then(pl.col("provider", "model")),
        onnx_node=pl.when(IS_NODE).then("node"),
        kind=kind.cast(KIND),
        name=pl.when(IS_NODE).then("op_name").otherwise("name"),
        link=pl.when(IS_NODE).then("row").otherwise("launch"),
        detail=pl.when(pl.col("inputs") != "").then("inputs"),
        outputs=pl.when(pl.col("outputs") != "").then("outputs"),
        input_bytes="activation_size",
        weight_bytes="parameter_size",
        output_bytes="output_size",
        device=pl.lit(0, TRACKS["device"]),
    )
    return pl.concat([spans.drop_nulls("kind"), device.host_calls(table)], how="diagonal")


def _without_gaps(recording: Recording, facts: Facts) -> Recording:
    """The profile says nothing of the time between runs, so no thread is a main thread."""
    if facts.since_ns is not None:
        return recording
    role = pl.when(role="device").then("role").otherwise(pl.lit("helper", TRACKS["role"]))
    return replace(recording, tracks=recording.tracks.with_columns(role=role))
