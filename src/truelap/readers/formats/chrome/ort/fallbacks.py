"""The fallback report's rows for one profile."""

from dataclasses import replace

import polars as pl

from truelap.base.intervals import covered_within, union
from truelap.model.onnx.fallbacks import Node, judged
from truelap.model.onnx.sessions import Facts, accelerators, tensors, unavailable
from truelap.readers.formats.chrome.ort.table import IS_NODE, IS_WORK


def fallback_rows(table: pl.DataFrame, facts: Facts) -> list[dict[str, object]]:
    """A session that asked only for the CPU has none."""
    if not accelerators(facts.providers or table["provider"].drop_nulls().unique()):
        # The failure itself was counted when the session was made. This is what it cost.
        ns = int(table["self_ns"].sum())
        failures = list(facts.unavailable.items())[:1]
        return [replace(unavailable(*it, facts.source), calls=0, ns=ns).row() for it in failures]
    rows = judged(_nodes(table), facts).items()
    return [replace(row, calls=calls, ns=ns).row() for row, (calls, ns) in rows]


def _nodes(table: pl.DataFrame) -> list[Node]:
    """Each node once, in the order of running, with its device's time where that is known."""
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
        Node(name, op, provider, calls, ns, tensors(inputs), tensors(outputs), size)
        for name, op, provider, calls, ns, inputs, outputs, size in rows.iter_rows()
    ]
