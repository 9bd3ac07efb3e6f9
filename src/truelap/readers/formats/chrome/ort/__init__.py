"""The dialect of ONNX Runtime's profiles, old and new. Each type of node is an operator."""

import re
from dataclasses import replace

import polars as pl

from truelap.base.intervals import covered_within, union
from truelap.model.fallbacks import CALLS
from truelap.model.kinds import Kind
from truelap.model.onnx import sessions as onnx
from truelap.model.recording import KIND, TRACKS, Recording, renamed
from truelap.readers.assemble import assemble
from truelap.readers.classify import work_kind
from truelap.readers.events import Events
from truelap.readers.formats.chrome.ort import flat, runs
from truelap.readers.formats.chrome.ort.flat import IS_CREATION, IS_NODE, IS_RUN, IS_WORK
from truelap.readers.json.batch import whole_number

WANTED = flat.WANTED

_CATEGORY = re.compile(rb'"cat"\s*:\s*"(?:Session|Node)"')
_NAME = re.compile(rb'(?:"model_(?:run|loading_\w+)|"session_initialization|_kernel_time)"')
_WORKING_COLUMNS = ("row", "thread", "launch", "end_ns", "facts")


def recognises(head: bytes) -> bool:
    """Return whether truelap wrote the profile, or it has the runtime's categories and names."""
    is_ours = f'"traceEvents": [{{"name": "{onnx.INFO_EVENT}"'.encode() in head[:200]
    return is_ours or bool(_CATEGORY.search(head) and _NAME.search(head))


def translate(events: Events) -> Recording:
    """Find the nodes and the runs, tie device work to its node, and say what fell back."""
    info = flat.session_info(events)
    origin = max(whole_number(events.header.get("baseTimeNanoseconds")), 0)
    table, device_notes = flat.tie_to_nodes(flat.event_table(events, info), info)
    is_live = info.since_ns is not None
    if is_live:
        table = table.filter(pl.col("start_ns") + origin >= info.since_ns)
    table, run_notes = runs.mark_counted(table, info)
    counted, notes = table.filter("counted"), (*run_notes, *device_notes)
    tables = {}
    if not is_live and (rows := _fallback_rows(counted, info)):
        tables[CALLS] = pl.DataFrame(rows, infer_schema_length=None)
    if not (table["category"] == onnx.UNPROFILED).all():
        tables[onnx.SESSIONS] = runs.session_row(table, info)
        tables[onnx.EVENTS] = table.drop(_WORKING_COLUMNS).with_columns(pl.col("start_ns") + origin)
    spans = _spans(counted, is_live=is_live)
    if spans.is_empty():
        return Recording(tables=tables, notes=(*events.notes, *notes))
    names = dict(enumerate(map(onnx.short_provider, flat.async_providers(table))))
    recording = assemble(events, spans, names)
    recording = replace(recording, tables={**recording.tables, **tables})
    if not is_live:
        # The profile says nothing of the time between runs, so no thread is a main thread.
        role = pl.when(role="device").then("role").otherwise(pl.lit("helper", TRACKS["role"]))
        recording = replace(recording, tracks=recording.tracks.with_columns(role=role))
    return recording.with_notes(*notes)


def _spans(table: pl.DataFrame, *, is_live: bool) -> pl.DataFrame:
    """Return the spans. In a live program all a session's time gets a row; else only nodes do.

    What lies between two nodes is mostly the profiler at work, and would lead a small model.
    """
    work = renamed(table["name"], lambda name: work_kind(name).label).cast(pl.String)
    is_unprofiled = pl.col("category") == onnx.UNPROFILED
    # Loading and whole runs are the runtime's work. As scopes, they would count as Python's.
    is_whole = (IS_CREATION | is_unprofiled) & (pl.col("name") != onnx.OWN_WORK) & is_live
    bracketed = renamed(table["name"], "[in {}]".format)
    kind = (
        pl.when(IS_NODE | is_whole)
        .then(pl.lit(Kind.OPERATOR.label))
        .when(IS_WORK)
        .then(work)
        .when(IS_RUN | IS_CREATION | is_unprofiled)
        .then(pl.lit((Kind.ANNOTATION if is_live else Kind.MODULE).label))
    )
    inputs = renamed(table["input_type_shape"].fill_null(""), onnx.shapes_text)
    outputs = renamed(table["output_type_shape"].fill_null(""), onnx.shapes_text)
    spans = table.with_columns(inputs=inputs, outputs=outputs).select(
        "thread",
        "start_ns",
        "end_ns",
        pl.when(IS_NODE).then(pl.col("provider", "model")),
        onnx_node=pl.when(IS_NODE).then("node"),
        kind=kind.cast(KIND),
        name=pl.when(IS_NODE).then("op_name").when(is_whole).then(bracketed).otherwise("name"),
        link=pl.when(IS_NODE).then("row").otherwise("launch"),
        detail=pl.when(pl.col("inputs") != "").then("inputs"),
        outputs=pl.when(pl.col("outputs") != "").then("outputs"),
        input_bytes="activation_size",
        weight_bytes="parameter_size",
        output_bytes="output_size",
        device=pl.lit(0, TRACKS["device"]),
    )
    return pl.concat([spans.drop_nulls("kind"), flat.host_calls(table)], how="diagonal")


def _fallback_rows(table: pl.DataFrame, info: onnx.SessionInfo) -> list[dict[str, object]]:
    """Return the fallback report's rows. A session that asked only for the CPU has none."""
    if not onnx.accelerators(info.providers or table["provider"].drop_nulls().unique()):
        # The failure itself was counted when the session was made. This is what it cost.
        ns = int(table["self_ns"].sum())
        failures = [onnx.unavailable(*failure, info.source) for failure in info.unavailable.items()]
        return [replace(failure, calls=0, ns=ns).row() for failure in failures[:1]]
    rows = onnx.fallback_totals(_nodes(table), info).items()
    return [replace(row, calls=calls, ns=ns).row() for row, (calls, ns) in rows]


def _nodes(table: pl.DataFrame) -> list[onnx.Node]:
    """Return each node once, in running order, with its device's time where that is known."""
    nodes, work = table.filter(IS_NODE), table.filter(IS_WORK).sort("start_ns")
    device = work.group_by(row="launch").agg(device_ns=pl.col("duration_ns").sum())
    busy = union(work["start_ns"].to_numpy(), work["end_ns"].to_numpy())
    waited = covered_within(*busy, nodes["start_ns"].to_numpy(), nodes["end_ns"].to_numpy())
    # A copy to the host also sits through earlier work, which is no cost of the copy's.
    copying = pl.col("self_ns") - pl.col("waited") + pl.col("device_ns").fill_null(0)
    ns = pl.when(op_name="MemcpyToHost").then(pl.min_horizontal(copying, "self_ns"))
    rows = (
        nodes.with_columns(waited=waited)
        .join(device, on="row", how="left", maintain_order="left")
        .group_by("node", "op_name", "provider", maintain_order=True)
        .agg(
            pl.len(),
            ns.otherwise(pl.coalesce("device_ns", "self_ns")).sum().alias("ns"),
            pl.col("input_type_shape", "output_type_shape", "output_size").last(),
        )
    )
    return [
        onnx.Node(name, op, provider, calls, ns, onnx.tensors(inputs), onnx.tensors(outputs), size)
        for name, op, provider, calls, ns, inputs, outputs, size in rows.iter_rows()
    ]
