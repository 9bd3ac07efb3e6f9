"""Nodes left on the CPU while another provider was asked for, and the copies that they cause."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from truelap.model.fallbacks import Calls, Outcome
from truelap.model.intervals import covered_before, union
from truelap.model.onnx import (
    COPIES,
    CPU,
    DEEMED_FASTER,
    SYSTEM,
    Facts,
    Tensor,
    accelerators,
    short_provider,
    tensors,
    unavailable,
)
from truelap.readers.dialects.ort.table import IS_NODE, IS_WORK

_BOOKKEEPING = "shape bookkeeping, which ONNX Runtime keeps on the CPU on purpose"
_READS_A_SHAPE = {"Shape", "Size"}
_WORKS_ON_SHAPES = {
    *("Cast", "Concat", "ConstantOfShape", "Expand", "Gather", "Identity", "Range", "Reshape"),
    *("Slice", "Split", "Squeeze", "Unsqueeze", "ReduceProd", "Equal", "Greater", "Less", "Not"),
    *("Where", "Add", "Sub", "Mul", "Div", "Mod", "Min", "Max", "Neg", "Sqrt", "Floor", "Ceil"),
}
_LONGEST_SHAPE = 8


@dataclass(frozen=True)
class _Node:
    name: str
    op: str
    provider: str | None
    calls: int
    ns: int
    inputs: list[Tensor]
    outputs: list[Tensor]
    output_bytes: int | None


def fallback_rows(table: pl.DataFrame, facts: Facts) -> list[dict[str, object]]:
    """The rows of the fallback report. A session that asked only for the CPU has none."""
    seen = table.filter(IS_NODE)["provider"].drop_nulls().unique(maintain_order=True)
    asked = accelerators(facts.providers or seen)
    if not asked:
        # The failure itself was counted when the session was made. This is what it cost.
        ns = int(table["self_ns"].sum())
        failures = list(facts.unavailable.items())[:1]
        return [unavailable(*it, facts.source, calls=0, ns=ns) for it in failures]
    like = Calls(
        system=SYSTEM,
        name="",
        outcome=Outcome.ACCELERATED,
        fast="/".join(map(short_provider, asked)),
        slow="CPU",
    )
    nodes = _nodes(table)
    verdicts = [_verdict(node, like, facts) for node in nodes]
    calls: Counter[Calls] = Counter()
    times: Counter[Calls] = Counter()
    for place, (node, verdict) in enumerate(zip(nodes, verdicts, strict=True)):
        if node.op not in COPIES:
            calls[verdict] += node.calls
            times[verdict] += node.ns
        elif cause := _cause_of_copy(place, nodes, verdicts):
            if cause.outcome == Outcome.FALLBACK:
                cause = replace(cause, outcome=Outcome.COPY, reason=f"{node.op} nodes")
                calls[cause] += node.calls
            times[cause] += node.ns
    return [replace(row, calls=calls[row], ns=ns).row() for row, ns in times.items()]


def _nodes(table: pl.DataFrame) -> list[_Node]:
    """Each node once, in the order of running, with its device's time where that is known."""
    nodes, work = table.filter(IS_NODE), table.filter(IS_WORK).sort("start_ns")
    device = work.group_by(row="launch").agg(device_ns=pl.col("duration_ns").sum())
    busy = union(work["start_ns"].to_numpy(), work["end_ns"].to_numpy()) if work.height else None
    waited = np.zeros(nodes.height, np.int64)
    if busy:
        start, end = (covered_before(*busy, nodes[it].to_numpy()) for it in ("start_ns", "end_ns"))
        waited = end - start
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
        _Node(name, op, provider, calls, ns, tensors(inputs), tensors(outputs), size)
        for name, op, provider, calls, ns, inputs, outputs, size in rows.iter_rows()
    ]


def _verdict(node: _Node, like: Calls, facts: Facts) -> Calls:
    if node.provider != CPU:
        return replace(like, name=node.op)
    names = (node.name, node.name.rpartition("/")[2])
    keys = [*(f"node {name}" for name in names), f"op {node.op}"]
    said = next((facts.reasons[key] for key in keys if key in facts.reasons), None)
    if DEEMED_FASTER in (said or "") or _is_bookkeeping(node):
        outcome, reason = Outcome.ON_PURPOSE, _BOOKKEEPING
    else:
        unexplained = f"{like.fast} did not take this node, and the runtime's reason is not known"
        outcome, reason = Outcome.FALLBACK, said or unexplained
    return replace(like, name=node.op, outcome=outcome, reason=reason, source=facts.source)


def _is_bookkeeping(node: _Node) -> bool:
    """Whether a node only works out sizes: a few integers, or a single number."""
    if node.op not in _WORKS_ON_SHAPES:
        return node.op in _READS_A_SHAPE
    if not node.outputs:
        # Old versions record no shapes.
        return node.output_bytes is not None and 0 < node.output_bytes <= 8 * _LONGEST_SHAPE
    return all(
        len(shape) <= 1
        and math.prod(shape) <= (_LONGEST_SHAPE if dtype.startswith(("int", "bool")) else 1)
        for dtype, shape in (*node.inputs, *node.outputs)
    )


def _cause_of_copy(place: int, nodes: Sequence[_Node], verdicts: Sequence[Calls]) -> Calls | None:
    """The nearest CPU node that takes or gave what was copied. Profiles hold no edges."""
    copy, to_host = nodes[place], nodes[place].op == "MemcpyToHost"
    side = range(place + 1, len(nodes)) if to_host else range(place - 1, -1, -1)
    on_cpu = [it for it in side if nodes[it].provider == CPU]
    for other in on_cpu:
        ends = nodes[other].inputs if to_host else nodes[other].outputs
        if any(tensor in ends for tensor in copy.outputs):
            return verdicts[other]
    fallen = (verdicts[it] for it in on_cpu if verdicts[it].outcome == Outcome.FALLBACK)
    return next(fallen, None)
