"""The report's section on an ONNX model: its latency, how it was run, and its nodes."""

from collections.abc import Iterator, Mapping
from typing import Any

import polars as pl

from truelap.analysis.catalogue import rows_of
from truelap.analysis.core.analysis import Analysis, Column, Unit
from truelap.analysis.tables.onnx import FIRST_RUN_NODES, NODE_COUNTS, NODES
from truelap.analysis.tables.operators import TOTAL_NS
from truelap.analysis.view import View
from truelap.base.names import short_name
from truelap.base.units import counted, duration, share, size
from truelap.model.onnx.sessions import SESSIONS, shape_text, short_provider
from truelap.render.document import Bullets, Document, Paragraph, Row, Table, more_rows, time_cell

_TOP = 30
_TOP_BESIDE_TYPES = 5
_TOP_SESSIONS = _TOP_TYPES = 10
_NO_NODES = "This profile has no ONNX nodes. `truelap onnx MODEL` records them."


def onnx_blocks(analysis: Analysis, view: View) -> Document:
    """Return the section, or nothing if the profile has no ONNX session."""
    recording = analysis.outline
    first_runs = list(_first_runs(analysis, view))
    if SESSIONS not in recording.tables:
        return first_runs or ([Paragraph(_NO_NODES)] if view.grouping == "node" else [])
    about: Document
    if measured := recording.metadata.get("onnx"):
        about = [_latency(measured), _setup(measured), _inputs(measured, view)]
    else:
        about = [_sessions(recording.tables[SESSIONS], view)]
    nodes = list(_nodes(analysis, view))
    return (
        [*nodes, *first_runs, *about] if view.grouping == "node" else [*about, *nodes, *first_runs]
    )


def all_onnx_blocks(analysis: Analysis, view: View) -> Document:
    """Return the same with every node, for the page."""
    return onnx_blocks(analysis, View("node", top=0) if analysis[NODES].height else view)


def node_count_column(analysis: Analysis, view: View) -> dict[Column, dict[str, int]]:
    """Return the column of the operator table that says how many nodes are of each type."""
    counts = analysis[NODE_COUNTS] if view.grouping == "op" else {}
    return {Column("nodes", "nodes", Unit.COUNT): counts} if counts else {}


def _latency(measured: Mapping[str, Any]) -> Table:
    rows = [
        Row(
            f"{row['batch']:,}" if row["batch"] else "fixed",
            [
                duration(row["median_ns"]),
                duration(row["p95_ns"]),
                _per_second(row["throughput"], "items" if row["batch"] else "runs"),
                f"{row['runs']:,}",
            ],
        )
        for row in measured["batches"]
    ]
    inflation = f"{measured['inflation']:.2f} times as long"
    if measured["inflation"] < 1:
        inflation += ", so its cost is lost in the noise"
    footer = (
        f"Creating the session took {duration(measured['creation_ns'])}, and the first run "
        f"{duration(measured['first_run_ns'])}. With profiling on, a run took "
        f"{duration(measured['profiled_median_ns'])} ({inflation}); "
        f"operator and node times are the sums of {counted(measured['profiled_runs'], 'such run')}."
    )
    header = ["batch", "median", "p95", "throughput", "runs"]
    return Table("Latency, with profiling off", header, rows, footer)


def _setup(measured: Mapping[str, Any]) -> Bullets:
    providers = ", then ".join(map(short_provider, measured["providers"]))
    binding = "IO binding" if measured["io_binding"] else "no IO binding"
    threads = counted(measured["threads"], "thread") if measured["threads"] else "default threads"
    instructions = " ".join(measured["vector_instructions"]) or "none found"
    return Bullets(
        "Setup",
        [
            f"Provider: {providers}; {binding}; ONNX Runtime {measured['runtime']}",
            f"CPU: {threads}; vector instructions {instructions}",
            f"Optimisation level: {measured['optimize']}; {_fusion(measured)}",
        ],
    )


def _fusion(measured: Mapping[str, Any]) -> str:
    before, fused, after = (measured[f"nodes_{it}"] for it in ("before", "fused", "after"))
    if not fused and before == after:
        return f"fused none of the main graph's {counted(before, 'node')}"
    return (
        f"the main graph's {counted(before, 'node')} became {after:,} "
        f"({fused:,} fused or removed, {after - before + fused:,} new)"
    )


def _inputs(measured: Mapping[str, Any], view: View) -> Bullets:
    """List the inputs. Those that are alike, such as a decoder's past keys, share a line."""
    alike: dict[str, list[str]] = {}
    for each in measured["inputs"]:
        shape = each["dtype"] if each["shape"] is None else shape_text(each["dtype"], each["shape"])
        alike.setdefault(f"{shape}, {each['values']}", []).append(each["name"])
    items = []
    for what, names in alike.items():
        many = len(names) > 4 and view.top != 0
        named = f"{names[0]} and {len(names) - 1} more" if many else ", ".join(names)
        items.append(f"{named}: {what}")
    if dims := measured["dims"]:
        items.append("Dimensions: " + ", ".join(f"{name}={size}" for name, size in dims.items()))
    return Bullets(f"Inputs (seed {measured['seed']})", items or ["The model takes none."])


def _sessions(sessions: pl.DataFrame, view: View) -> Table:
    shown = sessions if view.top == 0 else sessions.head(_TOP_SESSIONS)
    rows = [
        Row(
            f"{row['model'] or 'model'} on {row['providers'] or 'an unknown provider'}",
            [
                *(time_cell(row[key]) for key in ("creation_ns", "first_run_ns", "median_ns")),
                f"{row['runs']:,}",
            ],
        )
        for row in shown.iter_rows(named=True)
    ]
    return Table(
        "ONNX Runtime sessions, with profiling on",
        ["session", "creation", "first run", "later median", "runs"],
        rows,
        more_rows(sessions.height - shown.height, "session"),
    )


def _nodes(analysis: Analysis, view: View) -> Iterator[Table]:
    if view.grouping == "node":
        nodes, order = rows_of(analysis, view), view.sort or "true"
        shown = nodes[: view.limit(_TOP)]
        hint = "--top 0 shows them"
    else:
        nodes, order = analysis[NODES], "true"
        shown, hint = nodes.head(_TOP_BESIDE_TYPES), f"--by node shows the top {_TOP}"
    if nodes.is_empty():
        return
    times = ["true", "device"] if nodes["device_ns"].sum() else ["true"]
    if order not in (*times, "name", "calls"):
        times.append(order)
    several_models = nodes["model"].n_unique() > 1
    rows = [
        Row(
            f"{node['model']}: {node['name']}" if several_models else node["name"],
            [
                *(time_cell(node[f"{column}_ns"]) for column in times),
                share(node["true_ns"], analysis[TOTAL_NS]),
                f"{node['calls']:,}",
                short_provider(node["provider"] or "-"),
                "-" if node["output_bytes"] is None else size(node["output_bytes"]),
            ],
            [_signature(node)],
        )
        for node in shown.iter_rows(named=True)
    ]
    rest = nodes.slice(shown.height)
    more = f"{counted(rest.height, 'more node')}, {duration(int(rest['true_ns'].sum()))} in all"
    yield Table(
        f"Nodes by {order}{'' if order in ('name', 'calls') else ' time'}",
        ["node", *times, "share", "calls", "provider", "output"],
        rows,
        f"{more} ({hint})." if rest.height else "",
    )


def _first_runs(analysis: Analysis, view: View) -> Iterator[Table]:
    by_node = view.grouping == "node"
    found = analysis[FIRST_RUN_NODES]
    for (model,), nodes in found.group_by("model", maintain_order=True):
        types = nodes.group_by(name="op", maintain_order=True).agg(pl.col("run_ns").sum())
        rows = nodes if by_node else types.sort("run_ns", descending=True, maintain_order=True)
        total = int(rows["run_ns"].sum())
        shown = rows[: view.limit(_TOP if by_node else _TOP_TYPES)]
        yield Table(
            f"The first {counted(int(nodes['runs'][0]), 'run')} of {model}, before the window",
            ["node" if by_node else "operator", "time in a run", "share"],
            [
                Row(name, [time_cell(ns), share(ns, total)])
                for name, ns in shown.select("name", "run_ns").iter_rows()
            ],
            more_rows(rows.height - shown.height),
        )


def _signature(node: Mapping[str, Any]) -> str:
    text = f"{node['op']}({short_name(node['inputs'] or '', 100)})"
    if node["outputs"]:
        text += f" -> {short_name(node['outputs'], 60)}"
    return text


def _per_second(rate: float, noun: str) -> str:
    return f"{rate:,.0f} {noun}/s" if rate >= 100 else f"{rate:.3g} {noun}/s"
